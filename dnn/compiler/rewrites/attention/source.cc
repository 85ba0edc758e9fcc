#include "dnn/compiler/rewrites/attention/source.h"

#include <algorithm>
#include <cmath>

#include "dnn/ops/matmul.h"
#include "dnn/ops/pointwise.h"
#include "dnn/ops/shape.h"

namespace sednn::spelled {
namespace {

// How many ops a number such as 1 / sqrt(64) may be deep.
constexpr int kNumberDepth = 6;

bool IsWideFloat(DType dtype) { return IsFloat(dtype) && !IsMinifloat(dtype); }

bool Holds(DType wide, DType narrow) {
  return wide == narrow || BitWidth(wide) > BitWidth(narrow);
}

std::optional<double> Evaluate(const Graph& graph, ValueId id, int depth) {
  const Node* node = graph.producer(id);
  if (const auto number = ConstantValue(graph, id)) return number;
  if (node == nullptr || depth == 0) return std::nullopt;
  const DType dtype = graph.type(id).dtype;
  const auto* pointwise = node->op.As<PointwiseOp>();
  const bool is_real = pointwise != nullptr && IsFloat(dtype);
  if (!is_real && node->op.kind() != OpKind::kView && !node->op.As<ConvertOp>())
    return std::nullopt;
  std::array<double, 3> in = {};
  for (size_t i = 0; i < node->operands.size(); ++i) {
    const auto number = Evaluate(graph, node->operands[i], depth - 1);
    if (!number) return std::nullopt;
    in[i] = *number;
  }
  if (!is_real) return Number(in[0]).RoundedTo(dtype).real();
  return pointwise->mode->real(in[0], in[1], in[2], pointwise->parameters);
}

// The axes of a tensor [..., rows, columns], in a frame that gains a last axis.
std::optional<std::vector<Runs>> WidenedAxes(const Place& place,
                                             int64_t width) {
  auto axes = place.Axes();
  if (!axes) return std::nullopt;
  for (Runs& axis : *axes) {
    for (Run& run : axis) run.stride *= width;
  }
  return axes;
}

// `id`, which broadcasts to `axes` once `width` stands for the one at
// `from_end`.
std::optional<Source> WithWidth(const Graph& graph, ValueId id,
                                std::vector<Runs> axes, int from_end,
                                int64_t width) {
  axes.end()[from_end] = {{width, 1}};
  const auto place = Place::OfAxes(axes).Narrowed(graph.type(id).dims);
  if (!place) return std::nullopt;
  return Source{id, *place};
}

}  // namespace

bool KeepsValues(const Graph& graph, const Node& node) {
  if (const auto* convert = node.op.As<ConvertOp>()) {
    return IsWideFloat(convert->to) &&
           IsWideFloat(graph.type(node.operands[0]).dtype);
  }
  return node.op.As<ReshapeOp>() || node.op.As<TransposeOp>() ||
         node.op.As<BroadcastOp>() || node.op.name() == "identity";
}

std::optional<double> NumberOf(const Graph& graph, ValueId id) {
  return Evaluate(graph, id, kNumberDepth);
}

std::optional<Scaling> ScalingOf(const Graph& graph, const Node& node) {
  const bool divides = node.op.name() == "div";
  if (!divides && node.op.name() != "mul") return std::nullopt;
  for (int position = 0; position < (divides ? 1 : 2); ++position) {
    const auto number = NumberOf(graph, node.operands[1 - position]);
    if (number && std::isnormal(*number))
      return Scaling{position, divides ? 1 / *number : *number};
  }
  return std::nullopt;
}

std::optional<Source> OperandOf(const Graph& graph, const Source& result,
                                int position) {
  const Node& node = *graph.producer(result.id);
  const auto place = result.place.OfOperand(graph, node, position);
  if (!place) return std::nullopt;
  return Source{node.operands[position], *place, result.factor, result.negated};
}

std::optional<Source> TraceAs(const Graph& graph, Source source, DType dtype,
                              bool factors) {
  std::optional<Source> earliest;
  while (Holds(graph.type(source.id).dtype, dtype)) {
    if (graph.type(source.id).dtype == dtype) earliest = source;
    const Node* node = graph.producer(source.id);
    if (node == nullptr) break;
    std::optional<Scaling> step;
    if (factors) step = ScalingOf(graph, *node);
    if (KeepsValues(graph, *node)) step = Scaling();
    if (!step) break;
    const auto operand = OperandOf(graph, source, step->position);
    if (!operand) break;
    source = *operand;
    source.factor *= step->factor;
  }
  return earliest;
}

Source Trace(const Graph& graph, Source source) {
  while (const Node* node = graph.producer(source.id)) {
    const bool negates = node->op.name() == "logical_not";
    if (!negates && !(KeepsValues(graph, *node) &&
                      Holds(graph.type(source.id).dtype,
                            graph.type(node->operands[0]).dtype))) {
      break;
    }
    const auto operand = OperandOf(graph, source);
    if (!operand) break;
    source = *operand;
    source.negated ^= negates;
  }
  return source;
}

bool AreSame(const Graph& graph, const Source& a, const Source& b) {
  if (a.negated != b.negated) return false;
  const auto number = ConstantValue(graph, a.id);
  return (a.id == b.id && a.place == b.place) ||
         (number && number == ConstantValue(graph, b.id));
}

std::optional<ScoreProduct> ReadScoreProduct(const Graph& graph,
                                             const Source& result,
                                             int64_t keys) {
  const Node* node = ProducerNamed(graph, result.id, "matmul");
  if (node == nullptr) return std::nullopt;
  const TensorType& left = graph.type(node->operands[0]);
  const int64_t width = left.dims.back();
  const auto axes = WidenedAxes(result.place, width);
  if (!axes || !IsWideFloat(left.dtype)) return std::nullopt;
  const auto a = WithWidth(graph, node->operands[0], *axes, -1, width);
  const auto b = WithWidth(graph, node->operands[1], *axes, -2, width);
  if (!a || !b) return std::nullopt;
  const Runs all_keys = {{keys, width}};
  if (axes->end()[-1] == all_keys) return ScoreProduct{*a, *b, width};
  if (axes->end()[-2] == all_keys) return ScoreProduct{*b, *a, width};
  return std::nullopt;
}

std::optional<WeightedSum> ReadWeightedSum(const Graph& graph, const Node& node,
                                           const Source& scores, int64_t keys) {
  if (node.operands[0] == node.operands[1]) return std::nullopt;
  const bool on_left = node.operands[0] == scores.id;
  const int summed = on_left ? -1 : -2;
  const int kept = on_left ? -2 : -1;
  const TensorType& result = graph.type(node.results[0]);
  const int64_t width = result.dims.end()[summed];
  auto axes = WidenedAxes(scores.place, width);
  if (!axes) return std::nullopt;
  axes->insert(axes->begin(), result.dims.size() - axes->size(), Runs());
  // The scores themselves must not be broadcast.
  Dims dims = Place::OfAxes(*axes).dims;
  dims.end()[summed] = width;
  const Runs all_keys = {{keys, width}};
  const bool over_keys = axes->end()[summed] == all_keys;
  if (dims != result.dims || (!over_keys && axes->end()[kept] != all_keys))
    return std::nullopt;
  const auto sum = WithWidth(graph, node.results[0], *axes, summed, width);
  // The other operand has the summed axis where the scores have the kept one.
  std::swap(axes->end()[summed], axes->end()[kept]);
  const auto other =
      WithWidth(graph, node.operands[on_left ? 1 : 0], *axes, summed, width);
  if (!other || !sum) return std::nullopt;
  return WeightedSum{*other, *sum, over_keys};
}

}  // namespace sednn::spelled
