#include <cmath>

#include "tests/conformance/cases/cases.h"

namespace sednn {

namespace {

std::string ChangedParameters(const PointwiseMode& mode) {
  if (mode.parameters.empty()) return "";
  if (mode.parameters.size() == 1)
    return absl::StrCat(", ", mode.parameters[0].first, "=1.5");
  return ", lower=-0.5, upper=1, slope=0.25";
}

}  // namespace

void AddPointwise(Cases& c) {
  for (const PointwiseMode& mode : PointwiseModes()) {
    const std::string_view name = mode.info.name;
    constexpr std::string_view kOperands[] = {"a", "a, b", "c, a, b"};
    const std::string text = absl::StrCat(
        "input a: $T[3,5,16]; input b: $T[5,1]; input c: bool[16]; output y = ",
        name, "(", kOperands[mode.info.operands.size() - 1], ")");
    if (name.starts_with("philox")) continue;  // Among the random ops.
    if (mode.typing == PointwiseMode::kArithmetic && !mode.real.defined()) {
      c.Add(name, {"i8", "i64"}, "fusion", text,
            {{"a", {-128, 127, 0, -7, 7, 100, -1}}, {"b", {0, -1, 2, 64, 63}}});
      c.AddSample(name, absl::StrCat(name, "(convert(x, to=i32), 3)"));
      continue;
    }
    const size_t arity = mode.info.operands.size();
    const bool logic = mode.typing == PointwiseMode::kLogic;
    c.AddSample(name, absl::StrCat("input b: $T[$C,1,$W]; ", name, "(",
                                   logic || arity == 3 ? "cmp_gt(x, 0)" : "x",
                                   arity == 1   ? ""
                                   : logic      ? ", cmp_lt(x, b)"
                                   : arity == 2 ? ", b"
                                                : ", x, b",
                                   ")"));
    if (name.ends_with("_backward")) {
      for (const std::string& parameters :
           {std::string(), ChangedParameters(mode)}) {
        c.AddGradient(
            absl::StrCat(name, parameters.empty() ? "" : "_changed"),
            absl::StrCat(Inputs("x dy", "f64[40]"), "output y = ",
                         name.substr(0, name.size() - 9), "(x", parameters,
                         "); output dx = ", name, "(dy, x", parameters, ")"));
        if (mode.parameters.empty()) break;
      }
    }
    if (!mode.parameters.empty()) {
      c.Add(absl::StrCat(name, "_changed"), {"f16"}, "fusion",
            absl::StrCat(text.substr(0, text.size() - 1),
                         ChangedParameters(mode), ")"));
    }
    if (logic) {
      c.Add(name, {"bool"}, "fusion", text);
      continue;
    }
    c.Add(name, {"f32"}, "fusion", text);
    c.Add(absl::StrCat(name, "_special"), {"f64"}, "fusion", text,
          {{"a", {NAN, INFINITY, -INFINITY, 0, -1, 1, 2}},
           {"b", {0, NAN, -2, 1, INFINITY}}});
    if (mode.integer.defined()) {
      c.Add(name, {"i8"}, "fusion", text,
            {{"a", {-128, 127, 0, -7, 7, 100, -1}},
             {"b", {0, -1, 2, 100, -128}}});
    }
  }
  for (const std::string_view to :
       {"f64", "f16", "bf16", "i32", "i8", "u8", "bool", "f8e4m3", "f8e5m2",
        "f8e8m0", "f4e2m1", "i4", "b1"}) {
    c.Add(
        absl::StrCat("convert_to_", to, "_from"), {"f32"}, "fusion",
        absl::StrCat("input x: $T[40]; output y = convert(x, to=", to, ")"),
        {{"x", {0.5, 1.5, 2.5, -0.5, -3.7, 300, -300, 3e9, NAN, INFINITY, 0}}});
  }
  c.Add("convert_to_f32_from",
        {"i64", "u8", "bool", "f16", "f8e4m3", "f8e5m2", "f8e8m0", "f4e2m1",
         "i4", "b1"},
        "fusion", "input x: $T[7,9]; output y = convert(x, to=f32)");
  c.Add("swiglu", {"bf16", "f16"}, "fusion",
        "input g: $T[33,64]; input u: $T[33,64]; output y = mul(swish(g), u)");
  c.Add("scalars", {"f32", "bf16", "i32"}, "fusion",
        "input x: $T[5,7]; scalar s: $T; output y = add(mul(x, s), 2)");
  c.Add("gaps", {"f16"}, "fusion",
        "input x: $T[4,6,8] strides[200,2,20]; output y = relu(x) "
        "strides[64,9,1]");
  c.Add("side_output", {"bf16"}, "fusion",
        "input x: $T[6,32]; h = exp(x); y = add(h, x); output h; output y");
  c.Add("in_place", {"f32"}, "fusion",
        "input p: $T[100]; input g: $T[100]; output q = sub(p, mul(g, 0.5)) "
        "aliases p");
  const std::string moments = Inputs("p g m v", "$T[70,40]") +
                              "output m2 = add(mul(m, 0.9), g) aliases m; "
                              "output v2 = add_square(abs(v), g) aliases v; ";
  c.Add("optimizer_step", {"f32"}, "fusion",
        moments + "output p2 = sub(p, div(m2, add(v2, 1))) aliases p");
  c.Add("optimizer_step_from_old_moments", {"f32"}, "fusion:many",
        moments + "output p2 = sub(add(p, m), mul(m2, v2)) aliases p");
  // Every code, every tie between two, and what lies on either side of a tie.
  for (const std::string_view to : {"f8e4m3", "f8e5m2", "f8e8m0", "f4e2m1"}) {
    std::vector<double> sweep;
    for (int exponent = -20; exponent < 20; ++exponent) {
      for (int step = 0; step < 32; ++step)
        sweep.push_back(std::ldexp(1 + step / 32.0, exponent) *
                        (step % 3 == 0 ? -1 : 1));
    }
    sweep.insert(sweep.end(), {0x1p-127, 0x1.7p-127, 0x1.8p-127, 0x1p-140,
                               0x1p127, 0x1.Fp127, -0.0, -INFINITY});
    c.Add(absl::StrCat("round_to_", to, "_from"), {"f32"}, "fusion:many",
          absl::StrCat("input x: $T[1288]; y = convert(x, to=", to,
                       "); output y; output z = convert(y, to=f32)"),
          {{"x", sweep}});
  }
  c.Add("packed_with_gaps", {"i4", "b1", "f4e2m1"}, "fusion",
        "input x: $T[5,7] strides[1,9]; output y = identity(x) strides[11,1]");
  c.Add("packed_in_place", {"i4"}, "fusion",
        "input x: $T[3,33]; output y = add(x, 3) aliases x");
  c.Add("select_by_bits", {"bf16"}, "fusion",
        "input m: b1[4,64]; input x: $T[4,64]; output y = select(m, x, 0)");
  c.Add("add_relu", {"f16"}, "fusion cudnn",
        Image("x", {2, 16, 5, 5}) + Image("z", {2, 16, 5, 5}) +
            "output y = relu(add(x, z))" + ChannelsLast({2, 16, 5, 5}));
  c.AddSample("convert", "convert(x, to=$U)");
}

}  // namespace sednn
