// A kernel for each op that no loop holds. Each computes in the accumulator
// type and rounds once.
#pragma once

#include <type_traits>
#include <vector>

#include "dnn/graph/strided_loop.h"
#include "dnn/ops/ops.h"
#include "support/thread_pool.h"

namespace sednn::host {

struct Call {
  std::vector<TensorView> in;
  std::vector<TensorView> out;  // An unused result has no data.
  const ThreadPool& pool;
};

// copies.cc
void Run(const ConcatenateOp& op, const Call& call);
void Run(const PadOp& op, const Call& call);

// indexing.cc
void Run(const ScatterOp& op, const Call& call);
void Run(const DynamicUpdateSliceOp& op, const Call& call);

// lines.cc
void Run(const SortOp& op, const Call& call);
void Run(const CumsumOp& op, const Call& call);

// softmax.cc and channel_norms.cc. These take only dense tensors of f32, with
// one layout for all that have the dims of x. For a row's norm it is row-major,
// and for an instance or group norm that or channels-last.
void Run(const SoftmaxOp& op, const Call& call);
void Run(const SoftmaxBackwardOp& op, const Call& call);
void Run(const ArgExtremeOp& op, const Call& call);
void Run(const NormOp& op, const Call& call);
void Run(const NormBackwardOp& op, const Call& call);
void Run(const GroupNormOp& op, const Call& call);
void Run(const GroupNormBackwardOp& op, const Call& call);

// In the file of each op's name.
void Run(const MatmulOp& op, const Call& call);
void Run(const GroupedMatmulOp& op, const Call& call);
void Run(const ConvOp& op, const Call& call);
void Run(const PoolOp& op, const Call& call);
void Run(const PoolBackwardOp& op, const Call& call);
void Run(const AttentionOp& op, const Call& call);
void Run(const GroupSumOp& op, const Call& call);

// For float, double and int64_t.
template <typename T>
inline constexpr DType kDTypeOf = std::is_integral_v<T>      ? kI64
                                  : std::is_same_v<T, float> ? kF32
                                                             : kF64;

// Calls `function.operator()<Word>()` with an integer type as wide as `dtype`.
template <typename Function>
void WithWord(DType dtype, Function function) {
  switch (ByteWidth(dtype)) {
    case 1:
      return function.template operator()<uint8_t>();
    case 2:
      return function.template operator()<uint16_t>();
    case 4:
      return function.template operator()<uint32_t>();
    default:
      return function.template operator()<uint64_t>();
  }
}

// The index of the element at a row-major position.
inline Dims IndexAt(int64_t position, const Dims& dims) {
  Dims index(dims.size());
  for (int axis = static_cast<int>(dims.size()) - 1; axis >= 0; --axis) {
    index[axis] = position % dims[axis];
    position /= dims[axis];
  }
  return index;
}

// `index` may leave out trailing axes.
inline int64_t OffsetOf(const Dims& index, const Dims& strides) {
  int64_t offset = 0;
  for (size_t i = 0; i < index.size(); ++i) offset += index[i] * strides[i];
  return offset;
}

// The part of `whole` that has `dims` and starts `offset` elements in.
inline TensorView Part(const TensorView& whole, Dims dims, int64_t offset) {
  return {
      {whole.type.dtype, std::move(dims)},
      whole.strides,
      static_cast<char*>(whole.data) + offset * ByteWidth(whole.type.dtype)};
}

inline void FillWith(Number value, const TensorView& to,
                     const ThreadPool* pool) {
  int64_t element = 0;
  value.Store(to.type.dtype, &element);
  CopyElements({to.type, Dims(to.type.rank()), &element}, to, pool);
}

}  // namespace sednn::host
