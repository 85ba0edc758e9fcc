#include "dnn/tensor_descriptor.h"

#include <algorithm>
#include <ranges>

#include "dnn/graph/strides.h"
#include "support/status.h"

namespace sednn::dnn {
namespace {

bool ListsEachAxisOnce(const Dims& axes, int rank) {
  return std::ranges::is_permutation(axes, RowMajorOrder(rank));
}

Dims Joined(std::initializer_list<Dims> lists) {
  Dims all;
  for (const Dims& list : lists)
    all.insert(all.end(), list.begin(), list.end());
  return all;
}

}  // namespace

Dims PackedStrides(const Dims& dims, const Dims& order) {
  Dims strides(dims.size());
  uint64_t next = 1;  // Sizes that nothing has checked may wrap.
  for (const int64_t axis : std::views::reverse(order)) {
    strides[axis] = static_cast<int64_t>(next);
    next *= dims[axis];
  }
  return strides;
}

TensorDescriptor TensorDescriptor::For(
    DataType type, absl::Span<const int64_t> dimensions,
    absl::Span<const int64_t> minor_to_major) {
  TensorDescriptor tensor;
  tensor.type_ = type;
  tensor.dims_.assign(dimensions.begin(), dimensions.end());
  tensor.order_.assign(minor_to_major.rbegin(), minor_to_major.rend());
  tensor.status_ = TensorType{kF32, tensor.dims_}.Validate();
  if (!ListsEachAxisOnce(tensor.order_, tensor.ndims())) {
    tensor.status_.Update(
        Invalid("minor_to_major %s must list each of %d axes once",
                ToString(tensor.minor_to_major()), tensor.ndims()));
    tensor.order_ = RowMajorOrder(tensor.ndims());
  }
  return tensor;
}

Dims TensorDescriptor::GetPhysicalDimensionsMajorToMinor() const {
  return Permute(dims_, order_);
}
Dims TensorDescriptor::GetPhysicalStridesMajorToMinor() const {
  return Permute(GetLogicalStrides(), order_);
}

MatmulTensorDescriptor MatmulTensorDescriptor::For(
    DataType type, absl::Span<const int64_t> dimensions,
    absl::Span<const int64_t> minor_to_major,
    absl::Span<const int64_t> batch_dims,
    absl::Span<const int64_t> contracting_dims) {
  MatmulTensorDescriptor matmul;
  matmul.tensor_ = TensorDescriptor::For(type, dimensions, minor_to_major);
  matmul.batch_.assign(batch_dims.begin(), batch_dims.end());
  matmul.contracting_.assign(contracting_dims.begin(), contracting_dims.end());
  const Dims named = Joined({matmul.batch_, matmul.contracting_});
  matmul.others_ = RowMajorOrder(matmul.tensor_.ndims());
  std::erase_if(matmul.others_, [&](int64_t axis) {
    return std::ranges::count(named, axis) > 0;
  });
  if (!ListsEachAxisOnce(Joined({named, matmul.others_}),
                         matmul.tensor_.ndims())) {
    matmul.tensor_.status_.Update(Invalid(
        "the batch and contracting axes %s must be distinct, and below %d",
        ToString(named), matmul.tensor_.ndims()));
  }
  return matmul;
}

TensorDescriptor MatmulTensorDescriptor::AsOperand(bool is_lhs) const {
  if (!status().ok()) return tensor_;
  const Dims axes = is_lhs ? Joined({batch_, others_, contracting_})
                           : Joined({batch_, contracting_, others_});
  return TensorDescriptor::For(
      type(), Permute(tensor_.dims_, axes),
      Permute(InversePermutation(axes), tensor_.minor_to_major()));
}

}  // namespace sednn::dnn
