#include "dnn/compiler/simplify.h"

#include <algorithm>
#include <cmath>
#include <ranges>

#include "absl/container/flat_hash_map.h"
#include "dnn/graph/rewriter.h"
#include "dnn/graph/strides.h"
#include "dnn/ops/ops.h"
#include "support/status.h"

namespace sednn {
namespace {

bool IsEmpty(const TensorType& type) { return type.elements() == 0; }

// The convolution that a batch norm can be folded into, or null.
const Node* FoldableConv(const Graph& graph, const Node& node,
                         const std::vector<bool>& fixed) {
  if (node.op.As<BatchNormInferenceOp>() == nullptr) return nullptr;
  const ValueInfo& x = graph.value(node.operands[0]);
  const Node* conv = graph.producer(node.operands[0]);
  const bool foldable =
      conv != nullptr && conv->op.name() == "conv" &&
      graph.type(conv->operands[1]).dtype == x.type.dtype &&
      x.users.size() == 1 && !x.is_output && fixed[conv->operands[1]] &&
      std::ranges::all_of(node.operands | std::views::drop(1),
                          [&](ValueId id) { return fixed[id]; });
  return foldable ? conv : nullptr;
}

// (conv(x, w) - mean) * factor + bias is conv(x, w * factor) + a new bias.
Value FoldIntoConv(Rewriter& rewriter, const Node& norm, const Node& conv) {
  const TensorType& y = rewriter.source().type(norm.results[0]);
  const auto [mean, factor, bias] =
      BatchNormInferenceOp::TermsOf(rewriter.Operands(norm), y);
  Dims per_filter = factor.dims();
  per_filter.push_back(1);
  const Value w = Convert(rewriter[conv.operands[1]], factor.dtype());
  const Value filter = Convert(w * Reshape(factor, per_filter), y.dtype);
  const Value shift = Convert(bias - mean * factor, y.dtype);
  return Apply(conv.op, {rewriter[conv.operands[0]], filter})[0] + shift;
}

bool MustDecompose(const Graph& graph, const Node& node) {
  return node.op.kind() == OpKind::kShorthand ||
         (node.op.is_composite() &&
          std::ranges::any_of(graph.types(node.operands), IsEmpty));
}

absl::StatusOr<Graph> ExpandComposites(const Graph& graph, Draws draws) {
  const auto pending = [&](const Node& node) {
    const bool kept = draws == Draws::kKeep &&
                      node.op.name() == "random_bernoulli" &&
                      !IsEmpty(graph.type(node.results[0]));
    return !kept && MustDecompose(graph, node);
  };
  if (std::ranges::none_of(graph.nodes(), pending)) return graph;
  const std::vector<bool> fixed = FixedValues(graph);
  Rewriter rewriter(graph);
  for (const Node& node : graph.nodes()) {
    if (const Node* conv = FoldableConv(graph, node, fixed)) {
      rewriter.Replace(node, {FoldIntoConv(rewriter, node, *conv)});
    } else if (pending(node)) {
      rewriter.Replace(node, node.op.Decompose(rewriter.Operands(node)));
    } else {
      rewriter.Keep(node);
    }
    RETURN_IF_ERROR(rewriter.builder().status());
  }
  ASSIGN_OR_RETURN(const Graph expanded, std::move(rewriter).Finish());
  return ExpandComposites(expanded, draws);
}

// An address names a byte, so an op that cuts, joins or reduces tensors works
// on a wider type than a packed one. Fusion then removes the wide tensors.
std::vector<Value> Unpack(const Graph& graph, const Node& node,
                          std::vector<Value> in) {
  const Op& op = node.op;
  const DType dtype = graph.type(node.results[0]).dtype;
  if (in.empty() || !IsPacked(dtype) ||
      (op.kind() != OpKind::kIndexing && op.kind() != OpKind::kUpdate &&
       op.kind() != OpKind::kReduction && !op.As<SliceOp>())) {
    return {};
  }
  for (Value& x : in) {
    if (x.dtype() == dtype) x = Convert(x, IsFloat(dtype) ? kF16 : kI8);
  }
  return {Convert(Apply(op, {in.begin(), in.end()})[0], dtype)};
}

// What a primitive gives from an empty operand. Any other result is 0.
Number EmptyResult(const Op& op, DType dtype) {
  if (const auto* pad = op.As<PadOp>()) return pad->value;
  if (const auto* pool = op.As<PoolOp>())
    return !pool->average ? -INFINITY : pool->include_padding ? 0 : NAN;
  if (const auto* reduce = op.As<ReduceOp>()) {
    const Reducer& reducer = reduce->mode->For(dtype);
    return IsFloat(dtype) ? reducer.finish(reducer.identity.real(), 0.0)
                          : reducer.identity;
  }
  return 0;
}

bool HasNoEffect(const Op& op, const TensorType& in, const TensorType& out) {
  return in == out && !op.As<TransposeOp>() &&
         (op.kind() == OpKind::kView || op.name() == "identity" ||
          op.As<ConvertOp>() || op.As<PadOp>());
}

class Folder {
 public:
  explicit Folder(const Graph& graph) : rewriter_(graph) {}

