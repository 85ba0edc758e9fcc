#include "frontend/api/handles.h"

#include <dlfcn.h>

#include "support/status.h"

namespace sednn::frontend {
namespace {

// Of a library that the process has loaded already, or else null. Such a
// library stays loaded while its handles and contexts live.
template <typename Function>
Function* LoadedFunction(const char* library, const char* name) {
  void* address = dlsym(RTLD_DEFAULT, name);
  void* loaded = address ? nullptr : dlopen(library, RTLD_NOW | RTLD_NOLOAD);
  if (loaded != nullptr) {
    address = dlsym(loaded, name);
    dlclose(loaded);
  }
  return reinterpret_cast<Function*>(address);
}

}  // namespace

std::string CurrentDeviceName() {
  auto* const get = LoadedFunction<int(int*)>("libcuda.so.1", "cuCtxGetDevice");
  int ordinal = 0;
  if (get == nullptr || get(&ordinal) != 0) return "auto";
  return absl::StrCat("cuda:", ordinal);
}

DevicePtr ToDevicePtr(const std::shared_ptr<cli::Device>& device) {
  return {device, device->dnn};
}

absl::StatusOr<DevicePtr> ToDevicePtr(absl::StatusOr<cli::Device> device) {
  RETURN_IF_ERROR(device.status());
  return ToDevicePtr(std::make_shared<cli::Device>(*std::move(device)));
}

absl::StatusOr<std::unique_ptr<Stream>> StreamOfHandle(
    const dnn::DnnSupport& device, cudnnHandle_t handle) {
  ASSIGN_OR_RETURN(StreamExecutor* const executor, ExecutorFor(device));
  if (!IsGpu(device)) return executor->CreateStream();
  void* stream = nullptr;
  if (handle != nullptr) {
    // The GPU's plugin has loaded cuDNN, if the client had not.
    static auto* const get = LoadedFunction<int(cudnnHandle_t, void**)>(
        "libcudnn.so.9", "cudnnGetStream");
    if (get == nullptr || get(handle, &stream) != 0)
      return Invalid("cudnnGetStream gives no stream for the handle");
  }
  return executor->WrapStream(stream);
}

}  // namespace sednn::frontend
