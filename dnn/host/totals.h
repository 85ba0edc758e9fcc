#pragma once

#include <variant>
#include <vector>

#include "dnn/host/row.h"

namespace sednn::host {

// The results of a reduction so far, in f64 or i64.
class Totals {
 public:
  Totals(const ReduceMode& mode, DType dtype, int64_t count);

  // Combines each term with its total in `to`, whose stride is 0 or 1.
  void Absorb(const Row& terms, const RowBlock& to);
  void Absorb(const Totals& later);
  // Makes one total of each `run`.
  void CombineNeighbours(int64_t run);

  // Turns the totals, of so many terms each, into results, which it owns.
  TensorView Finish(int64_t terms, Dims dims, Dims strides);

 private:
  const ReduceMode* mode_;
  const Reducer* reducer_;
  std::variant<std::vector<double>, std::vector<int64_t>> totals_;
};

}  // namespace sednn::host
