#include "stream_executor/host/host_platform.h"

#include <unistd.h>

#include <cstdlib>
#include <fstream>

#include "absl/strings/ascii.h"
#include "stream_executor/host/host_command_buffer.h"
#include "stream_executor/host/host_stream.h"
#include "support/math.h"
#include "support/status.h"
#include "support/thread_pool.h"

namespace sednn::host {
namespace {

constexpr int64_t kAlignment = 256;

int64_t PagesToBytes(int name) { return sysconf(name) * sysconf(_SC_PAGESIZE); }

std::string CpuInfo(std::string_view key, std::string_view otherwise) {
  std::ifstream file("/proc/cpuinfo");
  for (std::string line; std::getline(file, line);) {
    if (!line.starts_with(key)) continue;
    return std::string(
        absl::StripAsciiWhitespace(line.substr(line.find(':') + 1)));
  }
  return std::string(otherwise);
}

class HostExecutor final : public StreamExecutor {
 public:
  using StreamExecutor::StreamExecutor;

  std::unique_ptr<ActivateContext> Activate() const override {
    return std::make_unique<ActivateContext>();
  }

  absl::StatusOr<std::unique_ptr<Stream>> CreateStream(Priority) override {
    return std::make_unique<HostStream>(this, streams_);
  }

  absl::StatusOr<std::unique_ptr<Stream>> WrapStream(void*) override {
    return Invalid("the host platform has no native streams to wrap");
  }

  absl::StatusOr<std::unique_ptr<Event>> CreateEvent() override {
    return std::make_unique<HostEvent>();
  }

  absl::StatusOr<std::unique_ptr<CommandBuffer>> CreateCommandBuffer(
      CommandBuffer::Mode mode) override {
    return std::make_unique<HostCommandBuffer>(this, mode);
  }

  absl::StatusOr<std::shared_ptr<const Kernel>> LoadKernel(
      const KernelSpec& spec) override {
    const auto* code = std::get_if<HostCode>(&spec);
    if (code == nullptr || *code == nullptr) {
      return Invalid("the host platform runs only host code");
    }
    return std::make_shared<HostKernel>(this, *code);
  }

  DeviceAddressBase Allocate(uint64_t size) override {
    if (size == 0 || size > GetDeviceDescription().memory_size) return {};
    void* memory = std::aligned_alloc(
        kAlignment, RoundUp(static_cast<int64_t>(size), kAlignment));
    return DeviceAddressBase(memory, memory == nullptr ? 0 : size);
  }

  void Deallocate(DeviceAddressBase* memory) override {
    std::free(memory->opaque());
    *memory = {};
  }

  absl::StatusOr<DeviceBuffer> HostMemoryAllocate(uint64_t size) override {
    return ExecutorAllocator(*this)(size);
  }

  bool DeviceMemoryUsage(int64_t* free, int64_t* total) const override {
    *free = PagesToBytes(_SC_AVPHYS_PAGES);
    *total = PagesToBytes(_SC_PHYS_PAGES);
    return true;
  }

  bool SynchronizeAllActivity() override {
    return streams_.queues().Synchronize();
  }

  bool CanEnablePeerAccessTo(StreamExecutor* other) override {
    return other == this;
  }

  absl::Status EnablePeerAccessTo(StreamExecutor* other) override {
    if (other == this) return absl::OkStatus();
    return Invalid("the host cannot address another platform's memory");
  }

 private:
  StreamSet streams_;
};

class HostPlatform final : public Platform {
 public:
  std::string Name() const override { return "Host"; }
  int VisibleDeviceCount() const override { return 1; }

 private:
  // The roofs are nominal: two fused multiply-adds per lane, and 32 bytes from
  // the cache, per core and cycle.
  absl::StatusOr<DeviceDescription> Describe(int) const override {
    const int lanes = __builtin_cpu_supports("avx512f") ? 16
                      : __builtin_cpu_supports("avx2")  ? 8
                                                        : 4;
    const int cores = AvailableCores();
    const double ghz =
        std::strtod(CpuInfo("cpu MHz", "3000").c_str(), nullptr) / 1000;
    return DeviceDescription{
        .name = CpuInfo("model name", "CPU"),
        .core_count = cores,
        .clock_rate_ghz = ghz,
        .memory_size = PagesToBytes(_SC_PHYS_PAGES),
        .memory_bandwidth = static_cast<int64_t>(32e9 * ghz * cores),
        .l2_cache_size = sysconf(_SC_LEVEL2_CACHE_SIZE),
        .throughput = {4 * lanes, 4 * lanes, 4 * lanes, 2 * lanes}};
  }

  absl::StatusOr<std::unique_ptr<StreamExecutor>> CreateExecutor(
      int ordinal, DeviceDescription description) override {
    return std::make_unique<HostExecutor>(this, ordinal,
                                          std::move(description));
  }
};

}  // namespace

Platform& GetHostPlatform() {
  static auto* const platform = new HostPlatform;
  return *platform;
}

}  // namespace sednn::host
