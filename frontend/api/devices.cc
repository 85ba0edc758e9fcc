#include "cudnn_frontend/devices.h"

#include "dnn/compiler/target.h"
#include "frontend/api/client_graph.h"
#include "frontend/api/handles.h"
#include "support/status.h"

#ifdef SEDNN_HAS_CUDA
#include <cudnn_version.h>
#else
#define CUDNN_VERSION 91400  // The least that sednn supports.
#endif

namespace cudnn_frontend {

using sednn::frontend::ToError;

KernelCache::KernelCache()
    : kernels_(std::make_shared<sednn::frontend::SharedKernels>()) {}

bool KernelCache::is_finalized() const { return !kernels_->empty(); }

error_t KernelCache::to_json(std::string& json) const {
  json = kernels_->Serialize();
  return {};
}

error_t KernelCache::from_json(const std::string& json) {
  return ToError(kernels_->Deserialize(json));
}

error_t DeviceProperties::build() {
  return ToError([&]() -> absl::Status {
    ASSIGN_OR_RETURN(
        const auto device,
        sednn::cli::Device::Open(
            name_.empty() ? sednn::frontend::CurrentDeviceName() : name_));
    ASSIGN_OR_RETURN(description_, sednn::cli::DescriptionFile(device));
    return absl::OkStatus();
  }());
}

error_t DeviceProperties::serialize(std::vector<uint8_t>& data) const {
  if (description_.empty()) return ToError(sednn::Invalid("call build first"));
  data.assign(description_.begin(), description_.end());
  return {};
}

error_t DeviceProperties::deserialize(const std::vector<uint8_t>& data) {
  const std::string text(data.begin(), data.end());
  const absl::Status status =
      sednn::cli::Device::FromDescription(text).status();
  if (status.ok()) description_ = text;
  return ToError(status);
}

namespace detail {

size_t get_backend_version() {
  static const size_t version = [] {
    const auto device =
        sednn::cli::Device::Open(sednn::frontend::CurrentDeviceName());
    const int loaded =
        device.ok() ? device->dnn->target().device.dnn_version : 0;
    return loaded > 0 ? loaded : CUDNN_VERSION;
  }();
  return version;
}

std::string convert_version_to_str(size_t version) {
  const size_t major = version < 10000 ? 1000 : 10000;  // 8.9.7 was 8907.
  return absl::StrCat(version / major, ".", version % major / 100, ".",
                      version % 100);
}

size_t get_element_size_in_bits(DataType_t type) {
  if (type == DataType_t::BOOLEAN) return 1;
  const auto dtype = sednn::frontend::ToDType(type);
  return dtype.ok() ? sednn::BitWidth(*dtype) : 0;
}

}  // namespace detail
}  // namespace cudnn_frontend
