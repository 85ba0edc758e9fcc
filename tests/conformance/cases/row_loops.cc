// Reductions that are spelled out with the ops around them. Each is one kernel.
#include <cmath>

#include "tests/conformance/cases/cases.h"

namespace sednn {

void AddRowLoops(Cases& c) {
  const std::string over_rows = "axes=[-1], keep_dims=true)";
  c.Add(
      "spelled_layer_norm", {"bf16"}, "fusion",
      absl::StrCat(Inputs("x z", "$T[3,5,264]"), "input s: f32[264]; ",
                   "output h = add(x, z); w = convert(h, to=f32); ",
                   "output m = reduce_mean(w, ", over_rows, "; d = sub(w, m); ",
                   "output r = rsqrt(add(reduce_mean(mul(d, d), ", over_rows,
                   ", 1e-5)); output y = convert(mul(mul(d, r), s), to=$T)"));
  c.Add("spelled_log_softmax_backward", {"f32"}, "fusion",
        absl::StrCat(Inputs("dy y", "$T[7,77]"),
                     "output dx = sub(dy, mul(exp(y), reduce_sum(dy, ",
                     over_rows, "))"));
  c.Add("spelled_log_sum_exp", {"f32"}, "fusion",
        "input x: $T[4,3,100]; m = reduce_max(x, axes=[2]); "
        "e = exp(sub(x, reshape(m, dims=[4,3,1]))); "
        "output y = add(log(reduce_sum(e, axes=[2])), m)");
  c.Add("rows_that_a_reshape_splits", {"f16"}, "fusion",
        absl::StrCat("input x: $T[15,64]; input z: $T[3,5,64]; ",
                     "n = div(x, reduce_norm2(x, ", over_rows, "); ",
                     "output y = add(reshape(n, dims=[3,5,64]), z)"));
  // Teams of part of a warp, the last block of which has some to spare.
  for (const int length : {6, 8, 28, 40, 200}) {
    c.Add(absl::StrCat("short_softmax_", length), {"bf16"}, "fusion",
          absl::StrCat("input x: $T[131,", length, "]; output y = softmax(x)"));
  }
  c.Add("spelled_softmax_across_memory", {"f16"}, "fusion",
        "input x: $T[3,11,5500]; "
        "e = exp(sub(x, reduce_max(x, axes=[1], keep_dims=true))); "
        "output y = div(e, reduce_sum(e, axes=[1], keep_dims=true))");

  const auto group_norm = [&](std::string_view name, const Dims& dims,
                              bool channels_last, const Case::Data& data = {}) {
    const std::string layout = channels_last ? ChannelsLast(dims) : "";
    const Dims groups = {dims[0], 2, dims[1] / 2, dims[2] * dims[3]};
    c.Add(absl::StrCat("spelled_group_norm_", name), {"bf16"}, "fusion",
          absl::StrCat(
              "input x: $T", ToString(dims), layout, "; input s: f32[", dims[1],
              ",1,1]; g = reshape(convert(x, to=f32), dims=", ToString(groups),
              "); output m = reduce_mean(g, axes=[2,3], keep_dims=true); ",
              "d = sub(g, m); v = reduce_mean(mul(d, d), axes=[2,3], ",
              "keep_dims=true); n = reshape(mul(d, rsqrt(add(v, 1e-5))), dims=",
              ToString(dims), "); output y = convert(swish(mul(n, s)), to=$T)",
              layout),
          data);
  };
  group_norm("row_major", {3, 6, 5, 8}, false);
  group_norm("channels_last", {3, 16, 5, 7}, true);
  group_norm("long_rows", {1, 16, 72, 64}, true);
  group_norm("odd_groups", {2, 20, 61, 30}, true);
  group_norm("far_from_zero", {2, 16, 48, 48}, true,
             {{"x", {1000, 1004, 996, 1008, 1000, 992, 1012}}});
  std::vector<double> spike(size_t{16} * 72 * 64, 0.25);
  spike[size_t{2} * 72 * 64 + 973] = 3e4;  // The first that is sampled.
  spike[size_t{9} * 72 * 64] = NAN;
  group_norm("spike_and_nan", {1, 16, 72, 64}, true, {{"x", spike}});
  c.Add("columns_of_a_group_norm_backward", {"f16"}, "fusion",
        absl::StrCat(
            Image("x", {2, 24, 45, 33}), Image("dy", {2, 24, 45, 33}),
            "input m: $T[2,4,1,1]; d = reshape(sub(reshape(x, "
            "dims=[2,4,6,1485]), m), dims=[2,24,45,33]); "
            "output g = swish_backward(dy, d)",
            ChannelsLast({2, 24, 45, 33}),
            "; output a = reduce_sum(reshape(mul(g, x), dims=[2,24,1485]), "
            "axes=[2]); output b = reduce_sum(reshape(g, dims=[2,24,1485]), "
            "axes=[2])"));

  c.Add("tiles_of_odd_groups", {"bf16"}, "fusion",
        absl::StrCat(Image("x", {2, 40, 32, 32}),
                     "input dy: $T[2,40,32,32]; input m: $T[2,4,1,1]; "
                     "d = reshape(sub(reshape(x, dims=[2,4,10,1024]), m), "
                     "dims=[2,40,32,32]); output y = mul(dy, d)"));
  c.Add("tiles_to_odd_groups", {"bf16"}, "fusion",
        c.cases.back().text + ChannelsLast({2, 40, 32, 32}));

  const auto online = [&](std::string_view name, const auto& element) {
    constexpr int kLength = 17001;
    std::vector<double> x(size_t{3} * kLength);
    for (int i = 0; i < std::ssize(x); ++i)
      x[i] = element(i / kLength, i % kLength);
    const std::string input = "input x: $T[3,17001]; ";
    c.Add(absl::StrCat("online_sum_of_", name), {"f32"}, "fusion",
          absl::StrCat(input, "m = reduce_max(x, ", over_rows,
                       "; output s = reduce_sum(exp(sub(x, m)), ", over_rows),
          {{"x", x}});
    c.Add(absl::StrCat("online_softmax_of_", name), {"bf16"}, "fusion",
          input + "output y = softmax(x)", {{"x", x}});
  };
  online("steep_rows", [](int row, int i) {
    return row == 0 ? i / 64.0 : row == 1 ? -i / 64.0 : -3e38;
  });
  online("infinities", [](int row, int i) -> double {
    if (row == 2) return i == 77 ? NAN : std::sin(i);
    return row == 0 && i == 17000 ? 5 : -INFINITY;
  });
  c.Add("odd_rows_of_a_softmax", {"bf16", "f32"}, "fusion",
        "input x: $T[3,3,1031]; output y = softmax(x)");
  c.Add("odd_rows_with_padding", {"f16"}, "fusion",
        "input x: $T[5,301] strides[304,1]; output y = softmax(x) "
        "strides[304,1]");
  const std::string hot =
      "input x: $T[2,4,1027]; input i: i64[2,4,1]; input g: f32[2,4,1]; "
      "hot = select(cmp_eq(iota(dims=[1027], type=i64), i), g, 0); "
      "dx = convert(sub(hot, mul(exp(convert(x, to=f32)), reduce_sum(hot, " +
      over_rows + ")), to=$T); output y = ";
  const Case::Data labels = {{"i", {0, 1026, -1, 1027, 513, 7, 8, 1020}}};
  c.Add("odd_rows_of_a_loss_gradient", {"bf16"}, "fusion:many",
        hot + "reshape(dx, dims=[8,1027])", labels);
  c.Add("odd_rows_that_get_padding", {"bf16"}, "fusion:many",
        hot + "pad(dx, after=[0,0,5])", labels);
  c.Add("odd_rows_that_are_short", {"f16"}, "fusion",
        "input x: $T[8,9,37]; input a: $T[8,1,37]; input b: $T[9,1]; "
        "output y = add(mul(x, a), b); output z = sub(x, b) "
        "strides[360,40,1]");

  c.Add("spelled_cross_entropy", {"bf16"}, "fusion:many",
        absl::StrCat(
            "input x: $T[6,501]; input i: i32[6]; w = convert(x, to=f32); ",
            "d = sub(w, reduce_max(w, ", over_rows, "); ",
            "p = sub(d, log(reduce_sum(exp(d), ", over_rows, ")); ",
            "output y = gather(reshape(p, dims=[-1]), i)"));
}

}  // namespace sednn
