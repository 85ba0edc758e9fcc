#include "cuda/runtime/cuda_platform.h"

#include "cuda/runtime/capture.h"
#include "cuda/runtime/cuda_command_buffer.h"
#include "cuda/runtime/cuda_kernel.h"
#include "cuda/runtime/cuda_status.h"
#include "cuda/runtime/cuda_stream.h"
#include "cuda/runtime/gpu_descriptions.h"
#include "cuda/runtime/vendor_apis.h"
#include "support/status.h"

namespace sednn::gpu {
namespace {

absl::StatusOr<int> NativePriority(StreamExecutor::Priority priority) {
  if (const int* number = std::get_if<int>(&priority)) return *number;
  int lowest = 0;
  int highest = 0;
  RETURN_IF_ERROR(
      CUDA_CALL(cudaDeviceGetStreamPriorityRange, &lowest, &highest));
  const auto named = std::get<StreamPriority>(priority);
  if (named == StreamPriority::Default) return 0;
  return named == StreamPriority::Lowest ? lowest : highest;
}

class CudaExecutor final : public StreamExecutor {
 public:
  using StreamExecutor::StreamExecutor;

  std::unique_ptr<ActivateContext> Activate() const override {
    return std::make_unique<ScopedDevice>(*this);
  }

  absl::StatusOr<std::unique_ptr<Stream>> CreateStream(
      Priority priority) override {
    const ScopedDevice active(*this);
    ASSIGN_OR_RETURN(const int number, NativePriority(priority));
    cudaStream_t stream = nullptr;
    RETURN_IF_ERROR(CUDA_CALL(cudaStreamCreateWithPriority, &stream,
                              cudaStreamNonBlocking, number));
    return std::make_unique<CudaStream>(this, stream, /*owned=*/true);
  }

  absl::StatusOr<std::unique_ptr<Stream>> WrapStream(void* handle) override {
    return std::make_unique<CudaStream>(this, static_cast<cudaStream_t>(handle),
                                        /*owned=*/false);
  }

  absl::StatusOr<std::unique_ptr<Event>> CreateEvent() override {
    return CudaEvent::Create(*this, /*timed=*/false);
  }

  absl::StatusOr<std::unique_ptr<CommandBuffer>> CreateCommandBuffer(
      CommandBuffer::Mode mode) override {
    return std::make_unique<CudaCommandBuffer>(this, mode);
  }

  absl::StatusOr<std::shared_ptr<const Kernel>> LoadKernel(
      const KernelSpec& spec) override {
    return CudaKernel::Load(*this, spec);
  }

  DeviceAddressBase Allocate(uint64_t size) override {
    const ScopedDevice active(*this);
    const RelaxedCapture relaxed;
    void* memory = nullptr;
    if (!CUDA_CALL(cudaMalloc, &memory, size).ok()) return {};
    return DeviceAddressBase(memory, size);
  }

  void Deallocate(DeviceAddressBase* memory) override {
    const ScopedDevice active(*this);
    const RelaxedCapture relaxed;
    CUDA_CALL(cudaFree, memory->opaque()).IgnoreError();
    *memory = {};
  }

  absl::StatusOr<DeviceBuffer> HostMemoryAllocate(uint64_t size) override {
    const ScopedDevice active(*this);
    void* memory = nullptr;
    RETURN_IF_ERROR(
        CUDA_CALL(cudaHostAlloc, &memory, size, cudaHostAllocPortable));
    return DeviceBuffer(DeviceAddressBase(memory, size), [this](void* pinned) {
      const ScopedDevice active(*this);
      const RelaxedCapture relaxed;
      CUDA_CALL(cudaFreeHost, pinned).IgnoreError();
    });
  }

  // Synchronizing the device would spoil every capture. Freeing memory waits
  // for it too, and spoils none.
  void Release(absl::FunctionRef<void()> release) override {
    const ScopedDevice active(*this);
    const RelaxedCapture relaxed;
    DeviceAddressBase byte = Allocate(1);
    Deallocate(&byte);
    release();
  }

  bool DeviceMemoryUsage(int64_t* free, int64_t* total) const override {
    const ScopedDevice active(*this);
    const RelaxedCapture relaxed;
    size_t free_bytes = 0;
    size_t total_bytes = 0;
    if (!CUDA_CALL(cudaMemGetInfo, &free_bytes, &total_bytes).ok())
      return false;
    *free = static_cast<int64_t>(free_bytes);
    *total = static_cast<int64_t>(total_bytes);
    return true;
  }

