#include "tests/conformance/cases/cases.h"

namespace sednn {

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
  c.Add("lookup", {"f32", "i32"}, "fusion:many",
        "input x: $T[4,6]; input i: i32[5,1]; input j: f32[8]; output y = "
        "lookup(x, i, j)",
        {{"i", {0, 3, -1, 4, 2}}, {"j", {0, 5.5, -0.5, 6, 1.25, 1e30, 2, 3}}});
  c.Add("gather_last_axis", {"f32"}, "fusion",
        "input x: $T[3,5]; input i: u8[8]; output y = gather(x, i, axis=-1)");
  c.Add("slice_within_a_byte", {"i4", "b1"}, "fusion:many",
        "input x: $T[3,21]; s = slice(x, start=[0,3]); output y = "
        "concatenate(s, pad(s, after=[0,1]), axis=1)");

  const std::string table =
      "input x: $T[3,6,8]; input i: i32[2,5]; input u: $T[3,2,5,8]; ";
  for (const std::string op : {"scatter", "scatter_add"}) {
    c.Add(op, {"f32", "bf16", "i8"}, "fusion",
          absl::StrCat(table, "output y = ", op, "(x, i, u, axis=1)"));
    c.Add(op + "_in_place", {"f16"}, "fusion",
          absl::StrCat(table, "output y = ", op, "(x, i, u, axis=1) aliases x"),
          {{"i", {-1, 0, 5, 6, 0, 0, 3, 1e9, 2, 3}}});
    c.Add(op + "_of_itself", {"f64"}, "fusion",
          absl::StrCat("input x: $T[300]; input i: i64[300]; output y = ", op,
                       "(x, i, x) aliases x"));
    // Groups of equal indices that span, fill and end at windows of 128 terms.
    std::vector<double> crowded(770, 3);
    std::fill_n(crowded.begin() + 7, 128, -1);
    std::fill_n(crowded.begin() + 300, 128, 0);
    crowded[1] = crowded[769] = 1;
    crowded[200] = 4;
    c.Add(op + "_crowded", {"f64", "bf16"}, "fusion",
          absl::StrCat("input x: $T[2,6,3]; input i: i64[10,77]; "
                       "input u: $T[2,10,77,3]; output y = ",
                       op, "(x, i, u, axis=1)"),
          {{"i", crowded}});
    // The sort of these takes two merges.
    std::vector<double> scattered(9301);
    for (size_t i = 0; i < scattered.size(); ++i)
      scattered[i] = static_cast<double>(i % 3 == 0 ? 50 : i * i % 719);
    c.Add(op + "_of_many", {"f32"}, "fusion:many",
          absl::StrCat("input x: $T[700,4]; input i: i32[9301]; "
                       "input u: $T[9301,4]; output y = ",
                       op, "(x, sub(i, 9), u)"),
          {{"i", scattered}});
    c.AddSample(op, absl::StrCat("input i: i32[5]; input u: $T[$N,5,$H,$W]; ",
                                 op, "(x, i, u, axis=1)"));
  }
  c.Add("scatter_add_into_a_transpose", {"f32", "f16", "i64"}, "fusion",
        "input x: $T[16,9]; input i: i64[40]; input u: $T[16,40]; "
        "output y = scatter_add(x, i, u, axis=1) strides[1,16]");
  c.Add("gathers_at_computed_positions", {"bf16"}, "fusion",
        "input x: $T[2,7,7,8]; at = abs(sub(iota(dims=[9], type=i64), 2)); "
        "output y = gather(gather(x, at, axis=1), at, axis=2)");
  c.AddGradient("gather",
                "input x: f64[4,3]; input i: i32[2,5]; input dy: f64[2,5,3]; "
                "output y = gather(x, i); "
                "output dx = scatter_add(constant(value=0, type=f64, "
                "dims=[4,3]), i, dy)");
  const std::string update =
      "input x: $T[4,9,8]; input s: i32[3]; input u: $T[3,2,8]; y = "
      "dynamic_update_slice(x, s, u); ";
  c.Add("dynamic_update_slice", {"f32", "f8e4m3"}, "fusion",
        update + "output y", {{"s", {1, 7, 0}}});
  const std::string cache =
      "input x: $T[2,9,8]; input s: i32[3]; input u: $T[2,3,8]; input r: "
      "$T[3,8]; ";
  c.Add("dynamic_update_slice_ends_a_loop", {"bf16"}, "fusion",
        cache +
            "output y = dynamic_update_slice(x, s, add(mul(u, r), "
            "transpose(reshape(tanh(u), dims=[3,2,8]), order=[1,0,2]))) "
            "aliases x",
        {{"s", {0, 2, 0}}});
  c.Add("dynamic_update_slice_from_itself", {"f32"}, "fusion:many",
        cache +
            "output y = dynamic_update_slice(x, s, mul(slice(x, start=[0,1,0], "
            "end=[2,4,8]), u)) aliases x",
        {{"s", {0, 2, 0}}});
  c.Add("scatter_add_ends_a_loop", {"f32"}, "fusion",
        "input x: $T[7,24]; input i: i32[300]; input u: $T[300,24]; input w: "
        "$T[300,1]; "
        "output y = scatter_add(x, i, mul(u, w)) aliases x");
  c.Add("dynamic_update_slice_past_the_edges", {"bf16"}, "fusion",
        update + "output y aliases x", {{"s", {-1, 8, 3}}});
  c.Add("dynamic_update_slice_then_read", {"f16"}, "fusion:many",
        update + "output y aliases x; output sum = reduce_sum(y, axes=[1])",
        {{"s", {0, 4, 0}}});

  c.AddSample("constant", "max(x, constant(value=1, type=$T, dims=[$W]))");
  c.AddSample("iota", "min(x, iota(dims=[$H,$W], axis=1, type=$T))");
  c.AddSample("broadcast", "broadcast(x, dims=[2,$N,$C,$H,$W])");
  c.AddSample("reshape", "reshape(x, dims=[$W,$N,$H,$C])");
  c.AddSample("transpose", "transpose(x, order=[0,3,1,2])");
  c.AddSample("slice", "slice(x, start=[0,0,0,1], step=[1,2,1,1])");
  c.AddSample("concatenate",
              "input z: $T[$N,$C,$H,3]; concatenate(x, z, x, axis=3)");
  c.AddSample("pad", "pad(x, before=[0,0,1,2], after=[0,0,0,1], value=1)");
  c.AddSample("gather", "input i: i32[3]; gather(x, i, axis=3)");
  c.AddSample("lookup", "lookup(x, iota(dims=[2,1]), 0, 0, iota(dims=[3]))");
  c.AddSample("dynamic_update_slice",
              "input s: i64[4]; input u: $T[$N,$C,$H,1]; "
              "dynamic_update_slice(x, s, u)");
}

}  // namespace sednn
