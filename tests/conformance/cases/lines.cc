// Sorts, running sums and counts.
#include <cmath>

#include "tests/conformance/cases/cases.h"

namespace sednn {
namespace {

void AddSorts(Cases& c) {
  const auto add = [&](std::string_view name,
                       const std::vector<std::string_view>& types,
                       std::string_view dims, std::string_view call,
                       const Case::Data& data = {}) {
    c.Add(name, types, "fusion",
          absl::StrCat("input x: $T", dims, "; y, i = ", call, "; ",
                       Outputs("y i")),
          data);
  };
  add("sort_short_rows", {"bf16", "u8"}, "[37,5]", "sort(x)");
  add("sort_columns", {"f32"}, "[3,70,4]", "sort(x, axis=1, descending=true)");
  add("sort_one_tile", {"i32"}, "[2,1024]", "sort(x)");
  add("sort_one_merge", {"f64", "i64"}, "[2,1025]", "sort(x, descending=true)");
  add("sort_two_merges", {"f16"}, "[2,9300]", "sort(x)");
  const Case::Data special = {
      {"x", {1, NAN, -0.0, -INFINITY, 0, INFINITY, -NAN, -1, 1, -1e-40}}};
  add("sort_special", {"f32", "f64"}, "[2,23]", "sort(x)", special);
  add("top_k_special", {"f32"}, "[2,23]", "top_k(x, k=19)", special);
  add("sort_extremes", {"i64", "i32"}, "[9]", "sort(x)",
      {{"x", {1e19, -1, -1e19, 0, 3e9}}});
  add("top_k_of_experts", {"f32"}, "[50,64]", "top_k(x, k=8)");
  add("top_k_of_a_vocabulary", {"bf16"}, "[2,9219]", "top_k(x, k=5)");
  add("top_k_past_a_tile", {"f32"}, "[9219]",
      "top_k(x, k=1100, descending=false)");
  c.Add("sort_ends_a_loop", {"i32"}, "fusion",
        "input x: $T[6,40]; y, i = sort(mod(reshape(abs(x), dims=[-1]), 4)); "
        "output i");
  c.Add("sort_over_its_operand", {"f32"}, "fusion",
        "input x: $T[3,50]; output y = sort(x) aliases x");
  c.AddSample("sort", "sort(x, axis=1)");
  c.AddSample("top_k", "top_k(x, k=1)");

  for (const std::string op : {"argmax", "argmin"}) {
    c.Add(op, {"bf16", "i8"}, "fusion",
          absl::StrCat("input x: $T[5,1000]; output y = ", op, "(x)"));
    c.Add(op + "_special", {"f32"}, "fusion",
          absl::StrCat("input x: $T[4,3]; output y = ", op,
                       "(x, axis=0, keep_dims=true)"),
          {{"x", {1, 5, -INFINITY, NAN, 2, -INFINITY, NAN, 5, -INFINITY}}});
    c.AddSample(op, op + "(x, axis=1)");
  }
  c.Add("argmax_of_a_long_row", {"f16"}, "fusion",
        "input x: $T[70008]; output y = argmax(x)");
}

void AddTallies(Cases& c) {
  const auto add =
      [&](std::string_view name, const std::vector<std::string_view>& types,
          std::string_view dims, int axis, const Case::Data& data = {}) {
        c.Add(absl::StrCat("cumsum_", name), types, "fusion",
              absl::StrCat("input x: $T", dims,
                           "; output y = cumsum(x, axis=", axis, ")"),
              data);
      };
  add("short_rows", {"f32"}, "[300,5]", 1);
  add("rows", {"bf16", "i8"}, "[5,77]", 1);
  add("split_rows", {"f64", "i64"}, "[3,40003]", 1);
  add("columns", {"f16"}, "[2,20,40]", 1);
  add("split_columns", {"f32"}, "[301,33]", 0);
  add("special", {"f32"}, "[2,40]", 1,
      {{"x", {1, 2, 3, 4, 5, 6, INFINITY, 7, 8, 9, -INFINITY, 1, NAN}}});
  c.Add("cumsum_ends_a_loop", {"i64"}, "fusion",
        "input m: bool[3,50]; output y = cumsum(convert(m, to=$T))");
  c.AddSample("cumsum", "cumsum(x, axis=-2)");

  c.Add("bincount", {"i32"}, "fusion:many",
        "input i: $T[9,40]; output y = bincount(i, size=6)",
        {{"i", {0, 5, -1, 6, 2, 2, 1e9}}});
  c.Add("bincount_by_scatter", {"i64"}, "fusion:many",
        "input i: $T[3000]; output y = bincount(i, size=3000)");
  c.AddSample("bincount", "input i: i32[$C,$W]; bincount(i, size=5)");
}

}  // namespace

void AddLines(Cases& c) {
  AddSorts(c);
  AddTallies(c);
}

}  // namespace sednn
