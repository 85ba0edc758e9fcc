// Convolutions and matrix products.
#include "dnn/compiler/piece/decline.h"
#include "frontend/core/nodes/complex_products.h"
#include "frontend/core/nodes/kinds.h"

namespace sednn::frontend {
namespace {

// The attributes are those of sednn's ops. An empty list is left to its
// default.
void RecordConvolution(Recording& r) {
  if (r.node.kind == "conv_dgrad") {
    r.Input("DY", "loss");
    r.Input("W", "filter");
    r.Result("DX");
  } else if (r.node.kind == "conv_wgrad") {
    r.Input("X", "image");
    r.Input("DY", "loss");
    r.Result("DW");
  } else {
    r.Input("X", "image");
    r.Input("W", "weight");
    r.Result("Y");
  }
  const Dims both = r.List("padding");
  const Dims before = r.List("pre_padding");
  const Dims after = r.List("post_padding");
  if (!both.empty() && !(before.empty() && after.empty()))
    r.Fail(Invalid("give padding, or pre_padding and post_padding, not both"));
  if (before.size() != after.size())
    r.Fail(Invalid("pre_padding and post_padding must have one length"));
  const auto set = [&](const char* name, const Dims& list) {
    if (!list.empty()) r.node.attributes[name] = list;
  };
  set("padding", both.empty() ? before : both);
  set("padding_after", after);
  set("stride", r.List("stride"));
  set("dilation", r.List("dilation"));
  r.node.attributes["flip"] =
      r.Choice<fe::ConvolutionMode_t>("convolution_mode") ==
      fe::ConvolutionMode_t::CONVOLUTION;
}

// The first two inputs in types that sednn multiplies, and the node's
// attributes with the product's type.
struct Factors {
  Value a;
  Value b;
  Keywords keywords;
};

absl::StatusOr<Factors> FactorsOf(Translation& t, const NodeSpec& node) {
  if (node.inputs.size() < 2) return Invalid("needs two factors");
  Factors f = {t.ValueOf(*node.inputs[0].second),
               t.ValueOf(*node.inputs[1].second), Keywords(node.attributes)};
  const DType wanted = t.TypeOf(node.output());
  const DType dtype = t.FloatType(node, {f.a.dtype(), f.b.dtype()});
  AttributeValue& result = f.keywords.attributes["type"];
  if (dtype != kF64 && f.a.dtype() == kI8 && f.b.dtype() == kI8) {
    result = kI32;
  } else if (dtype != kF64 && IsFp8(f.a.dtype()) && IsFp8(f.b.dtype())) {
    result = IsHalf(wanted) ? wanted : kF32;
  } else {
    result = IsHalf(dtype) && wanted != dtype ? kF32 : dtype;
    f.a = Converted(f.a, dtype);
    f.b = Converted(f.b, dtype);
  }
  return f;
}

// A mismatch is left for the op to name.
int64_t GroupsOf(const Dims& image, const Dims& filter) {
  if (image.size() < 2 || filter.size() < 2 || filter[1] == 0) return 1;
  return std::max<int64_t>(image[1] / filter[1], 1);
}

absl::Status TranslateConvolution(Translation& t, const NodeSpec& node) {
  ASSIGN_OR_RETURN(Factors f, FactorsOf(t, node));
  auto& attributes = f.keywords.attributes;
  const Dims& dims = node.output().dim;
  const bool is_forward = node.kind == "conv_fprop";
  if (is_forward) {
    attributes["groups"] = GroupsOf(f.a.dims(), f.b.dims());
  } else if (dims.empty()) {
    return Invalid("set the dims of %s, which cannot be inferred",
                   Mention(node.output()));
  } else if (node.kind == "conv_dgrad") {
    attributes["input"] = dims;
    attributes["groups"] = GroupsOf(dims, f.b.dims());
  } else {
    attributes["filter"] = dims;
    attributes["groups"] = GroupsOf(f.a.dims(), dims);
  }
  const Value y = CallOp(t.builder(), is_forward ? "conv" : node.kind,
                         {f.a, f.b}, f.keywords)[0];
  t.Define(node.output(), y, ChannelsLast);
  return absl::OkStatus();
}

void RecordMatmul(Recording& r) {
  for (const char* name : {"m_override", "n_override", "k_override"}) {
    if (r.Has(name)) r.Fail(Decline("sednn has no op for %s", name));
  }
  r.Input("A", "A");
  r.Input("B", "B");
  r.Result("C");
}

absl::Status TranslateMatmul(Translation& t, const NodeSpec& node) {
  if (const DataType type = t.DeclaredType(t.Input(node, "A")); IsComplex(type))
    return TranslateComplexMatmul(t, node, type);
  ASSIGN_OR_RETURN(const Factors f, FactorsOf(t, node));
  t.Define(node.output(),
           CallOp(t.builder(), "matmul", {f.a, f.b}, f.keywords)[0], RowMajor);
  return absl::OkStatus();
}

void RecordExperts(Recording& r) {
  using enum fe::MoeGroupedMatmulMode_t;
  const auto mode = r.Choice("mode", NONE);
  r.Input("Token", "token");
  r.Input("Weight", "weight");
  r.Input("offsets", "first_token_offset");
  if (mode == GATHER || mode == SCATTER) r.Input("indices", "token_index");
  if (mode == SCATTER) r.Input("slots", "token_ks");
  r.node.attributes["top_k"] = mode == SCATTER ? r.RequiredInteger("top_k") : 1;
  r.Result("Output");
}

void RecordExpertsBackward(Recording& r) {
  r.Input("Token", "token");
  r.Input("DOutput", "doutput");
  r.Input("offsets", "first_token_offset");
  r.Result("DWeight");
}

Value TokenRows(Translation& t, Value x) {
  const Dims& dims = x.dims();
  if (dims.size() == 3 && dims[0] == 1) return Reshaped(x, {dims[1], dims[2]});
  return t.Fail(
      Invalid("tokens must be [1, tokens, size], got %s", ToString(dims)));
}

absl::Status TranslateExperts(Translation& t, const NodeSpec& node) {
  ASSIGN_OR_RETURN(Factors f, FactorsOf(t, node));
  const Value offsets = Reshaped(t.ValueOf(node, "offsets"), {-1});
  for (const char* role : {"indices", "slots"}) {
    if (const Spec* spec = FindRole(node.inputs, role))
      f.keywords.operands[role] = Reshaped(t.ValueOf(*spec), {-1});
  }
  const Value y = CallOp(t.builder(), "grouped_matmul",
                         {TokenRows(t, f.a), f.b, offsets}, f.keywords)[0];
  Dims dims = y.dims();
  dims.insert(dims.begin(), 1);
  t.Define(node.output(), Reshaped(y, dims), RowMajor);
  return absl::OkStatus();
}

absl::Status TranslateExpertsBackward(Translation& t, const NodeSpec& node) {
  ASSIGN_OR_RETURN(const Factors f, FactorsOf(t, node));
  const Value offsets = Reshaped(t.ValueOf(node, "offsets"), {-1});
  const Value dw =
      CallOp(t.builder(), "grouped_matmul_wgrad",
             {TokenRows(t, f.a), TokenRows(t, f.b), offsets}, f.keywords)[0];
  t.Define(node.output(), dw, ColumnMajor);
  return absl::OkStatus();
}

}  // namespace

std::vector<NodeKind> ProductKinds() {
  return {{"conv_fprop", RecordConvolution, TranslateConvolution},
          {"conv_dgrad", RecordConvolution, TranslateConvolution},
          {"conv_wgrad", RecordConvolution, TranslateConvolution},
          {"matmul", RecordMatmul, TranslateMatmul},
          {"moe_grouped_matmul", RecordExperts, TranslateExperts},
          {"moe_grouped_matmul_bwd", RecordExpertsBackward,
           TranslateExpertsBackward}};
}

}  // namespace sednn::frontend
