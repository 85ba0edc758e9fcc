#include <cmath>

#include "tests/conformance/cases/cases.h"

namespace sednn {

void AddReductions(Cases& c) {
  for (const ReduceMode& mode : ReduceModes()) {
    const auto text = [&](std::string_view x, std::string_view axes) {
      return absl::StrCat(x, "output y = ", mode.info.name, "(x, axes=", axes,
                          ")");
    };
    const auto name = [&](std::string_view kind) {
      return absl::StrCat(mode.info.name, "_", kind);
    };
    c.Add(name("rows"), {"f32"}, "fusion",
          text("input x: $T[5,1000]; ", "[1], keep_dims=true"));
    c.Add(name("columns"), {"bf16"}, "fusion",
          text(Image("x", {2, 16, 7, 7}), "[2,3]"));
    c.AddSample(mode.info.name,
                absl::StrCat(mode.info.name, "(x, axes=[1,3])"));
    c.Add(name("nan"), {"f64"}, "fusion", text("input x: $T[4,3]; ", "[1]"),
          {{"x", {1, NAN, 3, 4, -5, 6, -INFINITY, -2, -1, 0, 0, NAN}}});
    if (!mode.integer.map.defined()) continue;
    // Odd, so that a product keeps all its bits.
    c.Add(name("long_integers"), {"i64"}, "fusion",
          absl::StrCat("input x: $T[3,200]; output y = ", mode.info.name,
                       "(add(mul(x, 2), 4611686018427387905), axes=[1])"));
  }
  c.Add("reduce_all", {"f32"}, "fusion",
        "input x: $T[301,500]; output y = sqrt(reduce_sum(mul(x, x), "
        "axes=[0,1]))");
  c.Add("reduce_integer_columns", {"i8", "i64"}, "fusion",
        "input x: $T[4200,16]; output y = sub(reduce_sum(x, axes=[0]), 1)");
  c.Add("softmax", {"f32", "f16"}, "fusion",
        "input x: $T[2,5,300]; output y = softmax(x)");
  c.Add("softmax_inner_axis", {"f64"}, "fusion",
        "input x: $T[3,40,6]; output y = softmax(mul(x, 50), axis=1)");
  c.Add("softmax_of_nothing", {"f32"}, "fusion",
        "input x: $T[3,2]; output y = softmax(x)",
        {{"x", {-INFINITY, -INFINITY, -INFINITY, 1, 1000, 1001}}});
  for (const std::string op :
       {"reduce_sum", "reduce_max", "reduce_min", "reduce_amax"}) {
    const std::string text = absl::StrCat(
        Image("x", {4, 16, 9, 9}), "output y = ", op, "(x, axes=[0,2,3])");
    const std::string required = op == "reduce_sum" ? "fusion cudnn" : "fusion";
    c.Add(op + "_per_channel", {"f32"}, required, text);
    c.Add(op + "_per_channel_nan", {"f32"}, "fusion", text,
          {{"x", {1, -2, 3, NAN, 5, -6, 7}}});
    c.Add(op + "_of_a_matrix", {"f32"}, required,
          absl::StrCat("input x: $T[200,64]; output y = ", op,
                       "(x, axes=[0,1])"));
  }
  c.Add("bias_gradient", {"bf16"}, "fusion cudnn",
        "input x: $T[300,64]; output y = reduce_sum(convert(x, to=f32), "
        "axes=[0])");
  c.Add("softmax_backward", {"f32", "bf16"}, "fusion",
        Inputs("dy y", "$T[2,5,300]") + "output dx = softmax_backward(dy, y)");
  c.AddSample("reduce_sum_over_the_batch",
              "reduce_sum(x, axes=[0,2], keep_dims=true)");
  c.AddSample("softmax", "softmax(x)");
  c.AddSample("softmax_backward",
              "input y: $T$D; softmax_backward(x, y, axis=1)");
  c.AddGradient("softmax", Inputs("x dy", "f64[3,5,2]") +
                               "y = softmax(x, axis=1); output y; output dx = "
                               "softmax_backward(dy, y, axis=1)");
}

}  // namespace sednn
