#pragma once

#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "cuda/cudnn/attributes.h"
#include "dnn/compiler/piece.h"

namespace sednn::gpu::cudnn {

// Where the tensor of a uid is found at launch.
struct Binding {
  int64_t uid;
  int operand;    // Among the step's operands, or kNone for `literal`.
  float literal;  // Passed by value.
};

// A piece in cuDNN's terms. Each operation returns its last argument, which is
// its result. Errors wait for `Finish`.
class OperationGraph {
 public:
  explicit OperationGraph(const Piece& piece) : piece_(piece) {}

  const Piece& piece() const { return piece_; }

  // A port of the piece, seen with these dims and strides. cuDNN reads a layout
  // from axes of size 1 too, so those get their strides from `order`.
  TensorDesc Port(ValueId id, const Dims& dims, Dims strides,
                  const Dims& order);
  TensorDesc Virtual(cudnnDataType_t type, const Dims& dims, const Dims& order);
  TensorDesc Literal(float value);
  // A constant or an f32 scalar of the piece; anything else is declined.
  absl::StatusOr<TensorDesc> Parameter(ValueId id);

  TensorDesc Pointwise(cudnnPointwiseMode_t mode,
                       const std::vector<TensorDesc>& in, const TensorDesc& y,
                       std::optional<int64_t> axis = std::nullopt);
  TensorDesc Reduce(cudnnReduceTensorOp_t mode, const TensorDesc& x,
                    const TensorDesc& y);
  TensorDesc Matmul(const TensorDesc& a, const TensorDesc& b,
                    const TensorDesc& c);
  void Add(const AnyDescriptor& operation) { operations_.push_back(operation); }

  // `handle` is null for a described device.
  absl::StatusOr<GraphDesc> Finish(cudnnHandle_t handle) const;

  const std::vector<Binding>& bindings() const { return bindings_; }
  // Differs between two lowerings of one piece if their tensors do.
  std::string Fingerprint() const;

 private:
  enum class Place : uint8_t { kDevice, kVirtual, kHost };

  TensorDesc Tensor(cudnnDataType_t type, const Dims& dims, Dims strides,
                    const Dims& order, Place place);

  const Piece& piece_;
  int64_t last_uid_ = 0;
  std::vector<AnyDescriptor> operations_;
  std::vector<Binding> bindings_;
  std::string trace_;
};

// For a float type.
cudnnDataType_t ToCudnnType(DType dtype);

}  // namespace sednn::gpu::cudnn
