#include "cuda/cudnn/backend/context.h"

#include <algorithm>

#include "cuda/runtime/capture.h"
#include "cuda/runtime/cuda_status.h"
#include "cuda/runtime/cuda_stream.h"
#include "cuda/runtime/stream_kernels.h"
#include "nlohmann/json.hpp"
#include "support/math.h"
#include "support/status.h"

namespace sednn::gpu::cudnn {
namespace {

constexpr int kOldestVersion = 91400;
constexpr int64_t kMemoryKilohertz = 3201000;  // An H200's.

// cuDNN needs every one of these keys. Those without a source in `device` are
// the same on all data-centre GPUs, or do not affect planning.
std::string DeviceJson(const DeviceDescription& device) {
  // In bits: what gives the device's bandwidth at two transfers per cycle.
  const int64_t bus_width = std::clamp<int64_t>(
      RoundUp(device.memory_bandwidth / (kMemoryKilohertz * 2000 / 8), 32), 32,
      1 << 20);
  const nlohmann::json json = {
      {"deviceName", device.name},
      {"deviceVer", device.compute_capability * 10},
      {"multiProcessorCount", device.core_count},
      {"smClockRateKHz", static_cast<int>(device.clock_rate_ghz * 1e6)},
      {"totalGlobalMem", device.memory_size},
      {"l2CacheSize", device.l2_cache_size},
      {"maxSharedMemoryPerBlockOptin", device.shared_memory_per_block},
      {"driverVer", CUDART_VERSION},
      {"memClockRateKHz", kMemoryKilohertz},
      {"memoryBusWidth", bus_width},
      {"maxGridSize", {2147483647, 65535, 65535}},
      {"maxBlockSize", {1024, 1024, 64}},
      {"warpSize", 32},
      {"regsPerBlock", 65536},
      {"maxRegistersPerSM", 65536},
      {"maxSharedMemoryPerBlock", 49152},
      {"reservedSharedMemoryPerBlock", 1024},
      {"maxCtasPerSM", 32},
      {"maxThreadsPerBlock", 1024},
      {"maxThreadsPerSM", 2048},
      {"supportCoopLaunch", 1},
      {"isTccDriver", 0},
      {"pciDeviceId", 0},
      {"cudaDeviceId", 0},
  };
  return json.dump();
}

std::string SonameOf(std::string_view part) {
  return absl::StrCat("libcudnn_", part, ".so.9");
}

absl::Status LoadSoname(const std::string& soname) {
  return WithContext(absl::StrCat("cuDNN ", LoadedCudnnVersion()),
                     Api().library.LoadCompanion(soname));
}

// cuDNN asks the loader for its parts by name, and fails much later if one
// comes from another installation. So all that lie beside it are loaded here.
absl::Status LoadAllParts() {
  // Other parts link these two, so they come first.
  RETURN_IF_ERROR(LoadPart("graph"));
  std::set<std::string> sonames = Api().library.Companions("libcudnn_");
  if (sonames.contains(SonameOf("ops"))) RETURN_IF_ERROR(LoadPart("ops"));

  // A missing one of these is an error.
  sonames.insert(SonameOf("engines_runtime_compiled"));
  const char* const config = std::getenv("CUDNN_LIB_CONFIG");
  for (const std::string_view part : {"engines_precompiled", "heuristic"}) {
    if (config != nullptr && std::string_view(config) == "GRAPH_JIT_ONLY") {
      sonames.erase(SonameOf(part));
    } else {
      sonames.insert(SonameOf(part));
    }
  }
  for (const std::string& soname : sonames) RETURN_IF_ERROR(LoadSoname(soname));
  return absl::OkStatus();
}

absl::StatusOr<cudnnHandle_t> NewHandle() {
  const RelaxedCapture relaxed;
  cudnnHandle_t handle = nullptr;
  const absl::Status status =
      ToStatus(Api().cudnnCreate(&handle), "cudnnCreate");
  if (!status.ok()) return absl::InternalError(status.message());
  return handle;
}

}  // namespace

absl::Status LoadPart(std::string_view name) {
  return LoadSoname(SonameOf(name));
}

absl::StatusOr<std::shared_ptr<Context>> Context::Create(
    const DeviceDescription& device, StreamExecutor* executor) {
  if (executor == nullptr) LoadDriverOrStub();
  RETURN_IF_ERROR(Import<CudnnApi>().status());
  RETURN_IF_ERROR(LoadAllParts());
  const int version = LoadedCudnnVersion();
  if (version < kOldestVersion) {
    return absl::FailedPreconditionError(
        absl::StrFormat("cuDNN %d is loaded; sednn needs %d or later", version,
                        kOldestVersion));
  }
  auto context = std::make_shared<Context>();
  context->installation_ = {version, device.compute_capability};
  context->executor_ = executor;
  if (executor == nullptr) {
    const std::string json = DeviceJson(device);
    RETURN_IF_ERROR(
        context->description_.emplace().SetAll(kDeviceJson, json).Finalize());
  } else {
    const ScopedDevice active(*executor);
    ASSIGN_OR_RETURN(context->fence_,
                     executor->LoadKernel(LinkedCode{FenceKernel()}));
    ASSIGN_OR_RETURN(cudnnHandle_t first, NewHandle());
    context->idle_.push_back(first);
  }
  return context;
}

Context::~Context() {
  if (executor_ == nullptr) return;
  const ScopedDevice active(*executor_);
  for (const Launcher& launcher : launchers_) idle_.push_back(launcher.handle);
  for (cudnnHandle_t handle : idle_) Api().cudnnDestroy(handle);
}

absl::StatusOr<cudnnHandle_t> Context::TakeHandle() {
  if (idle_.empty()) return NewHandle();
  cudnnHandle_t handle = idle_.back();
  idle_.pop_back();
  return handle;
}

absl::Status Context::WithHandle(
    absl::FunctionRef<absl::Status(cudnnHandle_t)> work, bool compiles) {
  constexpr std::chrono::milliseconds kPatience(200);
  if (executor_ == nullptr) return work(nullptr);
  const ScopedDevice active(*executor_);
  std::unique_lock lock(pool_mutex_);
  if (!compiles)
    returned_.wait_for(lock, kPatience,
                       [&] { return !idle_.empty() || lent_ == 0; });
  ASSIGN_OR_RETURN(cudnnHandle_t handle, TakeHandle());
  ++lent_;
  lock.unlock();
  const absl::Status status = work(handle);
  lock.lock();
  --lent_;
  idle_.push_back(handle);
  returned_.notify_one();
  return status;
}

absl::StatusOr<Context::Launcher*> Context::LauncherOfThisThread() {
  thread_local const auto this_thread = std::make_shared<const char>();
  std::unique_lock lock(launchers_mutex_);
  Launcher* vacant = nullptr;
  for (Launcher& launcher : launchers_) {
    if (launcher.thread.lock() == this_thread) return &launcher;
    if (launcher.thread.expired()) vacant = &launcher;
  }
  if (vacant == nullptr) {
    lock.unlock();
    std::unique_lock pool_lock(pool_mutex_);
    ASSIGN_OR_RETURN(cudnnHandle_t fresh, TakeHandle());
    pool_lock.unlock();
    lock.lock();
    vacant = &launchers_.emplace_back(Launcher{fresh});
  }
  vacant->thread = this_thread;
  return vacant;
}

absl::Status Context::Launch(
    Stream& stream, absl::FunctionRef<absl::Status(cudnnHandle_t)> launch) {
  const ScopedDevice active(*executor_);
  ASSIGN_OR_RETURN(Launcher* const launcher, LauncherOfThisThread());
  // cuDNN chooses other helper streams for a capture.
  std::optional<unsigned long long> id;
  if (!stream.IsCapturing())
    RETURN_IF_ERROR(
        CUDA_CALL(cudaStreamGetId, NativeHandle(stream), &id.emplace()));
  if (!id || id != launcher->stream) {
    launcher->stream.reset();
    RETURN_IF_ERROR(CUDNN_CALL(Api(), cudnnSetStream, launcher->handle,
                               NativeHandle(stream)));
    launcher->stream = id;
  }
  return launch(launcher->handle);
}

}  // namespace sednn::gpu::cudnn
