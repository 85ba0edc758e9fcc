#include "stream_executor/stream_executor.h"

#include "stream_executor/platform.h"
#include "stream_executor/plugin_registry.h"
#include "support/status.h"

namespace sednn {

absl::Status StreamExecutor::SynchronousMemcpy(DeviceAddressBase* to,
                                               const void* from,
                                               uint64_t size) {
  ASSIGN_OR_RETURN(std::unique_ptr<Stream> stream, CreateStream());
  RETURN_IF_ERROR(stream->Memcpy(to, from, size));
  return stream->BlockHostUntilDone();
}

absl::Status StreamExecutor::SynchronousMemcpy(void* to,
                                               const DeviceAddressBase& from,
                                               uint64_t size) {
  ASSIGN_OR_RETURN(std::unique_ptr<Stream> stream, CreateStream());
  RETURN_IF_ERROR(stream->Memcpy(to, from, size));
  return stream->BlockHostUntilDone();
}

absl::Status StreamExecutor::DnnStatus() {
  std::call_once(dnn_once_, [this] {
    const auto factory =
        PluginRegistry::Instance()->GetFactory<PluginRegistry::DnnFactory>(
            platform_->id());
    dnn_ = factory.ok() ? (*factory)(this) : factory.status();
  });
  return dnn_.status();
}

dnn::DnnSupport* StreamExecutor::AsDnn() {
  return DnnStatus().ok() ? dnn_->get() : nullptr;
}

}  // namespace sednn
