// Reductions that are spelled out with the ops around them. Each is one kernel.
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

  const auto group_norm = [&](std::string_view name, const Dims& dims,
                              bool channels_last) {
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
              layout));
  };
  group_norm("row_major", {3, 6, 5, 8}, false);
  group_norm("channels_last", {3, 16, 5, 7}, true);
  group_norm("long_rows", {1, 16, 72, 64}, true);

  c.Add("spelled_cross_entropy", {"bf16"}, "fusion:many",
        absl::StrCat(
            "input x: $T[6,501]; input i: i32[6]; w = convert(x, to=f32); ",
            "d = sub(w, reduce_max(w, ", over_rows, "); ",
            "p = sub(d, log(reduce_sum(exp(d), ", over_rows, ")); ",
            "output y = gather(reshape(p, dims=[-1]), i)"));
}

}  // namespace sednn
