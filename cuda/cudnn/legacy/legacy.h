// What the steps on cuDNN's legacy API share.
#pragma once

#include <cudnn_adv.h>

#include <memory>

#include "cuda/cudnn/backend/context.h"
#include "dnn/compiler/target.h"
#include "support/status.h"

namespace sednn::gpu::cudnn {

struct LegacyApi {
  Library library{"libcudnn.so.9", SEDNN_CUDNN_LIBRARY_DIR};
  SEDNN_IMPORT(cudnnCreateTensorDescriptor);
  SEDNN_IMPORT(cudnnDestroyTensorDescriptor);
  SEDNN_IMPORT(cudnnSetTensorNdDescriptor);
  SEDNN_IMPORT(cudnnCreateDropoutDescriptor);
  SEDNN_IMPORT(cudnnDestroyDropoutDescriptor);
  SEDNN_IMPORT(cudnnSetDropoutDescriptor);
  SEDNN_IMPORT(cudnnCreateRNNDescriptor);
  SEDNN_IMPORT(cudnnDestroyRNNDescriptor);
  SEDNN_IMPORT(cudnnSetRNNDescriptor_v8);
  SEDNN_IMPORT(cudnnCreateRNNDataDescriptor);
  SEDNN_IMPORT(cudnnDestroyRNNDataDescriptor);
  SEDNN_IMPORT(cudnnSetRNNDataDescriptor);
  SEDNN_IMPORT(cudnnGetRNNTempSpaceSizes);
  SEDNN_IMPORT(cudnnGetRNNWeightSpaceSize);
  SEDNN_IMPORT(cudnnGetRNNWeightParams);
  SEDNN_IMPORT(cudnnRNNForward);
  SEDNN_IMPORT(cudnnRNNBackwardData_v8);
  SEDNN_IMPORT(cudnnRNNBackwardWeights_v8);
  SEDNN_IMPORT(cudnnCreateCTCLossDescriptor);
  SEDNN_IMPORT(cudnnDestroyCTCLossDescriptor);
  SEDNN_IMPORT(cudnnSetCTCLossDescriptor_v9);
  SEDNN_IMPORT(cudnnGetCTCLossWorkspaceSize_v8);
  SEDNN_IMPORT(cudnnCTCLoss_v8);
};

// These must have been imported.
inline const LegacyApi& Legacy() { return **Import<LegacyApi>(); }

template <typename T>
absl::StatusOr<std::shared_ptr<T>> Create(cudnnStatus_t (*create)(T**),
                                          cudnnStatus_t (*destroy)(T*)) {
  T* raw = nullptr;
  RETURN_IF_ERROR(ToStatus(create(&raw), "creating a descriptor"));
  return std::shared_ptr<T>(raw, destroy);
}

using LegacyTensor = std::shared_ptr<cudnnTensorStruct>;
absl::StatusOr<LegacyTensor> RowMajorTensor(const TensorType& type);

// Where the operands and results of a piece's op lie, by their names: in ports,
// or in the workspace.
class Places {
 public:
  explicit Places(const Piece& piece);

  // Gives an offset in the workspace.
  int64_t Take(int64_t bytes);
  // For what cuDNN must write, if it is no port.
  void Ensure(std::string_view name, int64_t bytes);
  int64_t workspace_size() const { return size_; }

  // Null if it lies nowhere.
  void* Find(std::string_view name, absl::Span<void* const> operands,
             void* workspace) const;

 private:
  ByName<int> ports_;
  ByName<int64_t> spare_;
  int64_t size_ = 0;
};

// 0 unless cuDNN takes the network in both directions.
int64_t RnnReserveBytes(const std::shared_ptr<Context>& context,
                        const RnnAttributes& rnn, const TensorType& x);

// Each takes a piece that is its op alone, with dense and aligned ports.
absl::StatusOr<std::vector<Plan>> RnnPlans(Installation installation,
                                           const Piece& piece);
absl::StatusOr<std::unique_ptr<Step>> BuildRnn(
    const std::shared_ptr<Context>& context, const Piece& piece,
    const Plan& plan);
absl::StatusOr<std::vector<Plan>> CtcPlans(const Piece& piece);
absl::StatusOr<std::unique_ptr<Step>> BuildCtc(
    const std::shared_ptr<Context>& context, const Piece& piece,
    const Plan& plan);

}  // namespace sednn::gpu::cudnn
