#include "dnn/host/loop.h"

#include <algorithm>
#include <ranges>
#include <set>
#include <utility>

#include "dnn/compiler/piece/decline.h"
#include "dnn/graph/strides.h"
#include "dnn/host/blocks.h"
#include "dnn/host/frame.h"
#include "support/status.h"

namespace sednn::host {
namespace {

// Whether the node needs this operand at other places than its own.
bool ReadsElsewhere(const Graph& graph, const Node& node, ValueId operand) {
  return node.op.As<GatherOp>() &&
         (operand == node.operands[0] ||
          graph.type(operand).dims != graph.type(node.results[0]).dims);
}

bool IsComputed(const Graph& graph, ValueId id) {
  return graph.producer(id) && !graph.producer(id)->op.As<ConstantOp>();
}

// The fewest dims that both are runs of, if there are any.
std::optional<Dims> CommonSplit(const Dims& a, const Dims& b) {
  if (a == b) return a;
  if (Product(a) <= 1) return std::nullopt;
  std::set<int64_t> pitches = {1};
  for (const Dims* dims : {&a, &b}) {
    int64_t pitch = 1;
    for (const int64_t size : std::views::reverse(*dims))
      pitches.insert(pitch *= size);
  }
  Dims split;
  int64_t inner = 1;
  for (const int64_t pitch : std::views::drop(pitches, 1)) {
    if (pitch % inner != 0) return std::nullopt;
    split.insert(split.begin(), pitch / std::exchange(inner, pitch));
  }
  return split;
}

// The dims that a loop with this last node runs over.
const Dims& DomainOf(const Graph& graph, const Node& last) {
  return graph.type(last.op.As<ReduceOp>() ? last.operands[0] : last.results[0])
      .dims;
}

// One call of a loop, or a slice of it.
class Walk {
 public:
  Walk(const Loop& loop, const Call& call)
      : loop_(loop), call_(call), dims_(loop.dims()), kept_(dims_) {
    const Graph& graph = loop.graph();
    for (size_t i = 0; i < call.out.size(); ++i) {
      const ValueId id = loop.outputs()[i];
      const Node& node = *graph.producer(id);
      if (const auto* op = node.op.As<ReduceOp>()) {
        AddResult(*op, DomainOf(graph, node), call.out[i]);
      } else {
        Add(call.out[i], loop.DimsAround(id));
      }
    }
    for (size_t i = 0; i < call.in.size(); ++i) {
      const ValueId id = loop.inputs()[i];
      if (loop.IsWalked(id)) {
        Add(call.in[i], loop.DimsAround(id));
      } else {
        Add({}, dims_);
      }
    }
    for (const Node& node : graph.nodes()) {
      if (const auto* iota = node.op.As<IotaOp>()) {
        TensorView index = {{kI64, iota->dims}, Dims(iota->dims.size())};
        index.strides[iota->axis] = 1;
        tensors_.push_back(
            {kI64, nullptr,
             StridesOf(index, loop.DimsAround(node.results[0]))});
      } else if (const auto* gather = node.op.As<GatherOp>()) {
        AddOperands(*gather, node);
      }
    }
  }

  void Run() const {
    constexpr int64_t kMostParts = 64;
    constexpr int64_t kLeastTermsOfPart = 16;
    const int64_t tasks =
        CeilDiv(Product(dims_), StridedLoop::kElementsPerTask);
    if (reductions_.empty()) return RunInParts(tasks);
    // Each part has totals of its own, which pays only if they are few.
    const int64_t parts = std::clamp<int64_t>(tasks, 1, kMostParts);
    if (terms_ >= parts * kLeastTermsOfPart || Product(kept_) <= 1)
      return RunInParts(parts);
    const int64_t axis = AxisToSlice(parts);
    const int64_t slices = std::clamp<int64_t>(tasks, 1, dims_[axis]);
    call_.pool.ParallelFor(slices, [&](int64_t slice) {
      Slice(axis, Share(slice, slices, dims_[axis])).RunInParts(1);
    });
  }

 private:
  // By axis of the loop, for a tensor that broadcasts to `dims`.
  Dims StridesOf(const TensorView& tensor, const Dims& dims) const {
    const Dims own = BroadcastStrides(tensor.type.dims, tensor.strides,
                                      static_cast<int>(dims.size()));
    return dims == dims_ ? own : ReshapeStrides(dims, own, dims_).value();
  }

