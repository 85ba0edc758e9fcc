#include <cmath>

#include "tests/conformance/cases/cases.h"

namespace sednn {

void AddPooling(Cases& c) {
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
  const Dims x = {2, 16, 9, 9};
  const Dims y = {2, 16, 5, 5};
  const std::string window = "window=3, stride=2, padding=1";
  const std::string back = "input=[2,16,9,9], " + window;
  const std::string dy =
      Image("dy", y) + "input i: i8" + ToString(y) + ChannelsLast(y) + "; ";
  c.Add("max_pool_indices", {"f16"}, "fusion",
        Image("x", x) + "y, i = max_pool(x, " + window + "); " + Outputs("y i"),
        {{"x", {1, 3, 3, NAN, -INFINITY, 3, 0}}});
  c.Add("max_pool_wide_indices", {"f32"}, "fusion",
        "input x: $T[2,3,400]; y, i = max_pool(x, window=200); output i");
  c.Add("avg_pool_with_padding", {"bf16"}, "fusion cudnn",
        Image("x", x) + "output y = avg_pool(x, " + window +
            ", include_padding=true)" + ChannelsLast(y));
  c.Add("max_pool_backward", {"f32", "bf16"}, "fusion cudnn",
        dy + "output dx = max_pool_backward(dy, i, " + back + ")" +
            ChannelsLast(x));
  c.Add(
      "avg_pool_backward", {"f32", "bf16"}, "fusion cudnn",
      dy + "output dx = avg_pool_backward(dy, " + back + ")" + ChannelsLast(x));
  c.Add("avg_pool_backward_with_padding", {"f16"}, "fusion cudnn",
        dy + "output dx = avg_pool_backward(dy, " + back +
            ", include_padding=true)" + ChannelsLast(x));

  const std::string uneven =
      "window=[2,3,3], stride=[1,2,4], padding=[1,0,2], padding_after=[0,1,0]";
  const std::string volume =
      "input x: $T[2,2,3,6,8]; input dy: $T[2,2,3,3,2]; ";
  const std::pair<std::string, std::string> passes[] = {
      {"max_pool", "y, i = max_pool(x, " + uneven +
                       "); output y; output dx = max_pool_backward(dy, i, "},
      {"avg_pool", "output y = avg_pool(x, " + uneven +
                       "); output dx = avg_pool_backward(dy, "}};
  for (const auto& [name, text] : passes) {
    const std::string both =
        absl::StrCat(volume, text, "input=[2,2,3,6,8], ", uneven, ")");
    c.Add(name + "_both_ways", {"f64"}, "fusion:many", both);
    c.AddGradient(name, both);
  }

  const std::pair<std::string, std::string> modes[] = {
      {"nearest", ")"},
      {"linear", ", linear=true)"},
      {"corners", ", linear=true, align_corners=true)"}};
  for (const auto& [name, mode] : modes) {
    const std::string both = absl::StrCat(
        "input x: $T[2,3,4,7]; input dy: $T[2,3,9,3]; output y = resize(x, "
        "size=[9,3]",
        mode, "; output dx = resize_backward(dy, size=[4,7]", mode);
    c.Add("resize_" + name, {"f32", "bf16"}, "fusion:many", both);
    c.AddGradient("resize_" + name, both);
  }

  c.AddSample("max_pool", "max_pool(x, " + window + ")");
  c.AddSample("avg_pool", "avg_pool(x, window=2, padding=1, stride=[1,2])");
  c.AddSample("max_pool_backward", "y, i = max_pool(x, " + window +
                                       "); max_pool_backward(y, i, input=$D, " +
                                       window + ")");
  c.AddSample("avg_pool_backward",
              "avg_pool_backward(x, input=$D, window=3, stride=1, padding=1)");
  const std::string whole =
      "input x: $T[2,3,4,2]; input dy: $T[2,3,8,6]; output y = resize(x, "
      "size=[8,6]); output dx = resize_backward(dy, size=[4,2])";
  c.Add("resize_by_whole_factors", {"bf16"}, "fusion:many", whole);
  c.AddGradient("resize_by_whole_factors", whole);
  c.AddSample("resize", "resize(x, size=[2,5], linear=true)");
  c.AddSample("resize_backward", "resize_backward(x, size=[3,2])");
}

}  // namespace sednn