  bool SynchronizeAllActivity() override {
    const ScopedDevice active(*this);
    return CUDA_CALL(cudaDeviceSynchronize).ok();
  }

  bool CanEnablePeerAccessTo(StreamExecutor* other) override {
    if (other == this) return true;
    int can = 0;
    return other->GetPlatform() == GetPlatform() &&
           CUDA_CALL(cudaDeviceCanAccessPeer, &can, device_ordinal(),
                     other->device_ordinal())
               .ok() &&
           can != 0;
  }

  absl::Status EnablePeerAccessTo(StreamExecutor* other) override {
    if (other == this) return absl::OkStatus();
    if (!CanEnablePeerAccessTo(other)) {
      return Invalid("this device cannot address the other's memory");
    }
    const ScopedDevice active(*this);
    const cudaError_t error =
        cudaDeviceEnablePeerAccess(other->device_ordinal(), 0);
    const absl::Status status = ToStatus(error, "cudaDeviceEnablePeerAccess");
    return error == cudaErrorPeerAccessAlreadyEnabled ? absl::OkStatus()
                                                      : status;
  }
};

class CudaPlatform final : public Platform {
 public:
  std::string Name() const override { return "CUDA"; }

  int VisibleDeviceCount() const override {
    int count = 0;
    return CUDA_CALL(cudaGetDeviceCount, &count).ok() ? count : 0;
  }

 private:
  absl::Status CheckDriver() const override {
    int count = 0;
    const cudaError_t error = cudaGetDeviceCount(&count);
    const absl::Status status = ToStatus(error, "CUDA's driver cannot be used");
    int version = 0;
    cudaDriverGetVersion(&version);
    if (status.ok() || version == 0 || error == cudaErrorNoDevice ||
        error == cudaErrorStubLibrary)
      return absl::OkStatus();
    if (error != cudaErrorInsufficientDriver)
      return absl::FailedPreconditionError(status.message());
    return absl::FailedPreconditionError(absl::StrFormat(
        "the NVIDIA driver is too old: it is for CUDA %d.%d, and sednn needs "
        "one for CUDA %d or later",
        version / 1000, version % 1000 / 10, CUDART_VERSION / 1000));
  }

  absl::StatusOr<DeviceDescription> Describe(int ordinal) const override {
    cudaDeviceProp device = {};
    int clock_khz = 0;
    int memory_khz = 0;
    RETURN_IF_ERROR(CUDA_CALL(cudaGetDeviceProperties, &device, ordinal));
    RETURN_IF_ERROR(CUDA_CALL(cudaDeviceGetAttribute, &clock_khz,
                              cudaDevAttrClockRate, ordinal));
    RETURN_IF_ERROR(CUDA_CALL(cudaDeviceGetAttribute, &memory_khz,
                              cudaDevAttrMemoryClockRate, ordinal));
    const int capability = device.major * 10 + device.minor;
    DeviceDescription description = {
        .name = device.name,
        .compute_capability = capability,
        .core_count = device.multiProcessorCount,
        .clock_rate_ghz = clock_khz / 1e6,
        .memory_size = static_cast<int64_t>(device.totalGlobalMem),
        // Two transfers per cycle.
        .memory_bandwidth =
            int64_t{2000} * memory_khz * device.memoryBusWidth / 8,
        .l2_cache_size = device.l2CacheSize,
        .shared_memory_per_block =
            static_cast<int64_t>(device.sharedMemPerBlockOptin),
        .throughput = ThroughputOf(capability)};
    RETURN_IF_ERROR(
        CUDA_CALL(cudaDriverGetVersion, &description.driver_version));
    RETURN_IF_ERROR(
        CUDA_CALL(cudaRuntimeGetVersion, &description.runtime_version));
    description.dnn_version = LoadedCudnnVersion();
    return description;
  }

  absl::StatusOr<std::unique_ptr<StreamExecutor>> CreateExecutor(
      int ordinal, DeviceDescription description) override {
    RETURN_IF_ERROR(CUDA_CALL(cudaInitDevice, ordinal, 0, 0));
    return std::make_unique<CudaExecutor>(this, ordinal,
                                          std::move(description));
  }
};

}  // namespace

Platform& GetCudaPlatform() {
  static auto* const platform = new CudaPlatform;
  return *platform;
}

}  // namespace sednn::gpu