  // The loop follows the memory of the largest tensor, or of the first.
  void Follow(const Dims& strides) {
    int64_t elements = 1;
    for (size_t axis = 0; axis < dims_.size(); ++axis)
      elements *= strides[axis] == 0 ? 1 : dims_[axis];
    if (elements <= followed_elements_) return;
    followed_elements_ = elements;
    order_ = OrderOf(dims_, strides);
  }

  void Add(const TensorView& tensor, const Dims& dims) {
    tensors_.push_back(
        {tensor.type.dtype, tensor.data, StridesOf(tensor, dims)});
    Follow(tensors_.back().strides);
  }

  void AddResult(const ReduceOp& op, const Dims& dims, TensorView result) {
    reductions_.push_back(tensors_.size());
    terms_ = Product(Permute(dims, op.axes));
    result.type.dims = dims;
    for (const int64_t axis : op.axes) {
      result.type.dims[axis] = 1;
      if (!op.keep_dims)
        result.strides.insert(result.strides.begin() + axis, 0);
    }
    Add(result, dims);
    if (dims == dims_) {
      kept_ = result.type.dims;
      return;
    }
    for (size_t axis = 0; axis < dims_.size(); ++axis)
      kept_[axis] = tensors_.back().strides[axis] == 0 ? 1 : dims_[axis];
  }

  // Empty for a value that the loop computes.
  TensorView Input(ValueId id) const {
    const auto found = std::ranges::find(loop_.inputs(), id);
    return found == loop_.inputs().end()
               ? TensorView{}
               : call_.in[found - loop_.inputs().begin()];
  }

  void AddOperands(const GatherOp& gather, const Node& node) {
    const Dims& dims = loop_.graph().type(node.results[0]).dims;
    const int index_rank = loop_.graph().type(node.operands[1]).rank();
    TensorView table = Input(node.operands[0]);
    const int64_t pitch = table.strides[gather.axis];
    const auto with_pitch = [&](int64_t stride) {
      Dims own = table.strides;
      own.insert(own.erase(own.begin() + gather.axis), index_rank, stride);
      return own;
    };
    const Dims& around = loop_.DimsAround(node.results[0]);
    Follow(StridesOf({{table.type.dtype, dims}, with_pitch(pitch)}, around));
    Add({{table.type.dtype, dims}, with_pitch(0), table.data}, around);
    tensors_.back().pitch = pitch;
    const TensorView indices = Input(node.operands[1]);
    Dims strides(dims.size());
    std::ranges::copy(NormalizeStrides(indices.type.dims, indices.strides),
                      strides.begin() + gather.axis);
    Add({{indices.type.dtype, dims}, strides, indices.data}, around);
  }

  // The outermost kept axis that gives enough slices, or else the longest.
  int64_t AxisToSlice(int64_t enough) const {
    return *std::ranges::max_element(order_, {}, [&](int64_t axis) {
      return std::min(kept_[axis], enough + 1);
    });
  }

  Walk Slice(int64_t axis, Span span) const {
    constexpr int64_t kShortRow = 16;
    Walk slice = *this;
    slice.dims_[axis] = slice.kept_[axis] = span.size;
    for (Walked& tensor : slice.tensors_)
      tensor.offset += span.start * tensor.strides[axis];
    // A slice fits in the cache, so vectors may run across short rows.
    const auto is_reduced = [&](int64_t own) { return kept_[own] == 1; };
    const auto row =
        std::find_if_not(order_.rbegin(), order_.rend(), is_reduced);
    const Dims inner(row.base(), order_.end());
    const int64_t length = Product(Permute(dims_, inner));
    if (length > 1 && length < kShortRow)
      std::ranges::stable_partition(slice.order_, is_reduced);
    return slice;
  }

  void RunInParts(int64_t parts) const {
    const Dims in_totals = DenseStrides(kept_, order_);
    std::vector<Walked> tensors = tensors_;
    for (const size_t i : reductions_) tensors[i] = {.strides = in_totals};
    std::vector<Dims> strides = {DenseStrides(dims_, order_)};
    for (const Walked& tensor : tensors) strides.push_back(tensor.strides);
    const StridedLoop loop(dims_, strides, StridedLoop::kBlocks);
    std::vector<std::vector<Totals>> totals(parts);
    call_.pool.ParallelFor(parts, [&](int64_t part) {
      const Span own = Share(part, parts, loop.visits());
      Frame frame(loop_, tensors, Product(kept_));
      loop.RunSome(own.start, own.end(),
                   [&](const StridedLoop::Visit& visit) { frame.Run(visit); });
      totals[part] = std::move(frame).TakeTotals();
    });
    // A stream that gives up skips tasks.
    if (std::ranges::any_of(totals, &std::vector<Totals>::empty)) return;
    for (size_t n = 0; n < reductions_.size(); ++n) {
      Totals& all = totals[0][n];
      for (int64_t part = 1; part < parts; ++part) all.Absorb(totals[part][n]);
      const Walked& out = tensors_[reductions_[n]];
      CopyElements(
          all.Finish(terms_, kept_, in_totals),
          Part({{out.dtype}, out.strides, out.data}, kept_, out.offset));
    }
  }

