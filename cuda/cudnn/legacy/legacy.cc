#include "cuda/cudnn/legacy/legacy.h"

#include "cuda/cudnn/backend/operation_graph.h"
#include "dnn/compiler/program/program.h"
#include "support/math.h"

namespace sednn::gpu::cudnn {

absl::StatusOr<LegacyTensor> RowMajorTensor(const TensorType& type) {
  const std::vector<int> dims(type.dims.begin(), type.dims.end());
  // Not `RowMajorStrides`: this API refuses a stride of 0 on an axis of size 1.
  std::vector<int> strides(dims.size(), 1);
  for (int i = type.rank() - 1; i > 0; --i)
    strides[i - 1] = strides[i] * dims[i];
  ASSIGN_OR_RETURN(LegacyTensor tensor,
                   Create(Legacy().cudnnCreateTensorDescriptor,
                          Legacy().cudnnDestroyTensorDescriptor));
  RETURN_IF_ERROR(CUDNN_CALL(Legacy(), cudnnSetTensorNdDescriptor, tensor.get(),
                             ToCudnnType(type.dtype), type.rank(), dims.data(),
                             strides.data()));
  return tensor;
}

Places::Places(const Piece& piece) {
  const Node& node = piece.Head();
  for (const auto& [name, id] : node.op.Named(node.operands))
    ports_[name] = piece.OperandOf(id);
  for (size_t i = 0; i < node.results.size(); ++i) {
    // A reserve is the only result of bytes, and has no fixed position.
    const bool reserve = piece.graph.type(node.results[i]).dtype == kU8;
    if (const int port = piece.OperandOf(node.results[i]); port != kNone)
      ports_[reserve ? "reserve" : node.op.info().results[i]] = port;
  }
}

int64_t Places::Take(int64_t bytes) {
  return std::exchange(size_, size_ + RoundUp(bytes, kWorkspaceAlignment));
}

void Places::Ensure(std::string_view name, int64_t bytes) {
  if (!ports_.contains(name)) spare_[name] = Take(bytes);
}

void* Places::Find(std::string_view name, absl::Span<void* const> operands,
                   void* workspace) const {
  if (ports_.contains(name)) return operands[ports_.at(name)];
  return spare_.contains(name) ? static_cast<char*>(workspace) + spare_.at(name)
                               : nullptr;
}

}  // namespace sednn::gpu::cudnn
