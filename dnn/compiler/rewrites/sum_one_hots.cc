#include <algorithm>
#include <optional>
#include <ranges>

#include "dnn/compiler/rewrites.h"
#include "dnn/graph/rewriter.h"
#include "dnn/ops/ops.h"
#include "support/status.h"

namespace sednn {
namespace {

// select(iota == place && also, value, 0) along the last axis, and perhaps
// conversions of that.
struct OneHot {
  ValueId place;
  ValueId also;  // Or kNone.
  ValueId value;
  std::vector<DType> conversions;  // The last first.
};

bool IsPerRow(const Graph& graph, ValueId id) {
  const Dims& dims = graph.type(id).dims;
  return dims.empty() || dims.back() == 1;
}

// The operand of a binary op that is not per row, and the one that is.
std::optional<std::pair<ValueId, ValueId>> Sides(const Graph& graph,
                                                 const Node* node) {
  if (node == nullptr) return std::nullopt;
  for (const int side : {0, 1}) {
    if (IsPerRow(graph, node->operands[side]))
      return std::pair(node->operands[1 - side], node->operands[side]);
  }
  return std::nullopt;
}

std::optional<OneHot> SummedOneHot(const Graph& graph, const Node& sum) {
  if (sum.op.name() != "reduce_sum") return std::nullopt;
  ValueId id = sum.operands[0];
  const TensorType& terms = graph.type(id);
  if (sum.op.As<ReduceOp>()->axes != Dims{terms.rank() - 1})
    return std::nullopt;
  std::vector<DType> conversions;
  while (const Node* convert = ProducerNamed(graph, id, "convert")) {
    conversions.push_back(graph.type(id).dtype);
    id = convert->operands[0];
  }
  const Node* const select = ProducerNamed(graph, id, "select");
  if (select == nullptr || !IsPerRow(graph, select->operands[1]) ||
      ConstantValue(graph, select->operands[2]) != 0.0)
    return std::nullopt;
  const auto both =
      Sides(graph, ProducerNamed(graph, select->operands[0], "logical_and"));
  const auto equal = Sides(
      graph,
      ProducerNamed(graph, both ? both->first : select->operands[0], "cmp_eq"));
  if (!equal) return std::nullopt;
  const Node* const iota = ProducerNamed(graph, equal->first, "iota");
  if (iota == nullptr) return std::nullopt;
  const TensorType& places = graph.type(iota->results[0]);
  if ((places.dtype != kI32 && places.dtype != kI64) ||
      places.dims.back() != terms.dims.back() ||
      terms.dims.back() > INT32_MAX ||
      iota->op.As<IotaOp>()->axis != places.rank() - 1)
    return std::nullopt;
  return OneHot{equal->second, both ? both->second : kNone, select->operands[1],
                std::move(conversions)};
}

}  // namespace

absl::StatusOr<Graph> SumOneHots(const Graph& graph, const CompileOptions&) {
  if (std::ranges::none_of(graph.nodes(), [&](const Node& node) {
        return SummedOneHot(graph, node).has_value();
      }))
    return graph;
  Rewriter rewriter(graph);
  for (const Node& node : graph.nodes()) {
    const std::optional<OneHot> hot = SummedOneHot(graph, node);
    if (!hot) {
      rewriter.Keep(node);
      continue;
    }
    const TensorType& result = graph.type(node.results[0]);
    Dims rows = graph.type(node.operands[0]).dims;
    const auto length = static_cast<double>(std::exchange(rows.back(), 1));
    const Value place = rewriter[hot->place];
    Value hits =
        Pointwise("logical_and", {Pointwise("cmp_ge", {place, 0.0}),
                                  Pointwise("cmp_lt", {place, length})});
    if (hot->also != kNone)
      hits = Pointwise("logical_and", {hits, rewriter[hot->also]});
    Value sum = Select(hits, rewriter[hot->value], 0.0);
    for (const DType dtype : std::views::reverse(hot->conversions))
      sum = Convert(sum, dtype);
    sum = Convert(sum, result.dtype);
    rewriter.Replace(node, {Reshape(Broadcast(sum, rows), result.dims)});
  }
  return std::move(rewriter).Finish();
}

}  // namespace sednn
