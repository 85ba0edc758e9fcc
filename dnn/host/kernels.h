// A kernel per op. Each computes in the accumulator type and rounds once.
#pragma once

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

// elementwise.cc
void Run(const PointwiseOp& op, const Call& call);
void Run(const ConvertOp& op, const Call& call);
void Run(const IotaOp& op, const Call& call);
void Run(const ConcatenateOp& op, const Call& call);
void Run(const PadOp& op, const Call& call);
void Run(const GatherOp& op, const Call& call);
void Run(const ReduceOp& op, const Call& call);
void Run(const PoolOp& op, const Call& call);

// products.cc
void Run(const MatmulOp& op, const Call& call);
void Run(const ConvOp& op, const Call& call);
void Run(const AttentionOp& op, const Call& call);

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

// How a window slides over an image [N, C, spatial...].
class Window {
 public:
  Window(const TensorView& x, const TensorView& y, const Dims& taps,
         const ConvOp& motion)
      : x_(x), y_(y), motion_(motion), positions_(y.type.dims) {
    positions_[1] = 1;
    for (int64_t i = 0; i < Product(taps); ++i)
      taps_.push_back(IndexAt(i, taps));
  }

  // Of the window, over the whole batch.
  int64_t positions() const { return Product(positions_); }

  // Calls `visit(offset in x)` for each tap of the window at `position`, with
  // -1 for padding. Returns the offset in y. Both are those of channel 0.
  template <typename Visitor>
  int64_t Visit(int64_t position, Visitor visit) const {
    const Dims index = IndexAt(position, positions_);
    for (const Dims& tap : taps_) {
      int64_t offset = index[0] * x_.strides[0];
      for (size_t i = 0; i < tap.size() && offset >= 0; ++i) {
        const int64_t at = index[i + 2] * motion_.stride[i] -
                           motion_.padding[i] + tap[i] * motion_.dilation[i];
        const bool inside = at >= 0 && at < x_.type.dims[i + 2];
        offset = inside ? offset + at * x_.strides[i + 2] : -1;
      }
      visit(offset);
    }
    return OffsetOf(index, y_.strides);
  }

 private:
  const TensorView& x_;
  const TensorView& y_;
  ConvOp motion_;
  Dims positions_;
  std::vector<Dims> taps_;
};

}  // namespace sednn::host
