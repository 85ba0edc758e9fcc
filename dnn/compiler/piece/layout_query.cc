#include "dnn/compiler/piece/layout_query.h"

#include "dnn/graph/strides.h"
#include "dnn/ops/matmul.h"

namespace sednn {

std::optional<Dims> StridesForOneTallProduct(const LayoutQuery& query) {
  constexpr int64_t kShortRows = 512;
  constexpr int64_t kWideColumns = 256;  // Below, memory bounds the product.
  if (!query.node.op.As<MatmulOp>() || query.operand != 0) return std::nullopt;
  const TensorType& a = query.graph.type(query.value);
  const TensorType& b = query.graph.type(query.node.operands[1]);
  if (a.rank() < 3 || b.rank() < 2) return std::nullopt;
  const Dims rows(a.dims.begin(), a.dims.end() - 1);
  const bool shares_b = b.elements() == b.dims.end()[-2] * b.dims.back();
  if (!shares_b || b.dims.back() < kWideColumns || rows.back() >= kShortRows ||
      ReshapeStrides(rows, query.strides, {Product(rows)}))
    return std::nullopt;
  return RowMajorStrides(a.dims);
}

}  // namespace sednn