  absl::StatusOr<Graph> Run() && {
    for (const Node& node : rewriter_.source().nodes()) {
      rewriter_.Replace(node, Fold(node));
      RETURN_IF_ERROR(rewriter_.builder().status());
    }
    return std::move(rewriter_).Finish();
  }

 private:
  struct Source {
    Op op;
    Value operand;
  };

  // Adds the node, unless an equal one exists.
  std::vector<Value> Add(const Op& op, const std::vector<Value>& operands) {
    std::vector<ValueId> ids;
    ids.reserve(operands.size());
    for (const Value operand : operands) ids.push_back(operand.id());
    const auto [known, fresh] = nodes_.try_emplace(NodeKey(op, ids));
    if (fresh) known->second = rewriter_.builder().AddNode(op, operands);
    if (fresh &&
        (op.kind() == OpKind::kConstant || op.kind() == OpKind::kView)) {
      sources_.try_emplace(
          known->second[0].id(),
          Source{op, operands.empty() ? Value() : operands[0]});
    }
    return known->second;
  }

  // The constant or view that gives x, if it is a `T`, with its operand.
  template <typename T>
  std::pair<const T*, Value> SourceOf(Value x) const {
    const auto found = sources_.find(x.id());
    if (found == sources_.end()) return {};
    return {found->second.op.As<T>(), found->second.operand};
  }

  Value Transposed(Value x, const Dims& order) {
    if (const auto [first, y] = SourceOf<TransposeOp>(x); first != nullptr)
      return Transposed(y, Permute(first->order, order));
    if (std::ranges::is_sorted(order)) return x;
    return Add(TransposeOp{order}, {x})[0];
  }

  // A reshape that merges axes may cost a copy, as it does for the batch and
  // the heads of a fused QKV projection. If the axes are then only transposed
  // and split again, one transpose does the same without it.
  Value Reshaped(Value x, const Dims& dims) {
    if (x.dims() == dims) return x;
    if (const auto [first, y] = SourceOf<ReshapeOp>(x); first != nullptr)
      return Reshaped(y, dims);
    const auto [transpose, y] = SourceOf<TransposeOp>(x);
    if (transpose != nullptr && !dims.empty() && SourceOf<ReshapeOp>(y).first) {
      if (const std::optional<Dims> owners = SplitAxes(x.dims(), dims)) {
        const Dims places = Permute(transpose->order, *owners);
        Dims order = RowMajorOrder(static_cast<int>(dims.size()));
        std::ranges::stable_sort(order, {},
                                 [&](int64_t axis) { return places[axis]; });
        return Transposed(Reshaped(y, Permute(dims, order)),
                          InversePermutation(order));
      }
    }
    return Add(ReshapeOp{dims}, {x})[0];
  }

  std::vector<Value> Fold(const Node& node) {
    const Op& op = node.op;
    std::vector<Value> in = rewriter_.Operands(node);
    const TensorType& type = rewriter_.source().type(node.results[0]);
    const auto filled = [&](Number first) {
      std::vector<Value> results;
      for (const TensorType& t : rewriter_.source().types(node.results)) {
        const Number value = results.empty() ? first.RoundedTo(t.dtype) : 0;
        results.push_back(Add(ConstantOp{value, t.dtype, t.dims}, {})[0]);
      }
      return results;
    };
    if (IsEmpty(type)) return filled(0);
    if (op.kind() == OpKind::kUpdate && IsEmpty(in.back().type()))
      return {in[0]};
    if (op.As<ConcatenateOp>()) {
      std::erase_if(in, [](Value part) { return IsEmpty(part.type()); });
      if (in.size() == 1) return in;
    }
    if (std::ranges::any_of(in, IsEmpty, &Value::type)) {
      return filled(EmptyResult(op, type.dtype));
    }
    if (in.size() == 1) {
      if (HasNoEffect(op, in[0].type(), type)) return in;
      const ConstantOp* constant = SourceOf<ConstantOp>(in[0]).first;
      if (constant != nullptr &&
          (op.kind() == OpKind::kView ||
           (op.As<ConvertOp>() && IsFloat(type.dtype)))) {
        return filled(constant->value);
      }
      if (op.As<ReshapeOp>()) return {Reshaped(in[0], type.dims)};
      if (const auto* transpose = op.As<TransposeOp>())
        return {Transposed(in[0], transpose->order)};
    }
    return Add(op, in);
  }

  Rewriter rewriter_;
  absl::flat_hash_map<std::string, std::vector<Value>> nodes_;
  absl::flat_hash_map<ValueId, Source> sources_;
};

}  // namespace

absl::StatusOr<Graph> Simplify(const Graph& graph, Draws draws) {
  ASSIGN_OR_RETURN(Graph simple, ExpandComposites(graph, draws));
  if (std::ranges::any_of(
          simple.values(), IsPacked,
          [](const ValueInfo& value) { return value.type.dtype; })) {
    ASSIGN_OR_RETURN(
        simple, RewriteNodes(simple, [&](const Node& node, const auto& in) {
          return Unpack(simple, node, in);
        }));
  }
  ASSIGN_OR_RETURN(simple, Folder(simple).Run());
  return RemoveDeadNodes(simple);
}

}  // namespace sednn
