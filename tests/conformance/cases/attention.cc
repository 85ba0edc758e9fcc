#include "tests/conformance/cases/cases.h"

namespace sednn {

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
  c.AddSample("attention", "input k: $T[$N,1,3,$W]; attention(x, k, k)");
}

}  // namespace sednn
