#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "absl/status/status.h"
#include "dnn/graph/graph.h"
#include "dnn/graph/tensor.h"

namespace sednn {

// How far from exact a result may be.
struct Tolerance {
  double relative = 0;
  // The share of elements that may jump, because a value within its own
  // tolerance lay on the other side of a comparison or an earlier rounding.
  double flips = 0;
  // The largest such jump, as a share of the expected values' range.
  double jump = 1;
  // It is an inexact value rounded to an integer or a minifloat, so some
  // elements may land on the neighbouring number of that type.
  bool rounded = false;
};

// How far results are from the expected ones.
class Difference {
 public:
  Difference() = default;
  // Of two tensors with the same dims. Integers are compared in all 64 bits.
  Difference(const TensorView& got, const TensorView& want);
  Difference(const Tensor& got, const Tensor& want)
      : Difference(got.view(), want.view()) {}

  // Adds that of other elements.
  void Merge(const Difference& other);

  // Over the elements where both are finite.
  double relative_l2() const;

  // Holds if NaN and infinities match and, the flips and roundings apart, the
  // relative L2 error is within the tolerance and no single error is above
  // twice that share of the largest expected magnitude. The last rule catches a
  // few badly wrong elements. Errors are relative to at least `magnitude`, for
  // results that may cancel.
  absl::Status Check(Tolerance tolerance, double magnitude = 0) const;

 private:
  struct Magnitudes {
    void Add(double magnitude);
    void Merge(const Magnitudes& other);

    int64_t count = 0;
    double squares = 0;
    double largest = 0;
  };

  class Histogram {
   public:
    void Add(double error);
    void Merge(const Histogram& other);
    Magnitudes WithoutLargest(double count) const;

   private:
    std::array<Magnitudes, 64> by_exponent_;  // From 2^-40.
  };

  template <typename T>
  void AddRow(const T* got, const T* want, int64_t count);
  double FlipsAllowed(Tolerance tolerance) const;
  double RoundingsAllowed(Tolerance tolerance) const;

  DType dtype_ = kF64;  // Of the results.
  Histogram errors_;
  // What is left of each error after one step of an integer or a minifloat.
  Histogram past_a_step_;
  Magnitudes wanted_;
  int64_t wanted_zeros_ = 0;
  int64_t special_mismatches_ = 0;
};

// What rounding explains in each output: the error of each op's type, added in
// quadrature along the worst path. None on paths of integers alone.
std::vector<Tolerance> Tolerances(const Graph& graph, bool tf32);

}  // namespace sednn
