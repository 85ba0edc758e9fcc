#pragma once

#include <cstdint>
#include <map>
#include <vector>

namespace sednn::gpu {

// An index in generated code: a constant plus multiples of numbered variables.
struct Affine {
  Affine(int64_t constant = 0) : constant(constant) {}  // Implicit.

  static Affine Variable(int variable) {
    Affine result;
    result.terms[variable] = 1;
    return result;
  }

  friend Affine operator+(Affine a, const Affine& b) {
    a.constant += b.constant;
    for (const auto& [variable, factor] : b.terms) {
      a.terms[variable] += factor;
      if (a.terms[variable] == 0) a.terms.erase(variable);
    }
    return a;
  }

  friend Affine operator*(Affine a, int64_t scale) {
    if (scale == 0) return 0;
    a.constant *= scale;
    for (auto& [variable, factor] : a.terms) factor *= scale;
    return a;
  }

  auto operator<=>(const Affine&) const = default;

  int64_t constant;
  std::map<int, int64_t> terms;  // From variable to its factor, which is > 0.
};

// An entry per logical axis.
using Index = std::vector<Affine>;

}  // namespace sednn::gpu
