#include "tests/conformance/cases/cases.h"

namespace sednn {

void AddQuantization(Cases& c) {
  const std::pair<std::string, std::string> formats[] = {
      {"mxfp8", "block=32"},
      {"nvfp4", "block=16, type=f4e2m1, scale_type=f8e4m3"},
      {"ragged_columns", "block=4, axis=0, type=i8, scale_type=f16"},
      {"float_scales", "block=128, type=f8e5m2, scale_type=f32"}};
  for (const auto& [name, format] : formats) {
    const std::string text =
        absl::StrCat("input x: $T[10,128]; y, s = block_quantize(x, ", format,
                     "); ", Outputs("y s"));
    c.Add("block_quantize_" + name, {"f32", "bf16"}, "fusion:many", text);
    c.Add("block_quantize_zeros_" + name, {"f16"}, "fusion:many", text,
          {{"x", {0}}});
  }
  c.Add("block_dequantize", {"f4e2m1", "i8"}, "fusion",
        "input x: $T[2,10,21]; input s: f8e4m3[2,3,3]; output y = "
        "block_dequantize(x, s, block=[4,8], type=f16)");
  c.Add("block_dequantize_tiled", {"f8e4m3"}, "fusion",
        "input x: $T[160,130]; input s: f8e8m0[2,2,32,4,4]; output y = "
        "block_dequantize(x, s, block=[32,1], tiled=true)");

  // b lies along its depth.
  const auto product = [](std::string_view scales, int64_t block,
                          std::string_view type) {
    return absl::StrCat(
        "input a: $T[2,128,256]; input b: $T[2,256,128] strides[32768,1,256]; "
        "input sa: ",
        scales, ToString(Dims{2, 128, 256 / block}), "; input sb: ", scales,
        ToString(Dims{2, 256 / block, 128}), " strides",
        ToString(Dims{32768 / block, 1, 256 / block}),
        "; output y = matmul(block_dequantize(a, sa, block=[1,", block,
        "], type=", type, "), block_dequantize(b, sb, block=[", block,
        ",1], type=", type, "))");
  };
  c.Add("mxfp8_matmul", {"f8e4m3"}, "cudnn:sm100",
        product("f8e8m0", 32, "bf16"));
  c.Add("nvfp4_matmul", {"f4e2m1"}, "cudnn:sm100",
        product("f8e4m3", 16, "bf16"));
  c.Add("float_scales_matmul", {"f8e4m3"}, "cudnn",
        "input a: $T[2,128,256]; input sa: f32[2,128,2]; input b: "
        "$T[2,256,256] strides[65536,1,256]; "
        "input sb: f32[2,2,2] strides[4,1,2]; output y = "
        "matmul(block_dequantize(a, sa, block=128, type=bf16), "
        "block_dequantize(b, sb, block=[128,128], type=bf16))");
  c.Add("int4_weight_matmul", {"f16"}, "cudnn",
        "input a: $T[64,256]; input b: i4[256,128] strides[1,256]; input s: "
        "$T[2,128] strides[1,2]; "
        "output y = matmul(a, block_dequantize(b, s, block=[128,1], type=$T))");

  c.AddSample("block_quantize", "block_quantize(x, block=4)");
  c.AddSample(
      "block_dequantize",
      "input s: f8e8m0[$N,$C,1,1]; block_dequantize(x, s, block=[$H,$W])");
}

}  // namespace sednn
