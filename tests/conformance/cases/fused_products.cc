// For the product kernels of the engines "hopper" and "direct".
#include <cmath>

#include "absl/strings/str_replace.h"
#include "tests/conformance/cases/cases.h"

namespace sednn {
namespace {

// Stored as a linear layer's: [columns, depth], here seen as [depth, columns].
std::string Weights(std::string_view name, std::string_view type, int depth,
                    int columns) {
  return absl::StrCat("input ", name, ": ", type, "[", depth, ",", columns,
                      "] strides[1,", depth, "]; ");
}

// Both kernels take these, each at its own count of rows.
void AddEpilogues(Cases& c, std::string_view prefix, std::string_view engine,
                  int rows) {
  const std::string in = absl::StrCat(
      "input x: $T[2,", rows, ",200]; input z: $T[2,", rows, ",136]; ",
      Weights("w", "$T", 200, 136), "input bias: $T[136]; ");
  const auto add = [&](std::string_view name, std::string_view type,
                       std::string_view text) {
    c.Add(absl::StrCat(prefix, name), {type}, engine, absl::StrCat(in, text));
  };
  add("residual", "f16", "output y = add(z, add(matmul(x, w), bias))");
  add("two_outputs", "bf16",
      "output p = add(matmul(x, w), bias); output y = gelu(p)");
  add("gradient", "bf16", "output y = gelu_backward(matmul(x, w), z)");
  add("to_fp8", "bf16",
      "scalar s: f32; output y = convert(mul(matmul(x, w, type=f32), s), "
      "to=f8e4m3)");
  add("gate", "bf16",
      Weights("up", "$T", 200, 136) +
          "output g = matmul(x, w); s = swish(g); output u = matmul(x, up); "
          "output y = mul(s, u)");
  c.Add(absl::StrCat(prefix, "halved_gate"), {"bf16"}, engine,
        absl::StrCat("input x: $T[2,", rows, ",200]; input b: $T[160]; ",
                     Weights("w", "$T", 200, 160),
                     "p = add(matmul(x, w), b); output y = mul(swish(slice(p, "
                     "end=[2,",
                     rows, ",80])), slice(p, start=[0,0,80]))"));
  add("heads", "f16",
      absl::StrCat(Weights("wk", "$T", 200, 48), Weights("wv", "$T", 200, 264),
                   "output q = add(matmul(x, w), bias); k = reshape(matmul(x, "
                   "wk), dims=[2,",
                   rows,
                   ",3,16]); output heads = transpose(k, order=[0,2,1,3]); "
                   "output v = matmul(x, wv)"));
  add("odd_columns", "bf16",
      Weights("odd", "$T", 200, 77) + "output y = relu(matmul(x, odd))");
}

void AddHopper(Cases& c) {
  AddEpilogues(c, "hopper_product_", "hopper", 75);
  for (const std::string_view a : {"[264,1]", "[1,168]"}) {
    for (const std::string_view b : {"[200,1]", "[1,264]"}) {
      c.Add(absl::StrCat("hopper_product_layouts_", a[1] == '1', b[1] == '1'),
            {"bf16"}, "hopper",
            absl::StrCat("input a: $T[168,264] strides", a,
                         "; input b: $T[264,200] strides", b,
                         "; output y = matmul(a, b)"));
    }
  }
  c.Add("hopper_product_batches", {"f16"}, "hopper",
        "input a: $T[2,3,70,40]; input b: $T[2,3,40,24]; input z: $T[3,1,24]; "
        "output y = mul(matmul(a, b), z)");
  c.Add("hopper_product_column_major", {"bf16"}, "hopper",
        "input a: $T[136,40]; input b: $T[3,40,72]; output y = matmul(a, b) "
        "strides[9792,1,136]");
  for (const auto& [name, columns, layout] :
       {std::tuple("odd_rows", 389, ""),
        {"even_rows", 258, ""},
        {"odd_rows_with_padding", 271, " strides[20400,272,1]"}}) {
    c.Add(
        absl::StrCat("hopper_product_", name), {"bf16"}, "hopper",
        absl::StrCat("input x: $T[2,75,72]; ", Weights("w", "$T", 72, columns),
                     "input b: $T[", columns, "]; input z: f32[2,75,", columns,
                     "]; output y = add(matmul(x, w), b)", layout,
                     "; output wide = mul(convert(y, to=f32), z)"));
  }
  c.Add("hopper_product_long", {"bf16"}, "hopper",
        "input a: $T[72,4100] strides[1,72]; input b: $T[4100,40]; "
        "output y = convert(matmul(a, b), to=f32)");
  c.Add("hopper_product_padded_operands", {"bf16"}, "hopper",
        "input a: $T[600,515]; input b: $T[515,443]; output y = matmul(a, b)");
  c.Add("hopper_product_computed_odd_rows", {"bf16"}, "",
        "input x: $T[2,300,515]; input w: $T[515,72]; dy = tanh(x); "
        "output db = reduce_sum(dy, axes=[0,1]); output dx = matmul(dy, w); "
        "output flat = neg(reshape(dy, dims=[-1]))");
  c.Add(
      "hopper_product_dropout", {"bf16"}, "",
      "input a: $T[130,64]; input b: $T[64,72]; input state: i64[2]; "
      "keep, next = random_bernoulli(state, dims=[130,72], probability=0.75); "
      "output y = select(keep, matmul(a, b), 0)");

  const std::string gradient =
      "input a: $T[2,150,64]; input b: $T[2,64,328]; input z: $T[2,150,328]; ";
  c.Add("hopper_product_column_sums", {"bf16"}, "hopper",
        gradient +
            "output y = gelu_backward(matmul(a, b), z); wide = convert(y, "
            "to=f32); "
            "output dbias = convert(reduce_sum(wide, axes=[0,1]), to=$T); "
            "output mean = reduce_mean(wide, axes=[0,1,2])");
  c.Add("hopper_product_row_sums", {"bf16"}, "hopper",
        gradient +
            "output y = add(matmul(a, b), z); wide = convert(y, to=f32); "
            "output power = reduce_mean(mul(wide, wide), axes=[2]); "
            "output most = reduce_max(wide, axes=[2]); "
            "output down = reduce_sum(wide, axes=[0,1])");
  c.Add("hopper_product_odd_row_sums", {"f16"}, "hopper",
        "input a: $T[77,64]; " + Weights("b", "$T", 64, 77) +
            "output y = reduce_sum(relu(matmul(a, b, type=f32)), axes=[1])");
  c.Add("hopper_product_amax", {"f16"}, "hopper",
        gradient +
            "p = matmul(a, b, type=f32); output y = convert(p, to=f8e4m3); "
            "output amax = reduce_amax(p, axes=[0,1,2])");

  const std::string fp8 =
      "input a: $T[150,400]; " + Weights("b", "f8e4m3", 400, 200);
  c.Add("hopper_product_row_scales", {"f8e4m3", "f8e5m2"}, "hopper",
        fp8 +
            "input r: f32[150,1]; input s: f32[1,200]; "
            "output y = convert(mul(mul(matmul(a, b), r), s), to=bf16)");
  c.Add("hopper_product_block_scales", {"f8e4m3"}, "hopper",
        "input a: $T[2,75,400]; input b: $T[200,400]; input r: f32[2,75,4]; "
        "input s: f32[2,4]; "
        "wide = block_dequantize(b, s, block=[128,128], type=bf16); "
        "output y = matmul(block_dequantize(a, r, block=[128], type=bf16), "
        "transpose(wide, order=[1,0]))");

  const std::string experts =
      "input x: $T[300,80]; input dy: $T[300,72]; input w: $T[5,80,72]; ";
  const std::string grouped = "output y = grouped_matmul(x, w, o)";
  c.Add(
      "hopper_experts_unequal", {"bf16", "f8e4m3"}, "hopper",
      "input o: i32[5]; input x: $T[300,80]; input w: $T[5,80,72]; " + grouped,
      {{"o", {0, 1, 1, 290, 300}}});
  c.Add("hopper_experts_wild_offsets", {"f16"}, "hopper",
        experts + "input o: i64[7]; " + grouped,
        {{"o", {7, 280, -3, 1e12, 66, 500, 200}}});
  c.Add("hopper_experts_before_all", {"f16"}, "hopper",
        experts + "input o: i32[5]; " + grouped,
        {{"o", {140, 150, 160, 170, 180}},
         {"x", {1, NAN, 2, 3, 4, 5, 6, 7, 8, 9, 10}}});
  c.Add("hopper_experts_many", {"bf16"}, "hopper",
        experts + "input o: i32[70]; " + grouped);
  c.Add("hopper_experts_gate", {"bf16"}, "hopper",
        experts +
            "input o: i32[5]; input up: $T[5,80,72]; "
            "output y = mul(swish(grouped_matmul(x, w, o)), grouped_matmul(x, "
            "up, o))");
  std::vector<double> one_nan(size_t{300} * 80, 0.25);
  one_nan[size_t{170} * 80 + 3] = NAN;
  const std::string wgrad =
      experts + "input o: i32[5]; output dw = grouped_matmul_wgrad(x, dy, o)";
  c.Add("hopper_experts_wgrad", {"bf16"}, "hopper", wgrad,
        {{"o", {3, 3, 170, 180, 299}}, {"x", one_nan}});
  c.Add("hopper_experts_wgrad_with_end", {"bf16"}, "hopper",
        experts +
            "input o: i32[4]; "
            "output dw = grouped_matmul_wgrad(x, dy, o, has_end=true)",
        {{"o", {0, 70, 70, 169}}, {"x", one_nan}});
  c.Add("hopper_experts_wgrad_transposed", {"f16"}, "hopper",
        wgrad + " strides[5760,1,80]");
}

// The heads of `x`, as [2, heads, 75, size], with `rotated` of each rotated.
std::string Rotary(std::string_view name, std::string_view x, int size,
                   int rotated) {
  return absl::StrReplaceAll(
      absl::StrCat(
          "@h = transpose(reshape(", x,
          ", dims=[2,75,-1,#D]), order=[0,2,1,3]); "
          "@r = slice(@h, end=[2,#H,75,#R]); "
          "@t = concatenate(neg(slice(@r, start=[0,0,0,#M])), slice(@r, "
          "end=[2,#H,75,#M]), axis=3); "
          "@e = add(mul(@r, cos), mul(@t, sin)); output @ = ",
          rotated == size
              ? "identity(@e)"
              : "concatenate(@e, slice(@h, start=[0,0,0,#R]), axis=3)",
          " strides[#S,#D,#W,1]; "),
      {{"@", name},
       {"#D", absl::StrCat(size)},
       {"#R", absl::StrCat(rotated)},
       {"#M", absl::StrCat(rotated / 2)},
       {"#H", "3"},
       {"#W", absl::StrCat(3 * size)},
       {"#S", absl::StrCat(75 * 3 * size)}});
}

void AddRotations(Cases& c) {
  for (const auto& [size, rotated, engine] : {std::tuple(128, 128, "hopper"),
                                              {96, 96, "hopper"},
                                              {64, 16, "hopper"},
                                              {32, 12, "hopper"},
                                              {80, 80, ""}}) {
    c.Add(absl::StrCat("hopper_product_rotary_", size), {"bf16"}, engine,
          absl::StrCat("input x: $T[2,75,72]; input b: $T[", 3 * size, "]; ",
                       Inputs("cos sin", absl::StrCat("$T[75,", rotated, "]")),
                       Weights("wq", "$T", 72, 3 * size),
                       Weights("wk", "$T", 72, 3 * size),
                       Weights("wv", "$T", 72, 40),
                       "a = add(matmul(x, wq), b); c = matmul(x, wk); "
                       "output v = matmul(x, wv); ",
                       Rotary("q", "a", size, rotated),
                       Rotary("k", "c", size, rotated)));
  }
  // These lines run down the product's columns.
  c.Add("hopper_product_rotated_transpose", {"bf16"}, "",
        "input a: $T[128,40]; input b: $T[40,128]; "
        "t = transpose(matmul(a, b), order=[1,0]); "
        "output y = concatenate(slice(t, start=[0,64]), slice(t, "
        "end=[128,64]), axis=1)");
}

void AddRouting(Cases& c) {
  const std::string in =
      "input x: $T[90,80]; input w: $T[5,80,72]; input o: i32[5]; "
      "input i: i64[300]; ";
  const Case::Data wild = {{"o", {3, 3, 170, 180, 299}},
                           {"i", {7, 89, -1, 0, 90, 33, 1e12, 7, 41, 2, 88}}};
  c.Add("hopper_experts_gathered", {"bf16", "f8e4m3"}, "hopper",
        in + "output y = grouped_matmul(gather(x, i), w, o)", wild);
  c.Add(
      "hopper_experts_gathered_gate", {"f16"}, "",
      "input x: $T[90,200]; input w: $T[5,96,200]; input o: i32[5]; "
      "input i: i32[300]; input m: bool[300,1]; "
      "p = grouped_matmul(select(m, 0, gather(x, i)), transpose(w, "
      "order=[0,2,1]), o, type=$T); q = select(m, 0, p); "
      "output y = mul(swish(slice(q, end=[300,48])), slice(q, start=[0,48]))");
  c.Add("hopper_experts_scattered", {"bf16"}, "hopper",
        in + "input z: $T[90,72]; input s: $T[300,1]; "
             "p = grouped_matmul(gather(x, i), w, o, type=$T); "
             "output y = scatter_add(z, i, mul(p, s))",
        wild);
  c.Add("hopper_experts_scattered_odd", {"f16"}, "hopper",
        "input x: $T[300,80]; input w: $T[5,37,80]; input o: i32[5]; "
        "input i: i32[300]; input z: f32[90,37]; "
        "output y = scatter_add(z, i, grouped_matmul(x, transpose(w, "
        "order=[0,2,1]), o, type=f32))");
}

void AddSkinny(Cases& c) {
  AddEpilogues(c, "skinny_", "direct", 5);
  for (const std::string_view type :
       {"i8", "u8", "i4", "f8e4m3", "f8e5m2", "f4e2m1"}) {
    c.Add(absl::StrCat("skinny_weights_", type), {"bf16", "f16"}, "direct",
          absl::StrCat("input x: $T[3,352]; input w: ", type,
                       "[40,352]; input s: $T[40]; ",
                       "output y = mul(matmul(x, transpose(convert(w, to=$T), "
                       "order=[1,0])), s)"));
  }
  for (const std::string_view scale : {"$T", "f32"}) {
    c.Add(scale == "f32" ? "skinny_wide_block_scales" : "skinny_block_scales",
          {"bf16"}, "direct",
          absl::StrCat("input x: $T[1,1056]; input w: i4[24,1056]; input s: ",
                       scale, "[24,17]; ",
                       "wide = block_dequantize(w, s, block=[64], type=$T); "
                       "output y = matmul(x, transpose(wide, order=[1,0]))"));
  }
  c.Add("skinny_zero_points", {"f16"}, "direct",
        "input x: $T[50,256]; input w: u8[33,256]; " +
            Inputs("s z", "$T[33,4,1]") +
            "blocks = mul(sub(reshape(convert(w, to=$T), dims=[33,4,64]), z), "
            "s); "
            "output y = matmul(x, transpose(reshape(blocks, dims=[33,256]), "
            "order=[1,0]))");
  c.Add("skinny_bound_weights", {"bf16"}, "direct",
        "input x: $T[1,64]; weight w: i8[24,64]; weight s: $T[24,1]; "
        "output y = matmul(x, transpose(mul(convert(w, to=$T), s), "
        "order=[1,0]))");
  const std::string normed =
      "input x: $T[2,2,1032]; " + Inputs("scale bias", "$T[1032]") +
      Weights("w", "$T", 1032, 24) + Weights("up", "$T", 1032, 24);
  c.Add("skinny_rms_norm_gate", {"bf16"}, "direct",
        normed +
            "h = reshape(rms_norm(x, scale), dims=[4,1032]); "
            "output y = mul(swish(matmul(h, w)), matmul(h, up))");
  c.Add("skinny_layer_norm", {"f16"}, "direct",
        normed + "output y = matmul(layer_norm(x, scale, bias), w)");
}

}  // namespace

void AddFusedProducts(Cases& c) {
  AddHopper(c);
  AddRotations(c);
  AddRouting(c);
  AddSkinny(c);
}

}  // namespace sednn
