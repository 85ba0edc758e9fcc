#include <cmath>

#include "tests/conformance/cases/cases.h"

namespace sednn {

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
  c.Add("matmul_odd_narrowed", {"f16", "bf16", "i8"}, "",
        "input a: f32[3,3]; input b: f32[3,6]; output y = convert(matmul(a, "
        "b), to=$T)");
  c.Add("matmul_odd_converted", {"bf16", "f8e4m3"}, "",
        "input a: f16[3,3]; input b: f16[3,6]; output y = convert(matmul(a, "
        "b), to=$T)");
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
  c.Add("matmul_to_f32", {"bf16"}, "cudnn",
        ab + "output y = matmul(a, b, type=f32)");
  c.Add("matmul", {"i8", "f8e4m3"}, "cudnn", ab + "output p");
  c.Add("matmul_saturated", {"i8"}, "cudnn",
        ab + "output y = convert(p, to=i8)");
  c.Add("matmul_to_i4", {"f16"}, "", ab + "output y = convert(p, to=i4)");
  c.Add("matmul_two_fp8_types", {"f8e5m2"}, "cudnn",
        "input a: $T[2,32,64]; input b: f8e4m3[2,64,48]; output y = matmul(a, "
        "b, type=bf16)");
  const std::string scaled =
      ab + Inputs("da db s", "f32[]") + "v = mul(mul(p, da), db); ";
  c.Add("matmul_descaled", {"f8e4m3"}, "cudnn",
        scaled + "output y = convert(v, to=bf16)");
  c.Add("matmul_amax", {"f8e4m3"}, "cudnn:lax",
        scaled +
            "output y = convert(mul(v, s), to=$T); output amax = "
            "reduce_amax(v, axes=[0,1,2])");
  c.Add("matmul_by_host_scalars", {"f32"}, "cudnn",
        ab + "scalar s: f32; output y = mul(mul(p, s), 3)");
  c.Add("matmul_by_device_scalars", {"bf16"}, "cudnn",
        ab + "input s: $T[1]; output y = mul(s, mul(p, s))");
  c.Add("matmul_mixed_a", {"bf16"}, "cudnn",
        "input a: i8[2,40,64]; input b: $T[2,64,48]; output y = "
        "matmul(convert(a, to=$T), b)");
  c.Add("matmul_mixed_b", {"f16"}, "cudnn",
        "input a: $T[40,64]; input b: i8[64,48] strides[1,64]; output y = "
        "matmul(a, convert(b, to=$T))");
  c.Add("matmul_swiglu", {"bf16"}, "cudnn",
        ab + "input up: $T[64,48]; output y = mul(swish(p), matmul(a, up))");
  c.Add("matmul_long", {"f32"}, "cublas",
        "input a: $T[8,5000]; input b: $T[5000,8]; output y = matmul(a, b)");
  c.Add("matmul_sized", {"f32", "i8"}, "",
        "input a: $T[2,3,6,8]; input b: $T[3,8,5]; input m: i32[2,3]; input n: "
        "i64[3]; input k: i32[2,1]; "
        "output y = matmul(a, b, rows=m, columns=n, depth=k, padding=7)");
  c.Add("matmul_ignores_what_lies_beyond", {"f16"}, "",
        "input a: $T[2,3]; input b: $T[3,2]; input k: i32[]; output y = "
        "matmul(a, b, depth=k)",
        {{"a", {1, 2, NAN}}, {"b", {1, 2, 3, 4, NAN, NAN}}, {"k", {2}}});

  const std::string experts =
      "input x: $T[200,64]; input w: $T[4,64,32]; input o: i32[4]; input i: "
      "i32[200]; input s: i32[200]; ";
  c.Add("grouped_matmul", {"f16", "bf16"}, "cudnn:9.19",
        experts + "output y = grouped_matmul(x, w, o)");
  c.Add("grouped_matmul", {"f64", "i8"}, "",
        experts + "output y = grouped_matmul(x, w, o)");
  c.Add("grouped_matmul_empty_groups", {"bf16"}, "cudnn:9.19",
        experts + "output y = grouped_matmul(x, w, o)",
        {{"o", {0, 0, 70, 200}}});
  c.Add("grouped_matmul_gather", {"f16"}, "",
        experts + "output y = grouped_matmul(x, w, o, indices=i)");
  c.Add("grouped_matmul_scatter", {"f16"}, "",
        experts +
            "output y = grouped_matmul(x, w, o, indices=i, slots=s, top_k=2)");
  c.Add("grouped_matmul_wild_offsets", {"f32"}, "",
        "input x: $T[90,5]; input w: $T[2,5,3]; input o: i64[6]; output y = "
        "relu(grouped_matmul(x, w, o))",
        {{"o", {7, 80, 30, 1e12, 66, 500}}});
  c.Add("grouped_matmul_wgrad", {"bf16", "i8"}, "",
        experts +
            "input dy: $T[200,32]; output dw = grouped_matmul_wgrad(x, dy, o)",
        {{"o", {3, 3, 170, 180}}});
  c.AddGradient("grouped_matmul",
                "input x: f64[11,2]; input w: f64[4,2,3]; input o: i32[4]; "
                "input dy: f64[11,3]; output y = grouped_matmul(x, w, o); "
                "output dw = grouped_matmul_wgrad(x, dy, o)");
  c.AddSample("grouped_matmul_wgrad",
              "input t: $T[$H,$W]; input dy: $T[$H,2]; input o: i32[3]; "
              "grouped_matmul_wgrad(t, dy, o)");

  c.AddSample("matmul", "input w: $T[$W,5]; matmul(x, w)");
  c.AddSample("matmul_aligned", "input w: $T[$C,$W,16]; matmul(x, w)");
  c.AddSample("matmul_sized",
              "input w: $T[$W,3]; input m: i32[$N,$C]; matmul(x, w, rows=m)");
  c.AddSample("grouped_matmul",
              "input w: $T[3,$W,8]; input o: i32[3]; grouped_matmul(reshape(x, "
              "dims=[-1,$W]), w, o)");
}

}  // namespace sednn
