#include "cli/device.h"

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/strip.h"
#include "dnn/compiler/target.h"
#include "stream_executor/host/host_platform.h"
#include "support/file.h"
#include "support/status.h"

#ifdef SEDNN_HAS_CUDA
#include "cuda/cuda_dnn.h"
#include "cuda/runtime/cuda_platform.h"
#include "cuda/runtime/gpu_descriptions.h"
#endif

namespace sednn::cli {
namespace {

absl::StatusOr<Device> OpenPresent(std::string_view name, Platform& platform,
                                   int ordinal) {
  ASSIGN_OR_RETURN(StreamExecutor* const executor,
                   platform.ExecutorForDevice(ordinal));
  RETURN_IF_ERROR(executor->DnnStatus());
  return Device{
      std::string(name),
      absl::StrCat(name, " (", executor->GetDeviceDescription().name, ")"),
      executor->AsDnn()};
}

#ifdef SEDNN_HAS_CUDA

Platform* GpuPlatform() { return &gpu::GetCudaPlatform(); }

absl::StatusOr<Device> OpenAbsent(const DeviceDescription& description,
                                  bool measured) {
  Device device = {description.name,
                   absl::StrCat(description.name, " (described)")};
  if (!measured)
    device.notes.emplace_back("This GPU's figures come from its data sheet.");
  device.notes.emplace_back(
      "A described GPU is offered fewer plans than a real one, and none is "
      "timed.");
  device.described = std::make_unique<gpu::CudnnSupport>(description);
  device.dnn = device.described.get();
  RETURN_IF_ERROR(device.dnn->Init());
  return device;
}

absl::StatusOr<Device> OpenJson(std::string_view json) {
  ASSIGN_OR_RETURN(const DeviceDescription description, gpu::GpuFromJson(json));
  return OpenAbsent(description, /*measured=*/true);
}

absl::StatusOr<Device> OpenDescribed(const std::string& name) {
  if (const gpu::KnownGpu* known = gpu::FindKnownGpu(name))
    return OpenAbsent(known->description, known->measured);
  const auto file = ReadFile(name, [](std::string_view) { return 1 << 20; });
  if (file.ok()) return WithContext(name, OpenJson(*file));
  return Invalid(
      "the device %s is not auto, cpu, cuda:N, a100, h100, h200, b200 or a "
      "readable file",
      name);
}

std::string GpuJson(const DeviceDescription& gpu) { return gpu::ToJson(gpu); }

#else

Platform* GpuPlatform() { return nullptr; }

absl::StatusOr<Device> OpenDescribed(const std::string& name) {
  return Invalid("the device %s: %s, so it takes only auto and cpu", name,
                 WhyNoGpu());
}

absl::StatusOr<Device> OpenJson(std::string_view) {
  return Invalid("%s", WhyNoGpu());
}

std::string GpuJson(const DeviceDescription&) { return ""; }

#endif

int GpuCount() {
  return GpuPlatform() ? GpuPlatform()->VisibleDeviceCount() : 0;
}

// Fails if there is a driver that cannot be used, as one that is too old.
absl::Status CheckDriver() {
  Platform* const gpus = GpuPlatform();
  if (gpus == nullptr || gpus->VisibleDeviceCount() > 0)
    return absl::OkStatus();
  const absl::Status status = gpus->ExecutorForDevice(0).status();
  return absl::IsNotFound(status) ? absl::OkStatus() : status;
}

}  // namespace

std::string WhyNoGpu() {
  if (GpuPlatform() == nullptr) return "this build has no CUDA backend";
  const absl::Status driver = CheckDriver();
  return driver.ok() ? "no NVIDIA driver or GPU was found"
                     : std::string(driver.message());
}

absl::StatusOr<Device> Device::Open(const std::string& name) {
  std::string plain = absl::AsciiStrToLower(name);
  if (plain == "auto") {
    if (const absl::Status driver = CheckDriver(); !driver.ok()) {
      return absl::FailedPreconditionError(absl::StrCat(
          driver.message(), "; to do without the GPU, ask for the device cpu"));
    }
    plain = GpuCount() > 0 ? "cuda:0" : "cpu";
  }
  if (plain == "cuda") plain = "cuda:0";
  if (plain == "cpu") return OpenPresent(plain, host::GetHostPlatform(), 0);
  if (!plain.starts_with("cuda:")) return OpenDescribed(name);
  int ordinal = 0;
  if (!absl::SimpleAtoi(absl::StripPrefix(plain, "cuda:"), &ordinal) ||
      ordinal < 0) {
    return Invalid("the device %s: in cuda:N, N is a GPU's number", name);
  }
  RETURN_IF_ERROR(CheckDriver());
  if (ordinal >= GpuCount()) {
    return Invalid("the device %s: %s", name,
                   GpuCount() == 0 ? WhyNoGpu() : "see `sednn devices`");
  }
  return OpenPresent(plain, *GpuPlatform(), ordinal);
}

absl::StatusOr<Device> Device::FromDescription(std::string_view json) {
  return OpenJson(json);
}

std::vector<std::pair<std::string, DeviceDescription>> PresentDevices() {
  std::vector<std::pair<std::string, DeviceDescription>> devices;
  const auto add = [&](std::string name, const Platform& platform,
                       int ordinal) {
    if (auto description = platform.DescriptionForDevice(ordinal);
        description.ok()) {
      devices.emplace_back(std::move(name), *std::move(description));
    }
  };
  add("cpu", host::GetHostPlatform(), 0);
  const Platform* const gpus = GpuPlatform();
  for (int i = 0; gpus != nullptr && i < gpus->VisibleDeviceCount(); ++i) {
    add(absl::StrCat("cuda:", i), *gpus, i);
  }
  return devices;
}

absl::StatusOr<std::string> DescriptionFile(const Device& device) {
  const DeviceDescription& description = device.dnn->target().device;
  if (description.compute_capability == 0) {
    return Invalid("only a GPU can be described, not %s", device.label);
  }
  return GpuJson(description);
}

}  // namespace sednn::cli
