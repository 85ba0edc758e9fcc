#include "dnn/compiler/layout_rules.h"

#include <algorithm>
#include <array>

#include "dnn/compiler/piece/piece.h"
#include "dnn/graph/strides.h"
#include "dnn/ops/ops.h"

namespace sednn {
namespace {

// Rows that are contiguous along `axis`, apart, and aligned if they can be.
bool HasRowsAlong(int axis, const TensorType& type, const Dims& strides) {
  if (type.dims[axis] > 1 && strides[axis] != 1) return false;
  const int64_t width = ByteWidth(type.dtype);
  const bool can_align = type.dims[axis] * width % kFullAlignment == 0;
  for (int other = 0; other < type.rank(); ++other) {
    if (other == axis || type.dims[other] == 1) continue;
    if (strides[other] < type.dims[axis] ||
        (can_align && strides[other] * width % kFullAlignment != 0)) {
      return false;
    }
  }
  return true;
}

bool IsProduct(const Op& op) {
  return op.As<MatmulOp>() != nullptr || op.As<GroupedMatmulOp>() != nullptr;
}

bool NeedsRowMajor(const Op& op) {
  return op.As<RnnOp>() || op.As<CtcLossOp>() || op.As<GroupSumOp>();
}

// Tensor cores read operands of 8 bits only along the depth, and so do grouped
// products their weights.
bool NeedsRowsAlongDepth(const Op& op, int slot, const TensorType& type) {
  return IsProduct(op) && (slot == 0 || slot == 1) &&
         (ByteWidth(type.dtype) == 1 || op.As<GroupedMatmulOp>() != nullptr);
}

// BLAS takes row- or column-major matrices, a fixed step apart.
bool SuitsProduct(const Op& op, int slot, const TensorType& type,
                  const Dims& strides) {
  if (type.rank() < 2) return false;
  const Dims batch(type.dims.begin(), type.dims.end() - 2);
  const auto along = [&](int from_end) {
    return HasRowsAlong(type.rank() - 1 - from_end, type, strides);
  };
  return (NeedsRowsAlongDepth(op, slot, type) ? along(slot)
                                              : along(0) || along(1)) &&
         ReshapeStrides(batch, strides, {Product(batch)}).has_value();
}

// Whether a tensor with a row per query or key is packed. A result is if the
// operand with the same rows is.
bool IsPackedBatch(const AttentionOp& op, int slot, const TensorType& type) {
  const auto packed = [&](std::string_view name) {
    return op.StorageOf(name) == RowStorage::kPacked;
  };
  if (slot != kNone) return packed(op.Info().operands[slot].name);
  return std::ranges::any_of(
      std::array{"q", "k", "v"}, [&](std::string_view name) {
        const Dims& dims = op.operand_types.at(name).dims;
        return packed(name) && type.rank() >= 3 &&
               std::equal(dims.begin(), dims.begin() + 3, type.dims.begin());
      });
}

// Rows of heads may lie anywhere. In a packed batch a token's heads lie
// together.
bool SuitsAttention(const AttentionOp& op, int slot, const TensorType& type,
                    const Dims& strides) {
  if (type.rank() != 4 || !HasRowsAlong(3, type, strides)) return false;
  return !IsPackedBatch(op, slot, type) ||
         (slot != kNone && (type.dims[1] == 1 || strides[1] == type.dims[3]));
}

// A norm's gradient that sums along each row, for dx, and across the rows, for
// the parameters. Only kernels for dense rows do both in one pass.
bool SumsBothWays(const Graph& graph, const Node& node) {
  const auto* op = node.op.As<NormBackwardOp>();
  return op != nullptr &&
         (op->norm == Norm::kLayer || op->norm == Norm::kRms) &&
         graph.IsUsed(node.results[0]) &&
         std::any_of(node.results.begin() + 1, node.results.end(),
                     [&](ValueId id) { return graph.IsUsed(id); });
}

Dims OrderAfterReduction(const ReduceOp& op, Dims order) {
  if (op.keep_dims) return order;
  std::erase_if(order, [&](int64_t axis) { return op.Reduces(axis); });
  for (int64_t& axis : order) {
    axis -= std::ranges::lower_bound(op.axes, axis) - op.axes.begin();
  }
  return order;
}

// The axes of the indices take the place of `axis`. But if that is the
// innermost, nothing is read in order anyway, and the result is row-major.
Dims OrderAfterGather(int64_t axis, int indices_rank, const Dims& order) {
  Dims result;
  for (const int64_t own : order) {
    if (own != axis)
      result.push_back(own < axis ? own : own + indices_rank - 1);
    for (int i = 0; own == axis && i < indices_rank; ++i)
      result.push_back(axis + i);
  }
  if (order.back() == axis) std::ranges::sort(result);
  return result;
}

}  // namespace

bool Cross(const Dims& dims, const Dims& strides, const Dims& other_strides) {
  constexpr int64_t kLeastElements = 1 << 16;
  constexpr int64_t kLeastLine = 16;
  const auto line_of = [&](const Dims& of) {
    for (int axis = 0; axis < std::ssize(dims); ++axis) {
      if (of[axis] == 1 && dims[axis] >= kLeastLine) return axis;
    }
    return kNone;
  };
  const int a = line_of(strides);
  const int b = line_of(other_strides);
  return Product(dims) >= kLeastElements && a != kNone && b != kNone &&
         strides[b] > 1 && other_strides[a] > 1;
}

bool IsPickyAbout(const Op& op, int position) {
  if (const auto* dequantize = op.As<BlockDequantizeOp>()) {
    return dequantize->tiled && position == 1;
  }
  if (op.As<AttentionOp>()) return !op.spec(position).by_keyword();
  return op.kind() == OpKind::kAnchor &&
         op.spec(position).role != OperandSpec::kParameter;
}

bool Suits(const Op& op, int slot, const TensorType& type,
           const Dims& strides) {
  if (strides == RepackedStrides(op, slot, type)) return true;
  if (IsProduct(op)) return SuitsProduct(op, slot, type, strides);
  if (const auto* attention = op.As<AttentionOp>())
    return SuitsAttention(*attention, slot, type, strides);
  return !op.As<ConvOp>() && !NeedsRowMajor(op) &&
         (!op.As<BlockDequantizeOp>() || slot == kNone);
}

Dims RepackedStrides(const Op& op, int slot, const TensorType& type) {
  if (op.As<ConvOp>()) return ChannelsLastStrides(type.dims);
  Dims order = RowMajorOrder(type.rank());
  if (slot == 1 && NeedsRowsAlongDepth(op, slot, type)) {
    std::swap(order.back(), order.end()[-2]);
  }
  const auto* attention = op.As<AttentionOp>();
  if (attention != nullptr && IsPackedBatch(*attention, slot, type))
    std::swap(order[1], order[2]);
  return DenseStrides(type.dims, order);
}

bool WantsRowMajor(const Graph& graph, const Node& node, ValueId value,
                   const Dims& strides) {
  return SumsBothWays(graph, node) && !ConstantValue(graph, value) &&
         strides != RowMajorStrides(graph.type(value).dims);
}

Dims ResultStrides(const Op& op, const TensorType& result,
                   const Types& operands,
                   const std::vector<Dims>& operand_strides) {
  const Dims& dims = result.dims;
  const auto order_of = [&](size_t i) {
    return OrderOf(operands[i].dims, operand_strides[i]);
  };
  if (const auto* reduce = op.As<ReduceOp>()) {
    return DenseStrides(dims, OrderAfterReduction(*reduce, order_of(0)));
  }
  if (const auto* gather = op.As<GatherOp>()) {
    return DenseStrides(
        dims, OrderAfterGather(gather->axis, operands[1].rank(), order_of(0)));
  }
  if (op.As<ConvOp>() || IsProduct(op) || NeedsRowMajor(op))
    return RepackedStrides(op, kNone, result);
  if (op.As<AttentionOp>()) {
    for (size_t i = 0;
         i < operands.size() && !op.spec(static_cast<int>(i)).by_keyword();
         ++i) {
      if (operands[i].rank() != 4 || dims.size() != 4 ||
          !std::equal(dims.begin(), dims.end() - 1, operands[i].dims.begin()))
        continue;
      if (Dims strides = DenseStrides(dims, order_of(i));
          Suits(op, kNone, result, strides))
        return strides;
    }
    return RepackedStrides(op, kNone, result);
  }
  for (size_t i = 0; i < operands.size(); ++i) {
    const bool whole = op.kind() == OpKind::kPointwise
                           ? operands[i].dims == dims
                           : operands[i].dims.size() == dims.size();
    if (!whole || operand_strides[i] == Dims(dims.size())) continue;
    // If another operand is row-major, so is the result: this loop reads
    // permuted rows at full speed, and most kernels after it would not.
    if (op.kind() == OpKind::kPointwise && operand_strides[i].back() == 1 &&
        std::ranges::count(operand_strides, RowMajorStrides(dims)) > 0) {
      break;
    }
    return DenseStrides(dims, order_of(i));
  }
  return RowMajorStrides(dims);
}

std::optional<Placement> PlaceView(const Op& view, const Dims& operand_dims,
                                   const Dims& dims, Placement operand) {
  Dims& strides = operand.strides;
  if (const auto* transpose = view.As<TransposeOp>()) {
    strides = Permute(strides, transpose->order);
  } else if (const auto* slice = view.As<SliceOp>()) {
    for (size_t axis = 0; axis < dims.size(); ++axis) {
      operand.offset += slice->start[axis] * strides[axis];
      strides[axis] *= slice->step[axis];
    }
  } else if (view.As<BroadcastOp>()) {
    strides =
        BroadcastStrides(operand_dims, strides, static_cast<int>(dims.size()));
  } else if (auto reshaped = ReshapeStrides(operand_dims, strides, dims)) {
    strides = *std::move(reshaped);
  } else {
    return std::nullopt;
  }
  strides = NormalizeStrides(dims, strides);
  return operand;
}

std::optional<Dims> StridesBeforeView(const Op& view, const Dims& operand_dims,
                                      const Dims& dims, const Dims& strides) {
  if (const auto* transpose = view.As<TransposeOp>()) {
    return Permute(strides, InversePermutation(transpose->order));
  }
  if (view.As<ReshapeOp>()) {
    return ReshapeStrides(dims, strides, operand_dims);
  }
  return std::nullopt;
}

}  // namespace sednn
