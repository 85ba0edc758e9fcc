#include "tests/conformance/cases/cases.h"

namespace sednn {

void AddRandom(Cases& c) {
  const auto draw = [](std::string_view op) {
    return absl::StrCat(
        "input s: i64[2]; y, next = random_", op,
        "(s, dims=[7,40], type=$T); output y; output next aliases s");
  };
  c.Add("random_uniform", {"f64", "f32", "bf16"}, "fusion:many",
        draw("uniform"));
  c.Add("random_normal", {"f32", "f16"}, "fusion:many", draw("normal"));
  c.Add("random_bernoulli", {"bool", "b1", "f16"}, "fusion:many",
        draw("bernoulli"));
  c.Add("random_bernoulli_philox16", {"bool", "b1", "f16"}, "fusion:many",
        "input s: i64[2]; y, next = random_bernoulli(s, dims=[7,40], type=$T, "
        "generator=philox16); output y; output next aliases s");
  c.Add(
      "dropout_of_odd_rows", {"bf16"}, "fusion:many",
      "input x: $T[3,5,13]; input s: i64[2]; scalar p: f32; m, next = "
      "random_bernoulli(s, dims=[3,5,13], probability=p, generator=philox16); "
      "output y = select(m, x, 0); output next aliases s");
  c.Add("dropout_twice", {"bf16"}, "fusion:many",
        "input x: $T[9,32]; input s: i64[2]; scalar p: f32; m, s1 = "
        "random_bernoulli(s, dims=[9,32], probability=p); "
        "n, s2 = random_bernoulli(s1, dims=[32]); output y = select(n, "
        "select(m, x, 0), 1); output s2 aliases s");
  c.Add(
      "philox", {"i64"}, "fusion",
      "input a: $T[5,1]; input b: $T[8]; output y = philox(a, b, 4294967297)");
  c.Add("philox16", {"i64"}, "fusion",
        "input a: $T[5,1]; output y = philox16(a, 4294967297, iota(dims=[24], "
        "type=i64))");
  c.AddSample("philox16", "philox16(1, 2, convert(x, to=i64))");
  c.AddSample("philox", "philox(convert(x, to=i64), 1, 2)");
  c.AddSample("random_uniform",
              "input s: i64[2]; random_uniform(s, dims=$D, type=$T)");
  c.AddSample("random_normal",
              "input s: i64[2]; random_normal(s, dims=$D, type=$T)");
  c.AddSample("random_bernoulli",
              "input s: i64[2]; select(random_bernoulli(s, dims=$D), x, 1)");
  c.AddSample("random_bernoulli_philox16",
              "input s: i64[2]; select(random_bernoulli(s, dims=$D, "
              "generator=philox16), x, 1)");
}

}  // namespace sednn
