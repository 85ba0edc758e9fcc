#pragma once

#include <cstdint>
#include <vector>

#include "absl/status/status.h"
#include "dnn/graph/graph.h"
#include "dnn/graph/tensor.h"
#include "support/thread_pool.h"

namespace sednn {

// How far results are from the expected ones.
class Difference {
 public:
  Difference() = default;
  // Of two tensors with the same dims.
  Difference(const Tensor& got, const Tensor& want) {
    Add(got.view(), want.view());
  }

  void Add(const TensorView& got, const TensorView& want,
           const ThreadPool* pool = nullptr);

  // Over the elements where both are finite.
  double relative_l2() const;

  // Holds if NaN and infinities match exactly, the relative L2 error is at most
  // `tolerance`, and no single error is above twice that share of the largest
  // expected magnitude. The last rule catches a few badly wrong elements.
  absl::Status Check(double tolerance) const;

 private:
  void Add(double got, double want);
  void Merge(const Difference& other);

  double error_squares_ = 0;
  double want_squares_ = 0;
  double largest_error_ = 0;
  double largest_want_ = 0;
  int64_t special_mismatches_ = 0;
};

// The relative error that rounding explains in each output: that of each op's
// type, added in quadrature along the worst path. 0 for integer paths.
std::vector<double> Tolerances(const Graph& graph, bool tf32);

}  // namespace sednn
