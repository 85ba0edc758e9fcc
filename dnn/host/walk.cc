// Runs a loop: chooses its order, and divides it among tasks.
#include <algorithm>
#include <memory>
#include <optional>

#include "absl/log/check.h"
#include "dnn/graph/strides.h"
#include "dnn/graph/tensor.h"
#include "dnn/host/blocks.h"
#include "dnn/host/frame.h"

namespace sednn::host {
namespace {

constexpr int64_t kShortRow = 16;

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
        AddResult(*op, loop.DimsAround(id), call.out[i]);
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
    SpreadOverShortAxis();
  }

  void Run() && {
    constexpr int64_t kMostParts = 64;
    constexpr int64_t kLeastTermsOfPart = 16;
    // Setting up a slice takes about as long as a task's work.
    constexpr int64_t kTasksPerSlice = 4, kEnoughSlices = 8;
    const int64_t tasks = Product(dims_) / StridedLoop::kElementsPerTask;
    if (reductions_.empty()) return RunInParts(tasks + 1);
    if (tasks <= (is_slice_ ? kTasksPerSlice : 1)) {
      CrossShortRows();
      return RunInParts(1);
    }
    // Each part has totals of its own, which pays only if they are few.
    const int64_t parts = std::min(tasks, kMostParts);
    const int64_t terms = terms_ / (spread_ ? dims_[*spread_] : 1);
    if (terms >= parts * kLeastTermsOfPart || Product(kept_) == 1)
      return RunInParts(parts);
    const int64_t axis = *std::ranges::find_if(
        order_, [&](int64_t own) { return kept_[own] > 1; });
    const int64_t slices =
        std::min({tasks, dims_[axis],
                  RoundUp(CeilDiv(tasks, kTasksPerSlice), kEnoughSlices)});
    call_.pool.ParallelFor(slices, [&](int64_t slice) {
      Slice(axis, Share(slice, slices, dims_[axis])).Run();
    });
  }

 private:
  // By axis of the loop, for a tensor that broadcasts to `dims`.
  Dims StridesOf(const TensorView& tensor, const Dims& dims) const {
    Dims own = BroadcastStrides(tensor.type.dims, tensor.strides,
                                static_cast<int>(dims.size()));
    if (dims == dims_) return own;
    const std::optional<Dims> split = ReshapeStrides(dims, own, dims_);
    CHECK(split.has_value()) << "the loop's axes only split those of a value";
    return *split;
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

  // An innermost axis that is short, such as the channels of a group, would
  // make every visit small. It joins the next if no tensor broadcasts along it,
  // so small inputs that do are repeated, and long sums are at first kept
  // apart.
  void SpreadOverShortAxis() {
    Dims axes = order_;
    std::erase_if(axes, [&](int64_t axis) { return dims_[axis] <= 1; });
    if (axes.size() < 2 || dims_[axes.back()] >= kShortRow) return;
    const int64_t axis = axes.back(), next = axes.end()[-2];
    if (std::ranges::all_of(tensors_, [&](const Walked& tensor) {
          return tensor.strides[next] == tensor.strides[axis] * dims_[axis];
        }))
      return;
    if (kept_[axis] == 1 && terms_ >= dims_[axis] * kShortRow) spread_ = axis;
    for (Walked& input :
         absl::MakeSpan(tensors_).subspan(call_.out.size(), call_.in.size())) {
      Dims dims = dims_;
      for (size_t i = 0; i < dims.size(); ++i)
        dims[i] = input.strides[i] == 0 ? 1 : dims[i];
      if (dims[axis] > 1 || Product(dims) == 1) continue;
      dims[axis] = dims_[axis];
      if (Product(dims) * kShortRow > Product(dims_)) continue;
      const TensorView given = {{input.dtype, Permute(dims, order_)},
                                Permute(input.strides, order_),
                                input.data};
      copies_.push_back(std::make_shared<Tensor>(given, input.dtype));
      input = {input.dtype, copies_.back()->view().data,
               DenseStrides(dims, order_)};
    }
  }

  Walk Slice(int64_t axis, Span span) const {
    Walk slice = *this;
    slice.is_slice_ = true;
    slice.dims_[axis] = slice.kept_[axis] = span.size;
    for (Walked& tensor : slice.tensors_)
      tensor.offset += span.start * tensor.strides[axis];
    return slice;
  }

  // For tensors that fit in the cache. Vectors then run across short sums.
  void CrossShortRows() {
    const auto is_reduced = [&](int64_t axis) { return kept_[axis] == 1; };
    const auto row =
        std::find_if_not(order_.rbegin(), order_.rend(), is_reduced);
    const int64_t length =
        Product(Permute(dims_, Dims(row.base(), order_.end())));
    if (!spread_ && (terms_ < kShortRow || (length > 1 && length < kShortRow)))
      std::ranges::stable_partition(order_, is_reduced);
  }

  void RunInParts(int64_t parts) const {
    Dims sums = kept_;
    if (spread_) sums[*spread_] = dims_[*spread_];
    const Dims in_totals = DenseStrides(sums, order_);
    std::vector<Walked> tensors = tensors_;
    for (const size_t i : reductions_) tensors[i] = {.strides = in_totals};
    std::vector<Dims> strides = {DenseStrides(dims_, order_)};
    for (const Walked& tensor : tensors) strides.push_back(tensor.strides);
    const StridedLoop loop(dims_, strides, StridedLoop::kBlocks);
    std::vector<std::vector<Totals>> totals(parts);
    call_.pool.ParallelFor(parts, [&](int64_t part) {
      const Span own = Share(part, parts, loop.visits());
      Frame frame(loop_, tensors, Product(sums));
      loop.RunSome(own.start, own.end(),
                   [&](const StridedLoop::Visit& visit) { frame.Run(visit); });
      totals[part] = std::move(frame).TakeTotals();
    });
    // A stream that gives up skips tasks.
    if (std::ranges::any_of(totals, &std::vector<Totals>::empty)) return;
    for (size_t n = 0; n < reductions_.size(); ++n) {
      Totals& all = totals[0][n];
      for (int64_t part = 1; part < parts; ++part) all.Absorb(totals[part][n]);
      if (spread_) all.CombineNeighbours(dims_[*spread_]);
      const Walked& out = tensors_[reductions_[n]];
      CopyElements(
          all.Finish(terms_, kept_, DenseStrides(kept_, order_)),
          Part({{out.dtype}, out.strides, out.data}, kept_, out.offset));
    }
  }

  const Loop& loop_;
  const Call& call_;
  Dims dims_;
  Dims kept_;          // With 1 on the reduced axes.
  int64_t terms_ = 1;  // Of each result of a reduction.
  Dims order_;
  bool is_slice_ = false;
  std::optional<int64_t> spread_;  // A reduced axis that the totals have too.
  std::vector<std::shared_ptr<const Tensor>> copies_;
  int64_t followed_elements_ = -1;
  std::vector<Walked> tensors_;     // As a `Frame` takes them.
  std::vector<size_t> reductions_;  // Their places among those.
};

}  // namespace

void Loop::operator()(const Call& call) const { Walk(*this, call).Run(); }

}  // namespace sednn::host
