// XLA's descriptors of dense tensors of any rank. One that is malformed keeps
// the error for when it is used.
#pragma once

#include <cstdint>
#include <vector>

#include "absl/status/status.h"
#include "absl/types/span.h"
#include "dnn/descriptors.h"

namespace sednn::dnn {

// Of a dense tensor whose axes lie in `order`, outermost first. As in XLA, an
// axis of size 1 has the stride that a longer one would.
std::vector<int64_t> PackedStrides(const std::vector<int64_t>& dims,
                                   const std::vector<int64_t>& order);

class TensorDescriptor {
 public:
  // `minor_to_major[0]` is the axis of stride 1.
  static TensorDescriptor For(DataType type,
                              absl::Span<const int64_t> dimensions,
                              absl::Span<const int64_t> minor_to_major);

  const absl::Status& status() const { return status_; }
  DataType type() const { return type_; }
  int ndims() const { return static_cast<int>(dims_.size()); }
  const std::vector<int64_t>& dimensions() const { return dims_; }
  std::vector<int64_t> minor_to_major() const {
    return {order_.rbegin(), order_.rend()};
  }

  // By axis.
  std::vector<int64_t> GetLogicalStrides() const {
    return PackedStrides(dims_, order_);
  }
  // In the order of memory.
  std::vector<int64_t> GetPhysicalDimensionsMajorToMinor() const;
  std::vector<int64_t> GetPhysicalStridesMajorToMinor() const;

 private:
  friend class MatmulTensorDescriptor;

  DataType type_ = DataType::kFloat;
  std::vector<int64_t> dims_;
  std::vector<int64_t> order_;
  absl::Status status_;
};

class MatmulTensorDescriptor {
 public:
  static MatmulTensorDescriptor For(DataType type,
                                    absl::Span<const int64_t> dimensions,
                                    absl::Span<const int64_t> minor_to_major,
                                    absl::Span<const int64_t> batch_dims,
                                    absl::Span<const int64_t> contracting_dims);

  const absl::Status& status() const { return tensor_.status(); }
  DataType type() const { return tensor_.type(); }
  std::vector<int64_t> GetNonContractingDims() const { return others_; }

  // The same memory, with its axes as (batch, non-contracting, contracting) for
  // a left operand, and the last two groups swapped for a right one.
  TensorDescriptor AsOperand(bool is_lhs) const;
  std::vector<int64_t> GetCudnnCompatibleDimensions(bool is_lhs) const {
    return AsOperand(is_lhs).dimensions();
  }
  std::vector<int64_t> GetCudnnCompatibleStrides(bool is_lhs) const {
    return AsOperand(is_lhs).GetLogicalStrides();
  }

 private:
  TensorDescriptor tensor_;
  std::vector<int64_t> batch_;
  std::vector<int64_t> contracting_;
  std::vector<int64_t> others_;
};

}  // namespace sednn::dnn
