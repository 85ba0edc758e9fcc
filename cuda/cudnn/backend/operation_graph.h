#pragma once

#include <cuda_runtime_api.h>

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "cuda/codegen/attention/prologue.h"
#include "cuda/cudnn/backend/attributes.h"
#include "cuda/runtime/kernel_step.h"
#include "dnn/compiler/piece/piece.h"

namespace sednn::gpu::cudnn {

// Where the tensor of a uid is found at launch.
struct Binding {
  enum Source : uint8_t { kOperand, kLiteral, kScratch };

  int64_t uid;
  Source source;
  // A position among the step's operands, a number's bits, or an offset in the
  // workspace.
  int64_t value;
};

// A kernel of cuda/cudnn/guards, which runs before the plan or after it. Its
// workspace starts with the scratch tensors.
struct Guard {
  const void* kernel;
  LaunchDimensions dimensions;
  ArgumentWriter arguments;
  bool follows = false;
};

// Which of the graphs that compute a piece to make. Only attention has several.
struct Form {
  // Masks by length even if all samples are full.
  bool pads = false;
  // Sums dq in a fixed order, with a workspace of 2 bytes per score.
  bool ordered = false;
};

// A piece in cuDNN's terms. Each operation returns its last argument, which is
// its result. Errors wait for `Finish`.
class OperationGraph {
 public:
  OperationGraph(const Piece& piece, Form form) : piece_(piece), form_(form) {}

  const Piece& piece() const { return piece_; }
  Form form() const { return form_; }

  // A port of the piece, seen with these dims and strides. cuDNN reads a layout
  // from axes of size 1 too, so those get their strides from `order`.
  TensorDesc Port(ValueId id, const Dims& dims, Dims strides,
                  const Dims& order);
  // Dense, unless it has `strides`.
  TensorDesc Virtual(cudnnDataType_t type, const Dims& dims, const Dims& order,
                     const Dims& strides = {});
  // In the step's workspace, for a result that cuDNN must write and nothing
  // reads. A ragged one has fewer `elements` than its dims say.
  TensorDesc Scratch(DType dtype, const Dims& dims, const Dims& order,
                     std::optional<int64_t> elements = std::nullopt);
  // In the workspace too, and computed there before the plan runs.
  TensorDesc Table(DType dtype, const Dims& dims, AttentionTerm compute);
  // The same, for guards alone. Each gives an offset in the workspace.
  int64_t Reserve(int64_t bytes);
  int64_t ReserveTable(DType dtype, const Dims& dims, AttentionTerm compute);
  TensorDesc Literal(float value, int rank = 4);
  TensorDesc Count(int64_t value, cudnnDataType_t type = CUDNN_DATA_INT64);
  // A constant or an f32 scalar of the piece.
  TensorDesc Parameter(ValueId id, int rank = 4);

  TensorDesc Pointwise(cudnnPointwiseMode_t mode,
                       const std::vector<TensorDesc>& in, const TensorDesc& y,
                       cudnnDataType_t compute = CUDNN_DATA_FLOAT,
                       std::optional<int64_t> axis = std::nullopt);
  TensorDesc Reduce(cudnnReduceTensorOp_t mode, const TensorDesc& x,
                    const TensorDesc& y);
  // `operation` may have attributes set already.
  TensorDesc Matmul(const TensorDesc& a, const TensorDesc& b,
                    const TensorDesc& c,
                    cudnnDataType_t compute = CUDNN_DATA_FLOAT,
                    const MatmulOpDesc& operation = {});
  void Add(const AnyDescriptor& operation) { operations_.push_back(operation); }
  void AddGuard(Guard guard) { guards_.push_back(std::move(guard)); }

  // Keeps the first error for `status` and `Finish`.
  void Fail(const absl::Status& error) { status_.Update(error); }
  const absl::Status& status() const { return status_; }

  // `handle` is null for a described device. With `dynamic_shapes` plans may
  // share their kernels, but fewer engines take the graph.
  absl::StatusOr<GraphDesc> Finish(cudnnHandle_t handle,
                                   bool dynamic_shapes = false) const;

  const std::vector<Binding>& bindings() const { return bindings_; }
  const std::vector<AttentionPrologue::Table>& tables() const {
    return tables_;
  }
  const std::vector<Guard>& guards() const { return guards_; }
  // At the start of the workspace. The next scratch tensor will lie there.
  int64_t scratch_size() const { return scratch_size_; }
  // Differs between two lowerings of one piece if their tensors do.
  std::string Fingerprint() const;
  // Equal for lowerings that differ only in sizes above 1.
  std::string Topology() const;

 private:
  enum class Place : uint8_t { kDevice, kVirtual, kHost };

  TensorDesc InWorkspace(int64_t offset, DType dtype, const Dims& dims,
                         const Dims& order);
  TensorDesc Tensor(cudnnDataType_t type, const Dims& dims, Dims strides,
                    const Dims& order, Place place);

  const Piece& piece_;
  Form form_;
  absl::Status status_;
  int64_t last_uid_ = 0;
  int64_t scratch_size_ = 0;
  std::vector<AnyDescriptor> operations_;
  std::vector<Binding> bindings_;
  std::vector<AttentionPrologue::Table> tables_;
  std::vector<Guard> guards_;
  std::string trace_;
  std::string topology_;
};

cudnnDataType_t ToCudnnType(DType dtype);

}  // namespace sednn::gpu::cudnn
