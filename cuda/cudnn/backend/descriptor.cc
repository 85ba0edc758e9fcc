#include "cuda/cudnn/backend/descriptor.h"

#include "absl/strings/ascii.h"
#include "support/status.h"

namespace sednn::gpu::cudnn {

const CudnnApi& Api() { return **Import<CudnnApi>(); }

absl::Status ToStatus(cudnnStatus_t status, std::string_view action) {
  if (status == CUDNN_STATUS_SUCCESS) return absl::OkStatus();
  char detail[512] = {};
  Api().cudnnGetLastErrorString(detail, sizeof(detail) - 1);
  std::string message = absl::StrCat(
      action, ": ", Api().cudnnGetErrorString(status), " ", detail);
  absl::RemoveExtraAsciiWhitespace(&message);
  std::ranges::replace(message, '\n', ' ');

  const int category = CUDNN_STATUS_CATEGORY(status);
  if (status == CUDNN_STATUS_INTERNAL_ERROR_HOST_ALLOCATION_FAILED ||
      status == CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED) {
    return absl::ResourceExhaustedError(message);
  }
  if (category == CUDNN_STATUS_NOT_SUPPORTED ||
      category == CUDNN_STATUS_BAD_PARAM ||
      category == CUDNN_STATUS_INTERNAL_ERROR) {
    return absl::UnimplementedError(message);
  }
  return absl::InternalError(message);
}

AnyDescriptor::State::~State() {
  if (raw != nullptr) Api().cudnnBackendDestroyDescriptor(raw);
}

AnyDescriptor::AnyDescriptor(Kind kind) : state_(std::make_shared<State>()) {
  state_->status =
      ToStatus(Api().cudnnBackendCreateDescriptor(kind, &state_->raw),
               "creating a descriptor");
}

absl::Status AnyDescriptor::Finalize() const {
  if (state_->status.ok() && !state_->finalized) {
    state_->finalized = true;
    state_->status = ToStatus(Api().cudnnBackendFinalize(raw()), "cuDNN");
  }
  return state_->status;
}

void AnyDescriptor::SetRaw(cudnnBackendAttributeName_t id,
                           std::string_view name,
                           cudnnBackendAttributeType_t tag, size_t count,
                           const void* values) const {
  if (!state_->status.ok()) return;
  state_->status =
      ToStatus(Api().cudnnBackendSetAttribute(
                   raw(), id, tag, static_cast<int64_t>(count), values),
               name);
}

void AnyDescriptor::Link(cudnnBackendAttributeName_t id, std::string_view name,
                         const std::vector<AnyDescriptor>& others) const {
  std::vector<cudnnBackendDescriptor_t> raws;
  for (const AnyDescriptor& other : others) {
    state_->status.Update(other.Finalize());
    state_->linked.push_back(other);
    raws.push_back(other.raw());
  }
  SetRaw(id, name, CUDNN_TYPE_BACKEND_DESCRIPTOR, raws.size(),
         static_cast<const void*>(raws.data()));
}

absl::StatusOr<int64_t> AnyDescriptor::GetRaw(cudnnBackendAttributeName_t id,
                                              std::string_view name,
                                              cudnnBackendAttributeType_t tag,
                                              int64_t capacity,
                                              void* values) const {
  RETURN_IF_ERROR(state_->status);
  int64_t count = 0;
  RETURN_IF_ERROR(ToStatus(
      Api().cudnnBackendGetAttribute(raw(), id, tag, capacity, &count, values),
      name));
  return count;
}

}  // namespace sednn::gpu::cudnn
