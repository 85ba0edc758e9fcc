#include "tests/conformance/cases.h"

#include <cmath>

#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"
#include "dnn/graph/strides.h"
#include "dnn/ops/ops.h"
#include "dnn/reference/random_inputs.h"
#include "support/status.h"

namespace sednn {
namespace {

using Data = std::map<std::string, std::vector<double>>;

class Cases {
 public:
  // Adds a case per type, which stands for $T. A ";" ends a line.
  void Add(std::string_view name, const std::vector<std::string_view>& types,
           std::string_view required, std::string_view text,
           const Data& data = {}) {
    for (const std::string_view type : types) {
      cases.push_back({absl::StrCat(name, "_", type), std::string(required),
                       absl::StrReplaceAll(text, {{"$T", type}, {"; ", "\n"}}),
                       data});
    }
  }

  std::vector<Case> cases;
};

std::string ChannelsLast(const Dims& dims) {
  return absl::StrCat(" strides", ToString(ChannelsLastStrides(dims)));
}

std::string Image(std::string_view name, const Dims& dims) {
  return absl::StrCat("input ", name, ": $T", ToString(dims),
                      ChannelsLast(dims), "; ");
}

void AddPointwise(Cases& c) {
  for (const PointwiseMode& mode : PointwiseModes()) {
    const std::string_view name = mode.info.name;
    constexpr std::string_view kOperands[] = {"a", "a, b", "c, a, b"};
    const std::string text = absl::StrCat(
        "input a: $T[3,5,16]; input b: $T[5,1]; input c: bool[16]; output y = ",
        name, "(", kOperands[mode.info.operands.size() - 1], ")");
    if (mode.typing == PointwiseMode::kLogic) {
      c.Add(name, {"bool"}, "fusion", text);
      continue;
    }
    c.Add(name, {"f32"}, "fusion", text);
    c.Add(absl::StrCat(name, "_special"), {"f64"}, "fusion", text,
          {{"a", {NAN, INFINITY, -INFINITY, 0, -1, 1, 2}},
           {"b", {0, NAN, -2, 1, INFINITY}}});
    if (mode.integer.defined()) {
      c.Add(name, {"i8"}, "fusion", text,
            {{"a", {-128, 127, 0, -7, 7, 100, -1}},
             {"b", {0, -1, 2, 100, -128}}});
    }
  }
  for (const std::string_view to :
       {"f64", "f16", "bf16", "i32", "i8", "u8", "bool"}) {
    c.Add(
        absl::StrCat("convert_to_", to, "_from"), {"f32"}, "fusion",
        absl::StrCat("input x: $T[40]; output y = convert(x, to=", to, ")"),
        {{"x", {0.5, 1.5, 2.5, -0.5, -3.7, 300, -300, 3e9, NAN, INFINITY, 0}}});
  }
  c.Add("convert_to_f32_from", {"i64", "u8", "bool", "f16"}, "fusion",
        "input x: $T[7,9]; output y = convert(x, to=f32)");
  c.Add("swiglu", {"bf16", "f16"}, "fusion",
        "input g: $T[33,64]; input u: $T[33,64]; output y = mul(swish(g), u)");
  c.Add("scalars", {"f32", "bf16", "i32"}, "fusion",
        "input x: $T[5,7]; scalar s: $T; output y = add(mul(x, s), 2)");
  c.Add("gaps", {"f16"}, "fusion",
        "input x: $T[4,6,8] strides[200,2,20]; output y = relu(x) "
        "strides[64,9,1]");
  c.Add("side_output", {"bf16"}, "fusion",
        "input x: $T[6,32]; h = exp(x); y = add(h, x); output h; output y");
  c.Add("in_place", {"f32"}, "fusion",
        "input p: $T[100]; input g: $T[100]; output q = sub(p, mul(g, 0.5)) "
        "aliases p");
}

void AddShapes(Cases& c) {
  c.Add(
      "iota", {"i32", "f32"}, "fusion",
      "input x: $T[6,8]; output y = add(x, iota(dims=[6,8], axis=1, type=$T))");
  c.Add("constant", {"f16"}, "fusion",
        "output y = constant(value=-inf, type=$T, dims=[3,8])");
  c.Add("transpose", {"f32", "i8"}, "fusion",
        "input x: $T[3,16,5]; output y = transpose(x, order=[2,0,1])");
  c.Add(
      "reshape_across_a_transpose", {"bf16"}, "fusion",
      "input x: $T[4,6,8]; "
      "output y = neg(reshape(transpose(abs(x), order=[1,0,2]), dims=[3,-1]))");
  c.Add("slice", {"f16"}, "fusion",
        "input x: $T[9,40]; output y = neg(slice(x, start=[1,3], end=[8,35], "
        "step=[3,1]))");
  c.Add("broadcast", {"f32"}, "fusion",
        "input x: $T[4,1]; output y = broadcast(x, dims=[2,4,8])");
  c.Add("concatenate", {"bf16", "i64"}, "fusion",
        "input a: $T[3,5]; input b: $T[3,1]; output y = concatenate(a, b, a, "
        "axis=1)");
  c.Add("rotary", {"bf16"}, "fusion",
        "input p: $T[2,9,4,32]; input cos: $T[9,32]; input sin: $T[9,32]; "
        "x = transpose(p, order=[0,2,1,3]); "
        "t = concatenate(neg(slice(x, start=[0,0,0,16])), slice(x, "
        "end=[2,4,9,16]), axis=3); "
        "output y = add(mul(x, cos), mul(t, sin)) strides[1152,32,128,1]");
  c.Add("pad", {"f16", "i32"}, "fusion",
        "input x: $T[3,1,8]; output y = pad(x, before=[1,2,8], after=[0,1,8], "
        "value=7)");
  c.Add("pad_unaligned", {"f32"}, "fusion",
        "input x: $T[2,6,4]; "
        "output y = pad(reshape(neg(x), dims=[2,24]), before=[0,3], "
        "after=[1,1])");
  c.Add("gather", {"bf16"}, "fusion",
        "input x: $T[50,16]; input i: i32[2,7]; output y = neg(gather(x, i))");
  c.Add("gather_out_of_range", {"f32"}, "fusion",
        "input x: $T[3,5,2]; input i: i64[6]; output y = gather(x, i, axis=1)",
        {{"i", {-1, 0, 4, 5, 1e12, 2}}});
  c.Add("gather_last_axis", {"f32"}, "fusion",
        "input x: $T[3,5]; input i: u8[8]; output y = gather(x, i, axis=-1)");
}

void AddReductions(Cases& c) {
  for (const ReduceMode& mode : ReduceModes()) {
    const auto text = [&](std::string_view x, std::string_view axes) {
      return absl::StrCat(x, "output y = ", mode.info.name, "(x, axes=", axes,
                          ")");
    };
    const auto name = [&](std::string_view kind) {
      return absl::StrCat(mode.info.name, "_", kind);
    };
    c.Add(name("rows"), {"f32"}, "fusion",
          text("input x: $T[5,1000]; ", "[1], keep_dims=true"));
    c.Add(name("columns"), {"bf16"}, "fusion",
          text(Image("x", {2, 16, 7, 7}), "[2,3]"));
    c.Add(name("nan"), {"f64"}, "fusion", text("input x: $T[4,3]; ", "[1]"),
          {{"x", {1, NAN, 3, 4, -5, 6, -INFINITY, -2, -1, 0, 0, NAN}}});
  }
  c.Add("reduce_all", {"f32"}, "fusion",
        "input x: $T[301,500]; output y = sqrt(reduce_sum(mul(x, x), "
        "axes=[0,1]))");
  c.Add("softmax", {"f32", "f16"}, "fusion",
        "input x: $T[2,5,300]; output y = softmax(x)");
  c.Add("softmax_inner_axis", {"f64"}, "fusion",
        "input x: $T[3,40,6]; output y = softmax(mul(x, 50), axis=1)");
  c.Add("softmax_of_nothing", {"f32"}, "fusion",
        "input x: $T[3,2]; output y = softmax(x)",
        {{"x", {-INFINITY, -INFINITY, -INFINITY, 1, 1000, 1001}}});
}

void AddNorms(Cases& c) {
  const std::string layer =
      "input x: $T[2,9,768]; input s: f32[768]; input b: f32[768]; ";
  c.Add("layer_norm", {"f32", "f16", "bf16"}, "fusion cudnn",
        layer + "output y = layer_norm(x, s, b)");
  c.Add("layer_norm_statistics", {"bf16"}, "fusion cudnn",
        layer +
            "scalar e: f32; y, m, r = layer_norm(x, s, b, epsilon=e); "
            "output y; output m; output r");
  c.Add("layer_norm_far_from_zero", {"f32"}, "fusion",
        "input x: $T[3,64]; input s: $T[64]; input b: $T[64]; output y = "
        "layer_norm(x, s, b)",
        {{"x", {9999, 10001}}});
  c.Add("layer_norm_two_axes", {"f64"}, "fusion",
        "input x: $T[3,5,7]; input s: $T[5,7]; input b: $T[5,7]; output y = "
        "layer_norm(x, s, b)");
  c.Add("rms_norm", {"bf16", "f32"}, "fusion cudnn",
        "input x: $T[6,4096]; input s: $T[4096]; output y = rms_norm(x, s, "
        "epsilon=1e-6)");
  c.Add("rms_norm_odd_row", {"f16"}, "fusion cudnn",
        "input x: $T[5,1001]; input s: f32[1001]; y, r = rms_norm(x, s); "
        "output y; output r",
        {{"x", {300, -250, 20}}});
  c.Add("add_rms_norm", {"bf16"}, "fusion",
        "input x: $T[4,512]; input z: $T[4,512]; input s: f32[512]; "
        "h = add(x, z); output h; output y = rms_norm(h, s)");
  c.Add("batch_norm_inference", {"f16", "f32"}, "fusion",
        "input x: $T[2,8,3,5]; weight s: f32[8]; weight b: f32[8]; weight m: "
        "f32[8]; "
        "weight v: f32[8]; output y = batch_norm_inference(x, s, b, m, v)");
}

void AddMatmuls(Cases& c) {
  const std::string ab =
      "input a: $T[2,40,64]; input b: $T[64,48]; input bias: $T[48]; "
      "input z: $T[2,40,48]; p = matmul(a, b); ";
  c.Add("matmul", {"f32", "f16", "bf16"}, "cublas cudnn", ab + "output p");
  c.Add("matmul", {"f64"}, "cublas", ab + "output p");
  for (const std::string_view f :
       {"relu", "gelu_approx_tanh", "gelu", "swish"}) {
    c.Add(absl::StrCat("matmul_bias_", f), {"bf16"},
          f == "relu" || f == "gelu_approx_tanh" ? "cublas cudnn" : "cudnn",
          absl::StrCat(ab, "output y = ", f, "(add(p, bias))"));
  }
  c.Add("matmul_bias_gelu_approx_tanh", {"f32"}, "cudnn",
        ab + "output y = gelu_approx_tanh(add(p, bias))");
  c.Add("matmul_bias_residual", {"f32", "bf16"}, "cublas cudnn",
        ab + "output y = add(z, add(p, bias))");
  c.Add("matmul_gate", {"bf16"}, "cudnn", ab + "output y = mul(z, swish(p))");
  c.Add("matmul_scaled", {"f32"}, "",
        ab + "scalar s: $T; output y = sub(1, mul(p, s))");
  c.Add("matmul_transposed", {"f16"}, "cublas cudnn",
        "input a: $T[72,40]; input b: $T[24,72]; "
        "output y = matmul(transpose(a, order=[1,0]), transpose(b, "
        "order=[1,0]))");
  c.Add("matmul_batched", {"bf16"}, "cublas cudnn",
        "input a: $T[2,3,16,32]; input b: $T[2,3,32,24]; output y = matmul(a, "
        "b)");
  c.Add("matmul_broadcast_a", {"f32"}, "cublas",
        "input a: $T[16,32]; input b: $T[3,32,8]; output y = matmul(a, b)");
  c.Add("matmul_broadcast_both", {"f32"}, "",
        "input a: $T[2,1,5,6]; input b: $T[3,6,7]; output y = matmul(a, b)");
  c.Add("matmul_odd", {"f16", "f32"}, "cublas",
        "input a: $T[259,131]; input b: $T[131,267]; output y = matmul(a, b)");
  c.Add("matmul_row", {"bf16"}, "cublas",
        "input a: $T[1,512]; input b: $T[104,512]; input bias: $T[104]; "
        "output y = add(matmul(a, transpose(b, order=[1,0])), bias)");
  c.Add("matmul_outer", {"f32"}, "cublas",
        "input a: $T[8,1]; input b: $T[1,12]; output y = matmul(a, b)");
  c.Add("matmul_column", {"f32"}, "cublas",
        "input a: $T[8,12]; input b: $T[12,1]; output y = matmul(a, b)");
  c.Add("matmul_padded_rows", {"bf16"}, "cublas",
        "input a: $T[16,32] strides[48,1]; input b: $T[32,8]; "
        "output y = matmul(a, b) strides[24,1]");
}

void AddWindows(Cases& c) {
  const Dims y = {2, 32, 9, 9};
  const std::string conv = Image("x", {2, 16, 9, 9}) + Image("z", y) +
                           "input w: $T[32,16,3,3]; input b: $T[32,1,1]; "
                           "c = conv(x, w, padding=1); output y = ";
  const std::string out = ChannelsLast(y);
  c.Add("conv", {"f64", "f32", "f16", "bf16"}, "cudnn", conv + "c" + out);
  c.Add("conv_bias", {"f32", "f16", "bf16"}, "cudnn", conv + "add(c, b)" + out);
  c.Add("conv_relu", {"bf16"}, "cudnn", conv + "relu(c)" + out);
  c.Add("conv_add", {"f16"}, "cudnn", conv + "add(z, c)" + out);
  c.Add("conv_add_relu", {"f16"}, "cudnn", conv + "relu(add(z, c))" + out);
  c.Add("conv_bias_add", {"bf16", "f32"}, "cudnn",
        conv + "add(add(c, b), z)" + out);
  c.Add("conv_bias_relu", {"f32", "bf16"}, "cudnn",
        conv + "relu(add(c, b))" + out);
  c.Add("conv_bias_add_relu", {"f32", "f16", "bf16"}, "cudnn",
        conv + "relu(add(add(c, b), z))" + out);
  c.Add("conv_1x1_bias_add_relu", {"bf16", "f32"}, "cudnn cublas",
        Image("x", {2, 64, 9, 9}) + Image("z", y) +
            "input w: $T[32,64,1,1]; input b: $T[32,1,1]; "
            "output y = relu(add(add(conv(x, w), b), z))" +
            out);
  c.Add("conv_batch_norm", {"f32", "bf16"}, "cudnn",
        Image("x", {2, 16, 9, 9}) +
            "weight w: $T[32,16,3,3]; weight s: f32[32]; weight b: f32[32]; "
            "weight m: f32[32]; weight v: f32[32]; "
            "output y = relu(batch_norm_inference(conv(x, w, padding=1), s, b, "
            "m, v))" +
            out);
  c.Add("conv_stem", {"f32", "bf16"}, "cudnn",
        "input x: $T[2,3,30,30]; weight w: $T[16,3,7,7]; "
        "output y = conv(x, w, stride=2, padding=3)");
  c.Add("conv_stem_uneven", {"f16"}, "cudnn",
        "input x: $T[1,1,21,16]; weight w: $T[8,1,5,4]; "
        "output y = conv(x, w, stride=[3,2], padding=[1,0], "
        "padding_after=[2,3])");
  c.Add("conv_uneven", {"f32"}, "cudnn",
        "input x: $T[1,8,11,13]; input w: $T[8,8,3,2]; output y = "
        "conv(x, w, stride=[2,1], padding=[0,2], padding_after=[1,0], "
        "dilation=[1,3])");
  c.Add("conv_grouped", {"f16"}, "cudnn",
        "input x: $T[2,16,6,6]; input w: $T[32,8,3,3]; output y = conv(x, w, "
        "groups=2)");
  c.Add("conv_depthwise", {"f32"}, "cudnn",
        "input x: $T[2,8,6,6]; input w: $T[8,1,3,3]; output y = conv(x, w, "
        "groups=8, padding=1)");
  c.Add("conv_1d", {"f32"}, "cudnn",
        "input x: $T[2,8,300]; input w: $T[8,8,3]; output y = conv(x, w)");
  c.Add("conv_3d", {"f16"}, "cudnn",
        "input x: $T[1,8,4,5,6]; input w: $T[8,8,3,3,3]; output y = conv(x, w, "
        "padding=1)");
  c.Add("conv_odd_unit_strides", {"f32"}, "cudnn",
        "input x: $T[1,4,1,8] strides[999,1,7,4]; input w: $T[8,4,1,3]; output "
        "y = conv(x, w)");

  for (const std::string_view pool : {"max_pool", "avg_pool"}) {
    c.Add(pool, {"f32", "bf16"}, pool == "avg_pool" ? "fusion cudnn" : "fusion",
          absl::StrCat(Image("x", {2, 16, 9, 9}), "output y = ", pool,
                       "(x, window=3, stride=2, padding=1)",
                       ChannelsLast({2, 16, 5, 5})));
    c.Add(absl::StrCat(pool, "_planar"), {"f16"}, "fusion",
          absl::StrCat(
              "input x: $T[2,3,4,6,9]; output y = ", pool,
              "(x, window=[1,2,3], padding=[0,1,0], padding_after=[0,0,2])"));
    c.Add(absl::StrCat(pool, "_nan"), {"f32"}, "fusion",
          absl::StrCat(Image("x", {1, 4, 2, 4}), "output y = ", pool,
                       "(x, window=2)", ChannelsLast({1, 4, 1, 2})),
          {{"x", {1, NAN, 5, 6, 3, 2, 7, 8}}});
  }
}

void AddAttention(Cases& c) {
  const auto add = [&](std::string_view name,
                       const std::vector<std::string_view>& types,
                       std::string_view required, const Dims& q, const Dims& k,
                       int64_t dv, std::string_view options) {
    c.Add(name, types, required,
          absl::StrCat("input q: $T", ToString(q), "; input k: $T", ToString(k),
                       "; input v: $T", ToString(Dims{k[0], k[1], k[2], dv}),
                       "; scalar s: f32; o, lse = attention(q, k, v", options,
                       "); output o; output lse"));
  };
  add("attention", {"f32", "f16", "bf16"}, "cudnn", {2, 2, 70, 64},
      {2, 2, 133, 64}, 64, "");
  add("attention_causal_grouped", {"f32", "bf16"}, "cudnn", {1, 4, 270, 32},
      {1, 2, 270, 32}, 32, ", causal=true");
  add("attention_causal_more_keys", {"f16"}, "cudnn", {1, 2, 20, 128},
      {1, 1, 50, 128}, 128, ", causal=true");
  add("attention_causal_more_queries", {"f16"}, "cudnn", {1, 2, 50, 16},
      {1, 2, 20, 16}, 16, ", causal=true");
  add("attention_decode", {"bf16"}, "cudnn", {2, 4, 1, 64}, {2, 1, 300, 64}, 64,
      "");
  add("attention_wide_keys", {"bf16"}, "cudnn", {1, 2, 40, 192},
      {1, 2, 40, 192}, 128, "");
  add("attention_wide_values", {"f16"}, "", {1, 1, 33, 32}, {1, 1, 33, 32}, 136,
      "");
  add("attention_scalar_scale", {"f16"}, "cudnn", {1, 2, 16, 64},
      {1, 2, 16, 64}, 64, ", scale=s");
  add("attention_negative_scale", {"f16"}, "", {1, 2, 16, 64}, {1, 2, 16, 64},
      64, ", scale=-0.1, causal=true");
  add("attention_odd_head", {"f64", "f16"}, "", {2, 3, 5, 20}, {2, 3, 7, 20}, 3,
      "");
  c.Add("attention_packed", {"bf16"}, "cudnn",
        "input qkv: $T[2,48,6,64]; h = transpose(qkv, order=[0,2,1,3]); "
        "q = slice(h, end=[2,2,48,64]); k = slice(h, start=[0,2,0,0], "
        "end=[2,4,48,64]); "
        "o = attention(q, k, slice(h, start=[0,4,0,0]), causal=true); "
        "output y = reshape(transpose(o, order=[0,2,1,3]), dims=[2,48,128])");
  c.Add(
      "attention_lse_alone", {"f32"}, "",
      "input q: $T[1,2,9,8]; o, lse = attention(q, q, q); output y = neg(lse)");
}

void AddEmpty(Cases& c) {
  c.Add("empty_sum", {"f32"}, "fusion",
        "input a: $T[3,0]; input b: $T[0,4]; output y = matmul(a, b)");
  c.Add("empty_max", {"f32"}, "fusion",
        "input x: $T[3,0]; output y = reduce_max(x, axes=[1])");
  c.Add("empty_batch", {"f16"}, "",
        "input q: $T[0,2,16,64]; o, lse = attention(q, q, q); output o; output "
        "lse");
  c.Add("empty_keys", {"f16"}, "",
        "input q: $T[1,2,3,8]; input k: $T[1,2,0,8]; o, lse = attention(q, k, "
        "k); "
        "output o; output lse");
  c.Add("empty_parts", {"f32"}, "",
        "input a: $T[0,2]; input b: $T[3,2]; input i: i32[2]; "
        "output y = concatenate(a, b, pad(a, after=[1,0], value=5), gather(a, "
        "i), axis=0)");
}

}  // namespace

bool Case::Requires(std::string_view engine) const {
  return absl::StrContains(required, engine);
}

std::vector<Tensor> Case::Inputs(const Graph& graph) const {
  std::vector<Tensor> inputs = RandomInputs(graph).MakeAll();
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Port& port = graph.inputs()[i];
    if (data.contains(port.name))
      inputs[i] = Tensor(port.type, data.at(port.name));
  }
  return inputs;
}

const std::vector<Case>& AllCases() {
  static const Cases* const all = [] {
    auto* cases = new Cases;
    for (const auto add : {AddPointwise, AddShapes, AddReductions, AddNorms,
                           AddMatmuls, AddWindows, AddAttention, AddEmpty}) {
      add(*cases);
    }
    return cases;
  }();
  return all->cases;
}

absl::Status CheckRunsWhole(const Executable& executable,
                            std::string_view engine) {
  int pieces = 0;
  for (const PieceReport& piece : executable.pieces()) {
    const bool repacks = piece.ops.back() == "identity" ||
                         (piece.ops.back() == "pad" && engine != "fusion");
    if (piece.at_bind || repacks) continue;
    if (piece.plan.engine != engine || ++pieces > 1) {
      return absl::UnknownError(absl::StrCat(
          engine, " does not run it whole:\n", executable.Explain()));
    }
  }
  return absl::OkStatus();
}

}  // namespace sednn
