#include "dnn/compiler/regions/row_shape.h"

#include <algorithm>
#include <ranges>

#include "dnn/graph/strides.h"
#include "dnn/ops/reduce.h"

namespace sednn {

RowShape::RowShape(const Graph& graph, const Node& reduction)
    : dims_(graph.type(reduction.operands[0]).dims),
      row_dims_(dims_),
      axes_(reduction.op.As<ReduceOp>()->axes) {
  for (const int64_t axis : axes_) row_dims_[axis] = 1;
}

bool RowShape::IsPerRow(const Dims& dims) const {
  return Product(dims) == rows() &&
         std::equal(dims.rbegin(), dims.rend(), row_dims_.rbegin());
}

bool RowShape::AreContiguous(const Dims& strides) const {
  const Dims order = OrderOf(dims_, strides);
  for (const int64_t axis : std::views::reverse(order)) {
    if (dims_[axis] > 1) return row_dims_[axis] == 1;
  }
  return true;
}

}  // namespace sednn
