#include "dnn/ops/attention/score_mod.h"

#include <algorithm>

#include "dnn/graph/rewriter.h"
#include "dnn/ops/pointwise.h"
#include "dnn/ops/shape.h"
#include "support/status.h"

namespace sednn {
namespace {

constexpr size_t kMaxNodes = 256;

absl::StatusOr<Subgraph> Trace(
    absl::FunctionRef<Value(const ScoreInputs&)> function) {
  GraphBuilder builder("", kF64);
  const auto input = [&](std::string_view name) {
    return builder.Input(std::string(name), kF64, {});
  };
  ScoreInputs inputs = {input("score"), input("batch"), input("head"),
                        input("query"), input("key")};
  std::ranges::transform(kAuxOperands, inputs.aux.begin(), input);
  builder.Output("result", function(inputs));
  ASSIGN_OR_RETURN(const Graph graph, std::move(builder).Build());
  return Subgraph(graph);
}

absl::Status CheckNode(const Graph& graph, const Node& node,
                       bool takes_gradients) {
  if (node.op.As<LookupOp>()) {
    const ValueId table = node.operands[0];
    return graph.producer(table) == nullptr &&
                   std::ranges::count(kAuxOperands, graph.value(table).name) > 0
               ? absl::OkStatus()
               : Invalid("a lookup's table must be one of aux0 to aux3");
  }
  const bool allowed =
      node.op.As<ConstantOp>()
          ? graph.type(node.results[0]) == TensorType{kF64, {}}
          : node.op.As<PointwiseOp>() &&
                (takes_gradients || !node.op.name().ends_with("_backward"));
  return allowed ? absl::OkStatus()
                 : Invalid(
                       "may hold only numbers, lookups and pointwise modes "
                       "that are not gradients, got %s",
                       node.op.name());
}

absl::StatusOr<Subgraph> CheckFunction(const Graph& graph, DType result,
                                       bool takes_gradients) {
  if (graph.nodes().size() > kMaxNodes) {
    return Invalid("has %d nodes, past the limit of %d", graph.nodes().size(),
                   kMaxNodes);
  }
  for (const Port& input : graph.inputs()) {
    if (input.name != "score" &&
        std::ranges::count(kScoreAxes, input.name) +
                std::ranges::count(kAuxOperands, input.name) ==
            0) {
      return Invalid(
          "\"%s\" is not score, batch, head, query, key or aux0 to aux3",
          input.name);
    }
    if (input.type != TensorType{kF64, {}})
      return Invalid("%s must be f64[], got %v", input.name, input.type);
  }
  for (const Node& node : graph.nodes())
    RETURN_IF_ERROR(CheckNode(graph, node, takes_gradients));
  if (graph.outputs().size() != 1 ||
      graph.outputs()[0].type != TensorType{result, {}}) {
    return result == kBool ? Invalid("must give one bool, as a comparison does")
                           : Invalid(
                                 "must give one number; use select to turn a "
                                 "bool into one");
  }
  ASSIGN_OR_RETURN(const Graph live, RemoveDeadNodes(graph));
  return Subgraph(live);
}

}  // namespace

absl::StatusOr<Subgraph> MakeScoreMod(
    absl::FunctionRef<Value(const ScoreInputs&)> function) {
  ASSIGN_OR_RETURN(const Subgraph traced, Trace(function));
  return CheckScoreMod(traced);
}

absl::StatusOr<Subgraph> MakeMaskMod(
    absl::FunctionRef<Value(const ScoreInputs&)> function) {
  ASSIGN_OR_RETURN(const Subgraph traced, Trace(function));
  return CheckMaskMod(traced);
}

Subgraph SoftCap(double cap) {
  return *MakeScoreMod([&](const ScoreInputs& in) {
    return Pointwise("tanh", {in.score / cap}) * cap;
  });
}

std::optional<double> SoftCapOf(const Subgraph& mod) {
  const Graph& graph = mod.graph();
  for (ValueId id = 0; id < std::ssize(graph.values()); ++id) {
    const std::optional<double> cap = ConstantValue(graph, id);
    if (!cap) continue;
    const auto swapped = [&](const ScoreInputs& in) {
      return *cap * Pointwise("tanh", {in.score / *cap});
    };
    return mod == SoftCap(*cap) || mod == *MakeScoreMod(swapped) ? cap
                                                                 : std::nullopt;
  }
  return std::nullopt;
}

absl::StatusOr<Subgraph> CheckScoreMod(const Subgraph& mod, bool is_slope) {
  return CheckFunction(mod.graph(), kF64, is_slope);
}

absl::StatusOr<Subgraph> CheckMaskMod(const Subgraph& mod) {
  ASSIGN_OR_RETURN(Subgraph live, CheckFunction(mod.graph(), kBool, false));
  if (Reads(live, "score"))
    return Invalid("cannot read score; a score_mod may give -inf instead");
  return live;
}

std::set<int> IndexCounts(const std::optional<Subgraph>& mod,
                          std::string_view input) {
  std::set<int> counts;
  if (!mod) return counts;
  const Graph& graph = mod->graph();
  const auto port = std::ranges::find(graph.inputs(), input, &Port::name);
  if (port == graph.inputs().end()) return counts;
  if (graph.outputs()[0].value == port->value) counts.insert(0);
  for (const Node& node : graph.nodes()) {
    const int count = static_cast<int>(node.operands.size());
    for (int i = 0; i < count; ++i) {
      if (node.operands[i] == port->value)
        counts.insert(i == 0 && node.op.As<LookupOp>() ? count - 1 : 0);
    }
  }
  return counts;
}

bool Reads(const std::optional<Subgraph>& mod, std::string_view input) {
  return !IndexCounts(mod, input).empty();
}

}  // namespace sednn
