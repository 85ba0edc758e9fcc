// For the convolution kernels of the engine "direct".
#include "tests/conformance/cases/cases.h"

namespace sednn {
namespace {

struct Layer {
  std::string_view name;
  std::string_view type;
  ConvTensors<Dims> dims;
  std::string_view options;

  std::string Inputs() const {
    return Image("x", dims.x) + Image("w", dims.w) + Image("dy z", dims.y);
  }
  std::string Y(std::string_view x = "x") const {
    return absl::StrCat("conv(", x, ", w, ", options, ")");
  }
  std::string Dx(std::string_view dy = "dy") const {
    return absl::StrCat("output dx = conv_dgrad(", dy,
                        ", w, input=", ToString(dims.x), ", ", options, ")",
                        ChannelsLast(dims.x), "; ");
  }
  std::string Dw(std::string_view dy = "dy") const {
    return absl::StrCat("output dw = conv_wgrad(x, ", dy,
                        ", filter=", ToString(dims.w), ", ", options, ")",
                        ChannelsLast(dims.w), "; ");
  }
};

// All pieces run on the engine, be they one or many.
void AddLayer(Cases& c, const Layer& l) {
  c.Add(l.name, {l.type}, "direct:many",
        absl::StrCat(l.Inputs(), "output y = ", l.Y(), ChannelsLast(l.dims.y),
                     "; ", l.Dx(), l.Dw()));
}

void AddFusions(Cases& c, const Layer& l, bool gives_both) {
  const int64_t channels = l.dims.x[1];
  c.Add(absl::StrCat(l.name, "_fused"), {l.type}, "direct",
        absl::StrCat(l.Inputs(),
                     Inputs("s b", absl::StrCat("$T[", channels, ",1,1]")),
                     "output p = add(", l.Y("relu(add(mul(x, s), b))"), ", z)",
                     ChannelsLast(l.dims.y), "; output y = swish(p)",
                     ChannelsLast(l.dims.y)));
  c.Add(absl::StrCat(l.name, "_fused_backward"), {l.type}, "direct",
        absl::StrCat(l.Inputs(), "dz = swish_backward(dy, z); ", l.Dw("dz"),
                     gives_both ? l.Dx("dz") : ""));
  if (l.dims.w[1] > 1) return;
  c.Add(absl::StrCat(l.name, "_statistics"), {l.type}, "direct",
        absl::StrCat(l.Inputs(), "output y = ", l.Y(), ChannelsLast(l.dims.y),
                     "; sum, squares = genstats(y); ", Outputs("sum squares")));
  c.Add(absl::StrCat(l.name, "_bias_gradient"), {l.type}, "direct",
        absl::StrCat(
            l.Inputs(), l.Dx(), l.Dw(),
            "output db = reduce_sum(convert(dx, to=f32), axes=[0,2,3])"));
}

}  // namespace

void AddTiledConvolutions(Cases& c) {
  const Layer depthwise[] = {{"depthwise",
                              "bf16",
                              {{2, 72, 11, 13}, {72, 1, 3, 3}, {2, 72, 11, 13}},
                              "groups=72, padding=1"},
                             {"depthwise_strided",
                              "f16",
                              {{2, 16, 15, 14}, {16, 1, 5, 5}, {2, 16, 8, 7}},
                              "groups=16, padding=2, stride=2"},
                             {"depthwise_7",
                              "bf16",
                              {{1, 8, 9, 10}, {8, 1, 7, 7}, {1, 8, 9, 10}},
                              "groups=8, padding=3"},
                             {"depthwise_uneven",
                              "f32",
                              {{2, 6, 11, 8}, {6, 1, 3, 2}, {2, 6, 4, 7}},
                              "groups=6, stride=[3,1], padding=[0,2], "
                              "padding_after=[1,0], dilation=[1,3], flip=true"},
                             {"depthwise_odd_channels",
                              "f16",
                              {{1, 5, 9, 9}, {5, 1, 1, 2}, {1, 5, 5, 6}},
                              "groups=5, stride=2, padding=[0,2]"},
                             {"depthwise_1d",
                              "bf16",
                              {{2, 40, 700}, {40, 1, 4}, {2, 40, 700}},
                              "groups=40, padding=3, padding_after=0"}};
  const Layer grouped[] = {{"small_groups",
                            "bf16",
                            {{2, 72, 9, 11}, {72, 24, 3, 3}, {2, 72, 9, 11}},
                            "groups=3, padding=1"},
                           {"small_groups_strided",
                            "f16",
                            {{2, 40, 13, 10}, {40, 8, 3, 3}, {2, 40, 7, 5}},
                            "groups=5, padding=1, stride=2"},
                           {"small_groups_48",
                            "bf16",
                            {{1, 96, 7, 6}, {96, 48, 3, 3}, {1, 96, 7, 6}},
                            "groups=2, padding=1"},
                           {"small_groups_uneven",
                            "f16",
                            {{2, 16, 11, 8}, {32, 8, 3, 2}, {2, 32, 4, 7}},
                            "groups=2, stride=[3,1], padding=[0,2], "
                            "padding_after=[1,0], dilation=[1,3], flip=true"},
                           {"small_groups_1d",
                            "bf16",
                            {{2, 32, 600}, {16, 16, 5}, {2, 16, 596}},
                            "groups=2"}};
  for (const Layer& layer : depthwise) AddLayer(c, layer);
  for (const Layer& layer : grouped) AddLayer(c, layer);
  AddFusions(c, depthwise[0], true);
  AddFusions(c, grouped[0], false);
}

}  // namespace sednn
