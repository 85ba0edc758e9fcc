#include "cuda/runtime/driver.h"

#include "cuda/runtime/capture.h"
#include "cuda/runtime/library.h"

namespace sednn::gpu {
namespace {

struct DriverApi {
  Library library{"libcuda.so.1", SEDNN_CUDA_LIBRARY_DIR};
  SEDNN_IMPORT(cuCtxFromGreenCtx);
  SEDNN_IMPORT(cuCtxGetCurrent);
  SEDNN_IMPORT(cuCtxGetDevice);
  SEDNN_IMPORT(cuCtxPopCurrent_v2);
  SEDNN_IMPORT(cuCtxPushCurrent_v2);
  SEDNN_IMPORT(cuDevicePrimaryCtxRetain);
  SEDNN_IMPORT(cuDevicePrimaryCtxRelease_v2);
  SEDNN_IMPORT(cuGreenCtxGetDevResource);
  SEDNN_IMPORT(cuStreamGetGreenCtx);
};

// An executor exists, so the driver has loaded.
const DriverApi& Driver() {
  static const DriverApi* const api = *Import<DriverApi>();
  return *api;
}

// It asks for the context first, since compute-sanitizer reports every call
// that fails.
bool HasContextOn(CUdevice device) {
  CUcontext context = nullptr;
  CUdevice current = -1;
  return Driver().cuCtxGetCurrent(&context) == CUDA_SUCCESS &&
         context != nullptr &&
         Driver().cuCtxGetDevice(&current) == CUDA_SUCCESS && current == device;
}

// Null if it has none. The stream's device is current.
CUgreenCtx GreenContextOf(const Stream& stream) {
  CUgreenCtx green = nullptr;
  return Driver().cuStreamGetGreenCtx(
             static_cast<CUstream>(stream.native_handle()), &green) ==
                 CUDA_SUCCESS
             ? green
             : nullptr;
}

}  // namespace

// Failures show in the next call.
ScopedDevice::ScopedDevice(const StreamExecutor& executor) {
  const DriverApi& driver = Driver();
  const CUdevice device = executor.device_ordinal();
  if (HasContextOn(device)) return;
  CUcontext primary = nullptr;
  if (driver.cuDevicePrimaryCtxRetain(&primary, device) != CUDA_SUCCESS) return;
  pushed_ += driver.cuCtxPushCurrent_v2(primary) == CUDA_SUCCESS;
  const RelaxedCapture relaxed;
  // The runtime holds it for the executor.
  driver.cuDevicePrimaryCtxRelease_v2(device);
}

ScopedDevice::ScopedDevice(const Stream& stream)
    : ScopedDevice(*stream.parent()) {
  CUcontext context = nullptr;
  if (CUgreenCtx green = GreenContextOf(stream);
      green != nullptr &&
      Driver().cuCtxFromGreenCtx(&context, green) == CUDA_SUCCESS)
    pushed_ += Driver().cuCtxPushCurrent_v2(context) == CUDA_SUCCESS;
}

ScopedDevice::~ScopedDevice() {
  for (; pushed_ > 0; --pushed_) Driver().cuCtxPopCurrent_v2(nullptr);
}

std::optional<int> MultiprocessorsOf(const Stream& stream) {
  const ScopedDevice active(*stream.parent());
  CUgreenCtx green = GreenContextOf(stream);
  CUdevResource resource;
  if (green == nullptr ||
      Driver().cuGreenCtxGetDevResource(
          green, &resource, CU_DEV_RESOURCE_TYPE_SM) != CUDA_SUCCESS)
    return std::nullopt;
  return static_cast<int>(resource.sm.smCount);
}

}  // namespace sednn::gpu
