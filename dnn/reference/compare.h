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
  // The share of elements that may differ by any amount, because an operand
  // within its own tolerance lay on the other side of a step.
  double flips = 0;
};

// How far results are from the expected ones.
class Difference {
 public:
  Difference() = default;
  // Of two tensors with the same dims.
  Difference(const TensorView& got, const TensorView& want);
  Difference(const Tensor& got, const Tensor& want)
      : Difference(got.view(), want.view()) {}

  // Adds that of other elements.
  void Merge(const Difference& other);

  // Over the elements where both are finite.
  double relative_l2() const;

  // Holds if NaN and infinities match and, the flips apart, the relative L2
  // error is within the tolerance and no single error is above twice that share
  // of the largest expected magnitude. The last rule catches a few badly wrong
  // elements. Errors are relative to at least `magnitude`, for results that may
  // cancel.
  absl::Status Check(Tolerance tolerance, double magnitude = 0) const;

 private:
  struct Values {
    void Add(double magnitude);
    void Merge(const Values& other);

    int64_t count = 0;
    double squares = 0;
    double largest = 0;
  };

  void AddRow(const double* got, const double* want, int64_t count,
              DType got_type);
  Values ErrorsWithout(double share) const;

  std::array<Values, 64> errors_;  // By exponent, from 2^-40.
  Values wanted_;
  int64_t special_mismatches_ = 0;
};

// What rounding explains in each output: the error of each op's type, added in
// quadrature along the worst path. None on paths of integers alone.
std::vector<Tolerance> Tolerances(const Graph& graph, bool tf32);

}  // namespace sednn
