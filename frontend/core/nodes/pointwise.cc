#include "frontend/core/nodes/pointwise.h"

#include <set>

#include "dnn/ops/pointwise.h"
#include "dnn/ops/shape.h"
#include "frontend/core/nodes/kinds.h"

namespace sednn::frontend {
namespace {

constexpr std::string_view kOpsOfIntegers[] = {
    "abs", "neg", "add", "sub", "mul", "div", "mod", "min", "max"};

// sednn's name for each, and the API's.
constexpr std::pair<const char*, const char*> kPointwiseOptions[] = {
    {"slope", "negative_slope"}, {"lower", "lower_clip"},
    {"upper", "upper_clip"},     {"beta", "swish_beta"},
    {"beta", "softplus_beta"},   {"alpha", "elu_alpha"}};

void RecordPointwise(Recording& r) {
  std::vector<TensorPtr> inputs = r.Tensors("inputs");
  const std::string op = r.Text("op");
  if (op == "select" && !inputs.empty())  // A call gives the mask last.
    std::ranges::rotate(inputs, inputs.end() - 1);
  for (size_t i = 0; i < inputs.size(); ++i)
    r.node.inputs.emplace_back(absl::StrCat("IN_", i), inputs[i]);
  r.node.attributes["op"] = op;
  Json& options = r.node.attributes["options"] = Json::object();
  for (const auto& [ours, theirs] : kPointwiseOptions) {
    if (const auto number = r.Real(theirs)) options[ours] = FromReal(*number);
  }
  r.Result("OUT_0");
}

DType WorkingType(Translation& t, const NodeSpec& node,
                  const std::vector<Value>& operands) {
  const std::string op = TextOf(node.attribute("op"));
  const DataType compute = t.ComputeType(node);
  std::set<DType> dtypes;
  for (size_t i = op == "select" ? 1 : 0; i < operands.size(); ++i)
    dtypes.insert(operands[i].dtype());
  const bool is_exact = op == "select" || op.starts_with("cmp_");
  if (is_exact && dtypes.size() == 1) return *dtypes.begin();
  const bool wants_integers = compute == DataType::INT32 ||
                              compute == DataType::INT64 ||
                              compute == DataType::NOT_SET;
  if (std::ranges::none_of(dtypes, IsFloat) &&
      (is_exact ||
       (wants_integers && std::ranges::count(kOpsOfIntegers, op) > 0))) {
    return dtypes.contains(kI64) || compute == DataType::INT64 ? kI64 : kI32;
  }
  std::erase_if(dtypes, IsBoolean);
  if (!is_exact) dtypes.insert(t.TypeOf(node.output()));
  // An op of one type rounds once. Any other mix has to be widened for that.
  if (dtypes.size() > 1) dtypes.insert(kF32);
  return t.FloatType(node, {dtypes.begin(), dtypes.end()});
}

absl::Status TranslatePointwise(Translation& t, const NodeSpec& node) {
  std::vector<const Spec*> specs;
  std::vector<Value> operands;
  for (const auto& [role, tensor] : node.inputs) {
    specs.push_back(tensor.get());
    operands.push_back(t.ValueOf(*tensor));
  }
  Value y = ApplyPointwise(t.builder(), node, operands,
                           WorkingType(t, node, operands), Converted);
  RETURN_IF_ERROR(t.status());
  const Spec& output = node.output();
  if (!output.dim.empty() && output.dim != y.dims())
    y = Apply(BroadcastOp{output.dim}, {y})[0];
  if (TextOf(node.attribute("op")) == "select")  // In the order of the call.
    std::ranges::rotate(specs, specs.begin() + 1);
  const auto model = std::ranges::find(
      specs, y.dims(), [&](const Spec* spec) { return t.ShapeOf(*spec).dim; });
  t.Define(output, y, t.LayoutOf(model == specs.end() ? *specs[0] : **model));
  return absl::OkStatus();
}

void RecordGenIndex(Recording& r) {
  r.Input("IN_0", "input");
  r.node.attributes["axis"] = r.RequiredInteger("axis");
  r.Result("OUT_0");
}

absl::Status TranslateGenIndex(Translation& t, const NodeSpec& node) {
  const Spec& spec = t.Input(node, "IN_0");
  Keywords keywords(node.attributes);
  // An input needs no buffer for this.
  const Dims dims = spec.dim.empty() ? t.ValueOf(spec).dims() : spec.dim;
  keywords.attributes["dims"] = dims;
  t.Define(
      node.output(), CallOp(t.builder(), "iota", {}, keywords)[0],
      Like(dims, spec.stride.empty() ? t.ShapeOf(spec).stride : spec.stride));
  return absl::OkStatus();
}

}  // namespace

Value ApplyPointwise(GraphBuilder& b, const NodeSpec& node,
                     const std::vector<Value>& operands, DType dtype,
                     absl::FunctionRef<Value(Value, DType)> convert) {
  const std::string op = TextOf(node.attribute("op"));
  const PointwiseMode* mode = FindPointwiseMode(op);
  if (mode == nullptr || mode->info.operands.size() != operands.size()) {
    b.Fail(Invalid("no pointwise op \"%s\" takes %d operands", op,
                   operands.size()));
    return Constant(b, 0);
  }
  if (op == "identity") return operands[0];
  const auto is_mask = [&](int i) { return IsBoolean(operands[i].dtype()); };
  // As a select, it fuses into norms' gradients.
  if (op == "mul" && is_mask(0) != is_mask(1)) {
    const int mask = is_mask(0) ? 0 : 1;
    return Select(operands[mask], convert(operands[1 - mask], dtype), 0.0);
  }
  std::vector<Operand> converted;
  for (const Value x : operands) {
    if (op == "select" && converted.empty()) {
      converted.emplace_back(is_mask(0) ? x : convert(x, kBool));
    } else {
      converted.emplace_back(
          convert(x, op.starts_with("logical_") ? kBool : dtype));
    }
  }
  return CallOp(b, op, converted, Keywords(node.attribute("options")))[0];
}

std::vector<NodeKind> PointwiseKinds() {
  return {{"pointwise", RecordPointwise, TranslatePointwise},
          {"gen_index", RecordGenIndex, TranslateGenIndex, "POINTWISE"}};
}

}  // namespace sednn::frontend
