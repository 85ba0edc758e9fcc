// Applies attention's functions to tensors, and derives their derivatives.
#include <algorithm>
#include <cmath>
#include <numbers>

#include "absl/strings/str_cat.h"
#include "dnn/ops/attention/score_mod.h"
#include "dnn/ops/pointwise.h"
#include "dnn/ops/shape.h"

namespace sednn {
namespace {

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
  if (mode == "expm1") return y + 1;
  if (mode == "log1p") return 1 / (a + 1);
  if (mode == "sin") return Pointwise("cos", {a});
  if (mode == "cos") return -Pointwise("sin", {a});
  if (mode == "tan") return 1 + y * y;
  if (mode == "tanh") return 1 - y * y;
  if (mode == "erf") return Exp(-(a * a)) * (2 * std::numbers::inv_sqrtpi);
  return Pointwise(absl::StrCat(mode, "_backward"), {1, a}, op.attributes());
}

// The chain rule. An unset slope is 0.
Value Slope(const Op& op, const std::vector<Value>& x, Value y,
            const std::vector<Value>& slopes) {
  const std::string_view mode = op.name();
  if (std::ranges::none_of(slopes, &Value::builder) || !IsFloat(y.dtype()) ||
      mode == "ceil" || mode == "floor" || mode == "round") {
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

Value FloorDivide(Value a, Value b) {
  const Value rest = Pointwise("mod", {a, b});
  const Value rounded_up =
      Select(Pointwise("cmp_lt", {b, 0.0}), Pointwise("cmp_gt", {rest, 0.0}),
             Pointwise("cmp_lt", {rest, 0.0}));
  return a / b - Convert(rounded_up, kI64);
}

// Adds each node of a function when it is first asked for, as a float or as an
// integer.
class Application {
 public:
  Application(const Subgraph& function, const ByName<Value>& inputs,
              bool compares_integers = false)
      : graph_(function.graph()),
        inputs_(inputs),
        builder_(*inputs.at("score").builder()),
        dtype_(inputs.at("score").dtype()),
        compares_integers_(compares_integers),
        is_integer_(graph_.values().size()) {
    for (const Port& input : graph_.inputs()) {
      is_integer_[input.value] =
          graph_.IsUsed(input.value) && !IsFloat(Input(input.value).dtype());
    }
    for (const Node& node : graph_.nodes())
      is_integer_[node.results[0]] = GivesInteger(node);
  }

  Value Result() { return Evaluate(graph_.outputs()[0].value, false); }

  // The result's derivative by an input, or by what a lookup gives.
  Value DerivativeBy(ValueId source) {
    std::vector<Value> slopes(graph_.values().size());
    if (source != kNone) slopes[source] = Constant(builder_, 1, dtype_);
    for (const Node& node : graph_.nodes()) {
      std::vector<Value> given;
      given.reserve(node.operands.size());
      for (const ValueId id : node.operands) given.push_back(slopes[id]);
      if (!node.op.As<PointwiseOp>() ||
          std::ranges::none_of(given, &Value::builder))
        continue;
      const ValueId y = node.results[0];
      slopes[y] =
          Slope(node.op, Operands(node, false), Evaluate(y, false), given);
    }
    const Value slope = slopes[graph_.outputs()[0].value];
    return slope ? slope : Constant(builder_, 0, dtype_);
  }

  ValueId Named(std::string_view name) const {
    const auto port = std::ranges::find(graph_.inputs(), name, &Port::name);
    return port == graph_.inputs().end() ? kNone : port->value;
  }

  std::vector<Value> Indices(const Node& lookup) {
    std::vector<Value> indices;
    for (const ValueId id : absl::MakeSpan(lookup.operands).subspan(1))
      indices.push_back(Evaluate(id, is_integer_[id]));
    return indices;
  }

 private:
  Value Input(ValueId id) const { return inputs_.at(graph_.value(id).name); }

  bool TakesIntegers(const Node& node) const {
    return std::ranges::all_of(node.operands, [&](ValueId id) {
      return is_integer_[id] || graph_.type(id).dtype == kBool;
    });
  }

  // The division that `node` rounds down, if it is one of integers.
  const Node* IntegerDivision(const Node& node) const {
    if (node.op.name() != "floor") return nullptr;
    const Node* const div = graph_.producer(node.operands[0]);
    return div != nullptr && div->op.name() == "div" && TakesIntegers(*div)
               ? div
               : nullptr;
  }

  bool GivesInteger(const Node& node) const {
    constexpr std::string_view kClosed[] = {"identity", "abs",   "neg", "add",
                                            "sub",      "mul",   "mod", "min",
                                            "max",      "select"};
    if (const auto number = ConstantValue(graph_, node.results[0]))
      return *number == std::floor(*number) && std::abs(*number) <= 0x1p53;
    if (node.op.As<LookupOp>()) return is_integer_[node.operands[0]];
    return graph_.type(node.results[0]).dtype != kBool &&
           (IntegerDivision(node) != nullptr ||
            (std::ranges::count(kClosed, node.op.name()) > 0 &&
             TakesIntegers(node)));
  }

  std::vector<Value> Operands(const Node& node, bool integer) {
    std::vector<Value> operands;
    operands.reserve(node.operands.size());
    for (const ValueId id : node.operands)
      operands.push_back(Evaluate(id, integer));
    return operands;
  }

  Value Compute(ValueId id, bool integer) {
    const DType dtype = integer ? kI64 : dtype_;
    const Node* const node = graph_.producer(id);
    if (node == nullptr) return Convert(Input(id), dtype);
    if (const auto* constant = node->op.As<ConstantOp>())
      return Constant(builder_, constant->value, dtype);
    if (node->op.As<LookupOp>())
      return Convert(Lookup(Input(node->operands[0]), Indices(*node)), dtype);
    if (const Node* div = integer ? IntegerDivision(*node) : nullptr) {
      const std::vector<Value> x = Operands(*div, true);
      return FloorDivide(x[0], x[1]);
    }
    if (graph_.type(id).dtype == kBool)
      integer = compares_integers_ && TakesIntegers(*node);
    return builder_.AddNode(node->op, Operands(*node, integer))[0];
  }

  Value Evaluate(ValueId id, bool integer) {
    const std::pair key = {id, integer && graph_.type(id).dtype != kBool};
    if (!known_.contains(key)) known_.emplace(key, Compute(id, key.second));
    return known_.at(key);
  }

  const Graph& graph_;
  const ByName<Value>& inputs_;
  GraphBuilder& builder_;
  DType dtype_;
  bool compares_integers_;
  std::vector<bool> is_integer_;
  std::map<std::pair<ValueId, bool>, Value> known_;
};

}  // namespace

ModifiedScore ApplyScoreMod(const Subgraph& mod,
                            const std::optional<Subgraph>& slope,
                            const ByName<Value>& inputs,
                            int64_t aux_gradients) {
  Application applied(mod, inputs);
  ModifiedScore modified = {
      applied.Result(), slope ? Application(*slope, inputs).Result()
                              : applied.DerivativeBy(applied.Named("score"))};
  for (const std::string_view aux :
       absl::MakeSpan(kAuxOperands).first(aux_gradients)) {
    const ValueId input = applied.Named(aux);
    if (IndexCounts(mod, aux).contains(0))
      modified.reads.push_back({aux, {}, applied.DerivativeBy(input)});
    for (const Node& node : mod.graph().nodes()) {
      if (!node.op.As<LookupOp>() || node.operands[0] != input) continue;
      modified.reads.push_back(
          {aux, applied.Indices(node), applied.DerivativeBy(node.results[0])});
    }
  }
  return modified;
}

Value ApplyMaskMod(const Subgraph& mod, const ByName<Value>& inputs) {
  return Application(mod, inputs, /*compares_integers=*/true).Result();
}

}  // namespace sednn
