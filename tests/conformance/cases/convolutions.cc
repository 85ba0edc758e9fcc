#include "tests/conformance/cases/cases.h"

namespace sednn {

namespace {

// All three passes of one convolution.
void AddPasses(Cases& c, const std::string& name,
               const std::vector<std::string_view>& types,
               std::string_view required, const ConvTensors<Dims>& dims,
               const std::string& options) {
  const auto& [x, w, y] = dims;
  const std::string in =
      absl::StrCat("input x: $T", ToString(x), "; input w: $T", ToString(w),
                   "; input dy: $T", ToString(y), "; ");
  const std::string dx = absl::StrCat(
      "output dx = conv_dgrad(dy, w, input=", ToString(x), ", ", options, ")");
  const std::string dw = absl::StrCat(
      "output dw = conv_wgrad(x, dy, filter=", ToString(w), ", ", options, ")");
  c.Add("conv_dgrad" + name, types, required, in + dx);
  c.Add("conv_wgrad" + name, types, required, in + dw);
  if (Product(x) + Product(w) > 1000) return;
  c.AddGradient("conv" + name, absl::StrCat(in, "output y = conv(x, w, ",
                                            options, "); ", dx, "; ", dw));
}

void AddGradients(Cases& c) {
  AddPasses(c, "", {"f64", "f32", "f16", "bf16"}, "cudnn",
            {{2, 16, 9, 9}, {32, 16, 3, 3}, {2, 32, 9, 9}}, "padding=1");
  AddPasses(c, "_strided", {"bf16"}, "cudnn",
            {{2, 8, 6, 7}, {8, 8, 1, 1}, {2, 8, 3, 4}}, "stride=2");
  AddPasses(c, "_1x1", {"bf16", "f32"}, "cudnn cublas",
            {{2, 16, 6, 8}, {32, 16, 1, 1}, {2, 32, 6, 8}}, "stride=1");
  AddPasses(c, "_stem", {"f16"}, "cudnn",
            {{2, 3, 8, 8}, {4, 3, 7, 7}, {2, 4, 4, 4}}, "stride=2, padding=3");
  AddPasses(c, "_uneven", {"f32"}, "",
            {{1, 4, 11, 8}, {4, 4, 3, 2}, {1, 4, 4, 7}},
            "stride=[3,1], padding=[0,2], padding_after=[1,0], dilation=[1,3]");
  AddPasses(c, "_padded_after", {"bf16"}, "cudnn",
            {{2, 16, 8, 8}, {16, 16, 3, 3}, {2, 16, 4, 4}},
            "stride=2, padding=0, padding_after=1");
  AddPasses(c, "_flipped", {"f32"}, "cudnn",
            {{2, 4, 6, 6}, {4, 4, 3, 2}, {2, 4, 3, 3}},
            "stride=2, padding=[1,0], flip=true");
  AddPasses(c, "_grouped", {"f16"}, "cudnn",
            {{1, 16, 4, 4}, {16, 8, 2, 2}, {1, 16, 3, 3}}, "groups=2");
  AddPasses(c, "_depthwise", {"f32"}, "cudnn",
            {{2, 8, 6, 6}, {8, 1, 3, 3}, {2, 8, 6, 6}}, "groups=8, padding=1");
  AddPasses(c, "_1d", {"f32"}, "cudnn", {{2, 4, 30}, {8, 4, 3}, {2, 8, 26}},
            "dilation=2");
  AddPasses(c, "_3d", {"f16"}, "cudnn",
            {{1, 8, 3, 4, 4}, {8, 8, 2, 2, 2}, {1, 8, 2, 3, 3}}, "stride=1");
  AddPasses(c, "_small_type", {"i8", "f8e4m3"}, "",
            {{2, 16, 9, 9}, {16, 16, 3, 3}, {2, 16, 7, 7}}, "stride=1");
}

void AddFusions(Cases& c) {
  const Dims dims = {2, 64, 12, 12};
  const std::string out = ChannelsLast(dims) + "; ";
  const std::string in =
      Image("x", dims) + Image("dy", dims) + Image("w", {64, 64, 3, 3});
  const std::string conv = in + "c = conv(x, w, padding=1); ";
  c.Add("conv", {"i8"}, "cudnn", conv + "output c" + out);
  c.Add("conv_to_f32", {"i8"}, "cudnn",
        conv + "output y = convert(c, to=f32)" + out);
  c.Add("conv_saturated", {"i8"}, "cudnn",
        conv + "output y = convert(c, to=i8)" + out);
  c.Add("conv_scale_bias_relu", {"i8"}, "cudnn",
        conv + Inputs("s b", "f32[64,1,1]") +
            "output y = convert(relu(add(mul(convert(c, to=f32), s), b)), "
            "to=i8)" +
            out,
        {{"s", {0.05, -0.11, 0.02}}});
  c.Add("conv_scale_bias_relu", {"bf16"}, "cudnn",
        conv + Inputs("s b", "$T[64,1,1]") +
            "output y = relu(add(mul(c, s), b))" + out);
  c.Add("conv_by_numbers", {"f16"}, "cudnn",
        conv + "output y = mul(mul(c, 2), 0.3)" + out);
  const std::string scaled =
      conv + Inputs("dx dw s", "f32[]") + "v = mul(mul(c, dx), dw); ";
  c.Add("conv_descaled", {"f8e4m3"}, "cudnn",
        scaled + "output y = convert(v, to=f16)" + out);
  c.Add("conv_amax", {"f8e4m3", "f8e5m2"}, "cudnn:lax",
        scaled +
            "output amax = reduce_amax(v, axes=[0,1,2,3]); output y = "
            "convert(mul(v, s), to=$T)" +
            out);

  const std::string statistics = "sum, squares = genstats(c); " +
                                 Outputs("sum squares") + "output c" + out;
  const std::string normed =
      in + Inputs("s b", "$T[64,1,1]") + "h = relu(add(mul(x, s), b)); ";
  const std::string dgrad =
      in + "d = conv_dgrad(dy, w, input=[2,64,12,12], padding=1); ";
  c.Add("conv_genstats", {"f16"}, "cudnn", conv + statistics);
  c.Add("scale_bias_relu_conv_genstats", {"f16"}, "cudnn",
        normed + "c = conv(h, w, padding=1); " + statistics);
  c.Add("scale_bias_relu_wgrad", {"f16"}, "cudnn",
        normed +
            "output dw = conv_wgrad(h, dy, filter=[64,64,3,3], padding=1)" +
            ChannelsLast({64, 64, 3, 3}));
  c.Add("dgrad_relu", {"f16", "bf16"}, "cudnn:lax",
        dgrad + "output dx = relu_backward(d, x)" + out);
  c.Add("dgrad_relu_dbn_weight", {"f16"}, "cudnn:lax",
        dgrad + Inputs("s b m r", "f32[64]") +
            "dx = relu_backward(d, batch_norm_apply(x, s, b, m, r)); g, h, i, "
            "j, k = dbn_weight(dx, x, s, m, r); " +
            Outputs("g h i j k") + "output dx" + out);
}

}  // namespace

void AddConvolutions(Cases& c) {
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
  c.Add("conv_1x1_bias_add_relu", {"bf16", "f32"}, "cudnn cublas:lax",
        Image("x", {2, 64, 9, 9}) + Image("z", y) +
            "input w: $T[32,64,1,1]; input b: $T[32,1,1]; "
            "output y = relu(add(add(conv(x, w), b), z))" +
            out);
  c.Add(
      "conv_dgrad_1x1_add", {"bf16"}, "cublas",
      Image("dy", {2, 64, 9, 9}) + Image("z", y) +
          "input w: $T[64,32,1,1]; output y = add(z, conv_dgrad(dy, w, input=" +
          ToString(y) + "))" + out);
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
  c.Add("conv_3d", {"bf16"}, "cudnn:9.19",
        "input x: $T[1,8,8,16,16]; input w: $T[8,8,3,3,3]; output y = conv(x, "
        "w)");
  c.Add("conv_relu_of_nan", {"bf16"}, "cudnn",
        Image("x", {2, 16, 6, 6}) + Image("w", {16, 16, 3, 3}) +
            "input b: $T[16,1,1]; output y = relu(add(conv(x, w, padding=1), "
            "b))" +
            ChannelsLast({2, 16, 6, 6}),
        {{"b", {0.5, NAN, -1}}});
  c.Add("conv_odd_unit_strides", {"f32"}, "cudnn",
        "input x: $T[1,4,1,8] strides[999,1,7,4]; input w: $T[8,4,1,3]; output "
        "y = conv(x, w)");

  c.Add("conv_flipped", {"f32", "bf16"}, "cudnn",
        "input x: $T[2,8,7,7]; input w: $T[8,8,3,2]; output y = conv(x, w, "
        "flip=true, dilation=[2,1])");
  c.Add("conv_wider_result", {"bf16"}, "",
        "input x: $T[2,8,7,7]; input w: $T[8,8,3,3]; output y = conv(x, w, "
        "type=f32)");
  AddGradients(c);
  AddFusions(c);
  c.AddSample("conv",
              "input w: $T[8,$C,2,3]; conv(x, w, padding=1, stride=[1,2], "
              "dilation=[2,1])");
  c.AddSample(
      "conv_depthwise",
      "input w: $T[$C,1,3,3]; conv(x, w, padding=1, groups=$C, flip=true)");
  c.AddSample(
      "conv_dgrad",
      "input w: $T[$C,3,3,3]; conv_dgrad(x, w, input=[$N,3,$H,$W], padding=1)");
  c.AddSample("conv_wgrad",
              "input dy: $T[$N,4,$H,$W]; conv_wgrad(x, dy, filter=[4,$C,1,3], "
              "padding=[0,1])");
}

}  // namespace sednn
