#include "dnn/compiler/simplify.h"

#include <algorithm>
#include <map>
#include <ranges>
#include <unordered_map>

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
      conv != nullptr && conv->op.As<ConvOp>() != nullptr &&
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

absl::StatusOr<Graph> ExpandComposites(const Graph& graph) {
  const std::vector<bool> fixed = FixedValues(graph);
  Rewriter rewriter(graph);
  for (const Node& node : graph.nodes()) {
    if (const Node* conv = FoldableConv(graph, node, fixed)) {
      rewriter.Replace(node, {FoldIntoConv(rewriter, node, *conv)});
    } else if (node.op.kind() == OpKind::kShorthand ||
               (node.op.is_composite() &&
                std::ranges::any_of(graph.types(node.operands), IsEmpty))) {
      rewriter.Replace(node, node.op.Decompose(rewriter.Operands(node)));
    } else {
      rewriter.Keep(node);
    }
  }
  return std::move(rewriter).Finish();
}

// What a primitive gives from an empty operand.
double EmptyResult(const Op& op) {
  if (const auto* pad = op.As<PadOp>()) return pad->value;
  if (const auto* reduce = op.As<ReduceOp>()) {
    return reduce->mode->finish(reduce->mode->identity, 0.0);
  }
  return 0;
}

bool HasNoEffect(const Op& op, const TensorType& in, const TensorType& out) {
  if (const auto* transpose = op.As<TransposeOp>()) {
    return transpose->order == RowMajorOrder(in.rank());
  }
  return in == out && (op.kind() == OpKind::kView || op.name() == "identity" ||
                       op.As<ConvertOp>() || op.As<PadOp>());
}

class Folder {
 public:
  explicit Folder(const Graph& graph) : rewriter_(graph) {}

  absl::StatusOr<Graph> Run() && {
    for (const Node& node : rewriter_.source().nodes()) {
      rewriter_.Replace(node, Fold(node));
    }
    return std::move(rewriter_).Finish();
  }

 private:
  // Adds the node, unless an equal one exists.
  std::vector<Value> Add(const Op& op, const std::vector<Value>& operands) {
    std::vector<ValueId> ids;
    ids.reserve(operands.size());
    for (const Value operand : operands) ids.push_back(operand.id());
    const auto [known, fresh] = nodes_.try_emplace(NodeKey(op, ids));
    if (fresh) known->second = rewriter_.builder().AddNode(op, operands);
    if (const auto* constant = op.As<ConstantOp>()) {
      constants_[known->second[0].id()] = constant->value;
    }
    return known->second;
  }

  std::vector<Value> Fold(const Node& node) {
    const Op& op = node.op;
    std::vector<Value> in = rewriter_.Operands(node);
    const TensorType& type = rewriter_.source().type(node.results[0]);
    const auto filled = [&](double value) {
      return Add(ConstantOp{value, type.dtype, type.dims}, {});
    };
    if (IsEmpty(type)) return filled(0);
    if (op.As<ConcatenateOp>()) {
      std::erase_if(in, [](Value part) { return IsEmpty(part.type()); });
      if (in.size() == 1) return in;
    }
    if (std::ranges::any_of(in, IsEmpty, &Value::type)) {
      return filled(EmptyResult(op));
    }
    if (in.size() == 1) {
      if (HasNoEffect(op, in[0].type(), type)) return in;
      const auto constant = constants_.find(in[0].id());
      if (constant != constants_.end() &&
          (op.kind() == OpKind::kView ||
           (op.As<ConvertOp>() && IsFloat(type.dtype)))) {
        return filled(constant->second);
      }
    }
    return Add(op, in);
  }

  Rewriter rewriter_;
  std::unordered_map<std::string, std::vector<Value>> nodes_;
  std::map<ValueId, double> constants_;
};

absl::StatusOr<Graph> RemoveDeadNodes(const Graph& graph) {
  std::vector<bool> live(graph.values().size());
  const auto is_live = [&](const Node& node) {
    return std::ranges::any_of(node.results,
                               [&](ValueId id) { return live[id]; });
  };
  for (const Port& output : graph.outputs()) live[output.value] = true;
  for (const Node& node : std::views::reverse(graph.nodes())) {
    if (!is_live(node)) continue;
    for (const ValueId id : node.operands) live[id] = true;
  }
  Rewriter rewriter(graph);
  for (const Node& node : graph.nodes()) {
    if (is_live(node)) rewriter.Keep(node);
  }
  return std::move(rewriter).Finish();
}

}  // namespace

std::vector<bool> FixedValues(const Graph& graph) {
  std::vector<bool> fixed(graph.values().size());
  for (const Port& input : graph.inputs()) {
    fixed[input.value] = input.role == Role::kWeight;
  }
  for (const Node& node : graph.nodes()) {
    const bool all = std::ranges::all_of(node.operands,
                                         [&](ValueId id) { return fixed[id]; });
    for (const ValueId id : node.results) fixed[id] = all;
  }
  return fixed;
}

absl::StatusOr<Graph> Simplify(const Graph& graph) {
  ASSIGN_OR_RETURN(const Graph expanded, ExpandComposites(graph));
  ASSIGN_OR_RETURN(const Graph folded, Folder(expanded).Run());
  return RemoveDeadNodes(folded);
}

}  // namespace sednn
