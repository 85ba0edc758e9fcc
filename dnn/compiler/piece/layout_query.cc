#include "dnn/compiler/piece/layout_query.h"

#include <algorithm>

#include "dnn/compiler/piece/piece.h"
#include "dnn/graph/strides.h"
#include "dnn/ops/matmul.h"
#include "support/math.h"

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

Dims StridesOfAlignedLines(const TensorType& type, const Dims& strides,
                           int axis) {
  constexpr int64_t kCacheLine = 128;
  const int width = ByteWidth(type.dtype);
  bool aligned = type.dims[axis] == 1 || strides[axis] == 1;
  for (int other = 0; other < type.rank(); ++other) {
    if (other == axis || type.dims[other] == 1) continue;
    aligned &= strides[other] * width % kFullAlignment == 0 &&
               (strides[other] >= type.dims[axis] || other < type.rank() - 2);
  }
  if (aligned) return strides;
  Dims dims = type.dims;
  // Long lines are padded further, since those that straddle cache lines take
  // longer to copy.
  const int64_t bytes = dims[axis] * width;
  if (bytes % kFullAlignment != 0)
    dims[axis] =
        RoundUp(bytes, bytes > 8 * kCacheLine ? kCacheLine : kFullAlignment) /
        width;
  Dims order = RowMajorOrder(type.rank());
  std::swap(order[axis], order.back());
  return NormalizeStrides(type.dims, DenseStrides(dims, order));
}

std::optional<Dims> StridesForAlignedProduct(const LayoutQuery& query) {
  constexpr int64_t kLeastUses = 64;  // Of each element.
  constexpr double kLeastFlops = 1 << 28;
  const Graph& graph = query.graph;
  const Node& node = query.node;
  const auto* const op = node.op.As<MatmulOp>();
  if (op == nullptr || query.operand == kNone) return std::nullopt;
  const TensorType& type = graph.type(query.value);
  const double flops =
      node.op.Flops(graph.types(node.operands), graph.types(node.results));
  if (ByteWidth(type.dtype) > 2 || flops < kLeastFlops ||
      flops < 2.0 * kLeastUses * static_cast<double>(type.elements()))
    return std::nullopt;
  const int last = type.rank() - 1;
  // Operands of 8 bits are read only along the depth.
  const int axis = ByteWidth(type.dtype) == 1
                       ? last - query.operand
                       : last - (query.strides[last - 1] == 1);
  if (type.dims[axis] * ByteWidth(type.dtype) % kFullAlignment == 0)
    return std::nullopt;
  return StridesOfAlignedLines(type, query.strides, axis);
}

}  // namespace sednn