  const Loop& loop_;
  const Call& call_;
  Dims dims_;
  Dims kept_;          // With 1 on the reduced axes.
  int64_t terms_ = 1;  // Of each result of a reduction.
  Dims order_;
  int64_t followed_elements_ = -1;
  std::vector<Walked> tensors_;     // As a `Frame` takes them.
  std::vector<size_t> reductions_;  // Their places among those.
};

}  // namespace

bool Loop::Holds(const Op& op) {
  return op.As<PointwiseOp>() || op.As<ConvertOp>() || op.As<BroadcastOp>() ||
         op.As<IotaOp>() || op.As<GatherOp>() || op.As<ReduceOp>();
}

bool Loop::Continues(const Graph& graph, const Node& node, const Node& last) {
  const ValueInfo& result = graph.value(node.results[0]);
  if (node.op.As<ReshapeOp>()) {
    const Dims& domain = DomainOf(graph, last);
    const Dims& before = graph.type(node.operands[0]).dims;
    if (Product(before) != Product(domain) || !CommonSplit(before, domain))
      return false;
  } else if (!Holds(node.op) || node.op.As<ReduceOp>()) {
    return false;
  }
  return std::ranges::none_of(result.users, [&](NodeId user) {
    return ReadsElsewhere(graph, graph.nodes()[user], node.results[0]);
  });
}

absl::Status Loop::FindDims(const Dims& domain) {
  dims_ = domain;
  for (const Node& node : std::views::reverse(graph_.nodes())) {
    const ValueId result = node.results[0];
    if (node.operands.empty() && !node.op.As<IotaOp>()) continue;
    const Dims& own =
        node.op.As<ReduceOp>() ? domain : graph_.type(result).dims;
    Dims around = around_.try_emplace(result, own).first->second;
    if (node.op.As<ReshapeOp>()) around = graph_.type(node.operands[0]).dims;
    const std::optional<Dims> split = CommonSplit(dims_, around);
    if (!split) return Decline("has reshapes that cut across each other");
    if (around != domain) dims_ = *split;
    for (const ValueId id : node.operands) {
      if (node.op.As<GatherOp>() && !IsComputed(graph_, id)) continue;
      const int64_t elements = graph_.type(id).elements();
      // Only for a value that broadcasts does it matter to which dims.
      if (around_.try_emplace(id, around).first->second != around &&
          elements != 1 && elements != Product(domain))
        return Decline("broadcasts a value in two ways");
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<Loop> Loop::Of(const Piece& piece) {
  Loop loop;
  const Graph& graph = loop.graph_ = piece.graph;
  const Node& last = *piece.Work().back();
  const auto* const reduction = last.op.As<ReduceOp>();
  const Dims& domain = DomainOf(graph, last);
  for (const Port& port : graph.inputs()) loop.inputs_.push_back(port.value);
  for (const Node& node : graph.nodes()) {
    const ValueInfo& result = graph.value(node.results[0]);
    if (node.op.As<ConstantOp>()) {
      loop.inputs_.push_back(node.results[0]);
    } else if (const auto* own = node.op.As<ReduceOp>()) {
      if (!reduction || !result.users.empty() || own->axes != reduction->axes ||
          DomainOf(graph, node) != domain)
        return Decline(
            "needs reductions that end the loop, over the same axes");
    } else if (!Continues(graph, node, last)) {
      return Decline("has no loop that holds %s", node.op.name());
    } else if (result.is_output && result.type.elements() != Product(domain)) {
      return Decline("needs outputs of one size");
    }
  }
  RETURN_IF_ERROR(loop.FindDims(domain));
  loop.outputs_ = {last.results[0]};
  for (const Port& port : graph.outputs()) {
    if (port.value != last.results[0]) loop.outputs_.push_back(port.value);
  }
  if (loop.outputs_.size() != graph.outputs().size())
    return Decline("needs the last result as one output");
  return loop;
}

void Loop::operator()(const Call& call) const { Walk(*this, call).Run(); }

}  // namespace sednn::host
