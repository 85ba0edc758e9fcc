// Views, concatenation and reductions.
#include "dnn/compiler/piece/decline.h"
#include "dnn/graph/strides.h"
#include "dnn/ops/shape.h"
#include "frontend/core/nodes/kinds.h"

namespace sednn::frontend {
namespace {

// By `ReductionMode_t`.
constexpr std::string_view kReductionOps[] = {"",
                                              "reduce_sum",
                                              "reduce_prod",
                                              "reduce_min",
                                              "reduce_max",
                                              "reduce_amax",
                                              "reduce_mean",
                                              "reduce_norm1",
                                              "reduce_norm2",
                                              "reduce_prod_nonzero"};

// A view has its input's type, not the graph's, unless it is given one.
absl::Status DefineView(Translation& t, const NodeSpec& node, Value y,
                        const Layout& layout) {
  const bool has_type = node.output().data_type != DataType::NOT_SET;
  t.Define(node.output(), y, layout, {},
           has_type ? t.TypeOf(node.output()) : y.dtype());
  return absl::OkStatus();
}

void RecordSlice(Recording& r) {
  const Dims starts = r.List("starts");
  const Dims stops = r.List("stops");
  Dims steps = r.List("steps");
  if (stops.size() != starts.size() || steps.size() > starts.size())
    return r.Fail(Invalid("it has more strides than slices"));
  steps.resize(starts.size(), 1);
  Json& slices = r.node.attributes["slices"] = Json::array();
  for (size_t i = 0; i < starts.size(); ++i)
    slices.push_back(Dims{starts[i], stops[i], steps[i]});
  r.Input("X", "input");
  r.Result("Y");
}

// Bounds are as in Python: null, counted from the end, or past it.
absl::Status TranslateSlice(Translation& t, const NodeSpec& node) {
  const Spec& input = t.Input(node, "X");
  const Value x = t.ValueOf(input);
  RETURN_IF_ERROR(t.status());
  const Dims& dims = x.dims();
  const Json& slices = node.attribute("slices");
  Dims strides = t.ShapeOf(input).stride;
  if (slices.size() > dims.size() || strides.size() != dims.size()) {
    return Invalid("%d slices are given for %d axes", slices.size(),
                   dims.size());
  }
  SliceOp op = {Dims(dims.size()), dims, Dims(dims.size(), 1)};
  size_t axis = 0;
  for (const Json& slice : slices) {
    if (!slice.is_array() || slice.size() != 3)
      return Invalid("a slice needs a start, a stop and a step");
    const int64_t size = dims[axis];
    const auto bound = [&](int i, int64_t unset) {
      const int64_t given = IntegerOf(slice[i]).value_or(unset);
      return std::clamp<int64_t>(given < 0 ? given + size : given, 0, size);
    };
    const int64_t step = IntegerOf(slice[2]).value_or(1);
    if (step < 1) return Decline("steps must be positive");
    op.start[axis] = bound(0, 0);
    op.end[axis] = std::max(op.start[axis], bound(1, size));
    op.step[axis] = std::min(step, std::max<int64_t>(size, 1));
    strides[axis] *= op.step[axis];
    ++axis;
  }
  const Value y = Apply(op, {x})[0];
  return DefineView(t, node, y, Like(y.dims(), strides));
}

void RecordReshape(Recording& r) {
  const bool is_logical =
      r.Choice<fe::ReshapeMode_t>("reshape_mode") == fe::ReshapeMode_t::LOGICAL;
  r.node.attributes["mode"] = is_logical ? "LOGICAL" : "VIEW_ONLY";
  r.Input("X", "input");
  r.Result("Y")->set_dim(r.List("dim")).set_stride(r.List("stride"));
}

absl::Status TranslateReshape(Translation& t, const NodeSpec& node) {
  const Spec& input = t.Input(node, "X");
  const Value x = t.ValueOf(input);
  Shape to = node.output();
  if (to.dim.empty())
    return Invalid("set the dims of %s", Mention(node.output()));
  if (TextOf(node.attribute("mode")) == "LOGICAL")
    return DefineView(t, node, Reshaped(x, to.dim), ChannelsLast);
  const Shape& from = t.ShapeOf(input);
  if (to.stride.empty()) to.stride = ChannelsLast(to.dim);
  if (!IsSameMemory(from, to)) {
    return Invalid("dims %s with strides %s are not the memory of %s with %s",
                   ToString(to.dim), ToString(to.stride), ToString(from.dim),
                   ToString(from.stride));
  }
  const Dims order = MemoryOrder(to.dim, to.stride);
  const Value memory = Transposed(x, MemoryOrder(from.dim, from.stride));
  const Value y = Transposed(Reshaped(memory, Permute(to.dim, order)),
                             InversePermutation(order));
  return DefineView(t, node, y, ChannelsLast);
}

void RecordTranspose(Recording& r) {
  r.node.attributes["order"] = r.List("permutation");
  r.Input("X", "input");
  r.Result("Y");
}

absl::Status TranslateTranspose(Translation& t, const NodeSpec& node) {
  const Spec& input = t.Input(node, "X");
  const Dims order = DimsOf(node.attribute("order")).value_or(Dims());
  const Value y = Apply(TransposeOp{order}, {t.ValueOf(input)})[0];
  const Dims& old = t.ShapeOf(input).stride;
  Dims strides;
  for (int64_t axis : order) {
    if (axis < 0) axis += std::ssize(old);
    if (axis >= 0 && axis < std::ssize(old)) strides.push_back(old[axis]);
  }
  return DefineView(t, node, y, Like(y.dims(), strides));
}

void RecordConcatenate(Recording& r) {
  for (const TensorPtr& part : r.Tensors("inputs"))
    r.node.inputs.emplace_back(absl::StrCat("X", r.node.inputs.size()), part);
  if (r.node.inputs.empty()) r.Fail(Invalid("needs an input"));
  r.node.attributes["axis"] = r.RequiredInteger("axis");
  r.Result("Y");
}

absl::Status TranslateConcatenate(Translation& t, const NodeSpec& node) {
  const Spec& first = t.Input(node, "X0");
  RETURN_IF_ERROR(t.status());
  std::vector<Operand> parts;
  parts.reserve(node.inputs.size());
  for (const auto& [role, part] : node.inputs)
    parts.emplace_back(t.ValueOf(*part));
  const DType dtype = t.TypeOf(node.output(), parts[0].value.dtype());
  for (Operand& part : parts) part = Converted(part.value, dtype);
  const Value y =
      CallOp(t.builder(), "concatenate", parts, Keywords(node.attributes))[0];
  t.Define(node.output(), y, t.LayoutOf(first));
  return absl::OkStatus();
}

void RecordReduction(Recording& r) {
  const auto mode = r.Choice<fe::ReductionMode_t>("mode");
  if (mode == fe::ReductionMode_t::NOT_SET) r.Fail(Invalid("needs a mode"));
  r.node.attributes["mode"] = EnumName(mode);
  if (r.Flag("is_deterministic")) r.node.attributes["deterministic"] = true;
  r.Input("X", "input");
  r.Result("Y");
}

absl::Status TranslateReduction(Translation& t, const NodeSpec& node) {
  const Spec& output = node.output();
  Value x = t.ValueOf(node, "X");
  const Dims dims = output.dim.empty() ? x.dims() : output.dim;
  if (dims.size() != x.dims().size()) {
    return Invalid("%s must have the rank of %s", Mention(output),
                   ToString(x.dims()));
  }
  const auto mode =
      ParseEnum<fe::ReductionMode_t>(TextOf(node.attribute("mode")));
  if (!mode) return Invalid("needs a mode");
  const DType dtype = t.TypeOf(output);
  const bool is_exact = IsInteger(x.dtype()) && IsInteger(dtype);
  x = Converted(x, is_exact ? kF64 : t.FloatType(node, {x.dtype(), dtype}));
  Dims axes;
  for (int axis = 0; axis < std::ssize(dims); ++axis) {
    if (dims[axis] == 1) axes.push_back(axis);
  }
  if (axes.empty()) {  // Each element is reduced alone.
    Dims longer = x.dims();
    longer.push_back(1);
    x = Reshaped(x, longer);
    axes = {-1};
  }
  Keywords keywords;
  keywords.attributes = {{"axes", axes}, {"keep_dims", true}};
  const Value y = CallOp(t.builder(), kReductionOps[static_cast<int>(*mode)],
                         {x}, keywords)[0];
  t.Define(output, y, ChannelsLast, dims);
  return absl::OkStatus();
}

}  // namespace

std::vector<NodeKind> ShapeKinds() {
  return {{"slice", RecordSlice, TranslateSlice},
          {"reshape", RecordReshape, TranslateReshape},
          {"transpose", RecordTranspose, TranslateTranspose},
          {"concatenate", RecordConcatenate, TranslateConcatenate},
          {"reduction", RecordReduction, TranslateReduction}};
}

}  // namespace sednn::frontend
