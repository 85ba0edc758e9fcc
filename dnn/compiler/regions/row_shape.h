#pragma once

#include "dnn/graph/graph.h"

namespace sednn {

// How a reduction divides its operand into rows.
class RowShape {
 public:
  RowShape(const Graph& graph, const Node& reduction);

  bool operator==(const RowShape&) const = default;

  const Dims& dims() const { return dims_; }
  int64_t rows() const { return Product(row_dims_); }
  int64_t length() const { return Product(dims_) / rows(); }

  // Whether a tensor that broadcasts to `dims()` has a value for each row.
  bool IsPerRow(const Dims& dims) const;
  // Whether, with these strides, neighbours in memory belong to one row.
  bool AreContiguous(const Dims& strides) const;

 private:
  Dims dims_;
  Dims row_dims_;  // With 1 on the reduced axes.
  Dims axes_;
};

}  // namespace sednn
