#include "dnn/ops/attention/score_mod.h"

#include <algorithm>
#include <numbers>

#include "dnn/graph/rewriter.h"
#include "dnn/graph/strides.h"
#include "dnn/ops/pointwise.h"
#include "support/status.h"

namespace sednn {
namespace {

constexpr size_t kMaxNodes = 256;

// The derivative of y = op(x...) by its operand `i`.
Value Partial(const Op& op, const std::vector<Value>& x, Value y, size_t i) {
  const std::string_view mode = op.name();
  const auto number = [&](double value) {
    return Constant(*y.builder(), value, y.dtype());
  };
  const Value a = x[0];
  const Value b = x.back();
  if (mode == "identity" || mode == "add") return number(1);
  if (mode == "neg") return number(-1);
  if (mode == "sub") return number(i == 0 ? 1 : -1);
  if (mode == "mul") return x[1 - i];
  if (mode == "div") return i == 0 ? 1 / b : -(y / b);
  if (mode == "mod") return i == 0 ? number(1) : (y - a) / b;
  if (mode == "add_square") return i == 0 ? number(1) : b * 2;
  if (mode == "pow")
    return i == 0 ? b * Pointwise("pow", {a, b - 1}) : y * Log(a);
  if (mode == "abs")
    return Select(Pointwise("cmp_lt", {a, 0.0}), -1,
                  Convert(Pointwise("cmp_gt", {a, 0.0}), y.dtype()));
  if (mode == "sqrt") return 0.5 / y;
  if (mode == "rsqrt") return y / a * -0.5;
  if (mode == "reciprocal") return -(y * y);
  if (mode == "exp") return y;
  if (mode == "log") return 1 / a;
  if (mode == "sin") return Pointwise("cos", {a});
  if (mode == "cos") return -Pointwise("sin", {a});
  if (mode == "tan") return 1 + y * y;
  if (mode == "erf") return Exp(-(a * a)) * (2 * std::numbers::inv_sqrtpi);
  return Pointwise(absl::StrCat(mode, "_backward"), {1, a}, op.attributes());
}

// The chain rule. An unset slope is 0.
Value Slope(const Op& op, const std::vector<Value>& x, Value y,
            const std::vector<Value>& slopes) {
  const std::string_view mode = op.name();
  if (std::ranges::none_of(slopes, &Value::builder) || !IsFloat(y.dtype()) ||
      mode == "ceil" || mode == "floor") {
    return {};
  }
  if (mode == "select" || mode == "min" || mode == "max") {
    const auto or_zero = [](Value slope) {
      return slope ? Operand(slope) : Operand(0.0);
    };
    return Select(mode == "select" ? x[0] : Pointwise("cmp_eq", {y, x[0]}),
                  or_zero(slopes.end()[-2]), or_zero(slopes.back()));
  }
  Value sum;
  for (size_t i = 0; i < x.size(); ++i) {
    if (!slopes[i]) continue;
    const Value term = Partial(op, x, y, i) * slopes[i];
    sum = sum ? sum + term : term;
  }
  return sum;
}

ModifiedScore Apply(const Subgraph& mod, const ByName<Value>& inputs,
                    bool derives) {
  const Graph& graph = mod.graph();
  GraphBuilder& builder = *inputs.at("score").builder();
  const DType dtype = inputs.at("score").dtype();
  std::vector<Value> values(graph.values().size());
  std::vector<Value> slopes(values.size());
  for (const Port& input : graph.inputs()) {
    if (graph.IsUsed(input.value)) values[input.value] = inputs.at(input.name);
    if (derives && input.name == "score")
      slopes[input.value] = Constant(builder, 1, dtype);
  }
  for (const Node& node : graph.nodes()) {
    const ValueId y = node.results[0];
    if (const auto* constant = node.op.As<ConstantOp>()) {
      values[y] = Constant(builder, constant->value, dtype);
      continue;
    }
    const Dims operands(node.operands.begin(), node.operands.end());
    const std::vector<Value> x = Permute(values, operands);
    values[y] = builder.AddNode(node.op, x)[0];
    slopes[y] = Slope(node.op, x, values[y], Permute(slopes, operands));
  }
  const ValueId result = graph.outputs()[0].value;
  return {values[result],
          slopes[result] ? slopes[result] : Constant(builder, 0, dtype)};
}

}  // namespace

absl::StatusOr<Subgraph> MakeScoreMod(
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
  return CheckScoreMod(Subgraph(graph));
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
  const Graph& graph = mod.graph();
  const TensorType number = {kF64, {}};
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
    if (input.type != number)
      return Invalid("%s must be f64[], got %v", input.name, input.type);
  }
  for (const Node& node : graph.nodes()) {
    const bool allowed =
        node.op.As<ConstantOp>()
            ? graph.type(node.results[0]) == number
            : node.op.As<PointwiseOp>() &&
                  (is_slope || !node.op.name().ends_with("_backward"));
    if (!allowed) {
      return Invalid(
          "may hold only numbers and pointwise modes that are not gradients, "
          "got %s",
          node.op.name());
    }
  }
  if (graph.outputs().size() != 1 || graph.outputs()[0].type != number) {
    return Invalid("must give one number; use select to turn a bool into one");
  }
  ASSIGN_OR_RETURN(const Graph live, RemoveDeadNodes(graph));
  return Subgraph(live);
}

bool Reads(const std::optional<Subgraph>& mod, std::string_view input) {
  return mod &&
         std::ranges::any_of(mod->graph().inputs(), [&](const Port& port) {
           return port.name == input && mod->graph().IsUsed(port.value);
         });
}

ModifiedScore ApplyScoreMod(const Subgraph& mod,
                            const std::optional<Subgraph>& slope,
                            const ByName<Value>& inputs) {
  if (!slope) return Apply(mod, inputs, true);
  return {Apply(mod, inputs, false).score, Apply(*slope, inputs, false).score};
}

}  // namespace sednn
