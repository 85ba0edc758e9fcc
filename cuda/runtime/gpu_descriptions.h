// GPUs that can be planned for without being present.
#pragma once

#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "stream_executor/device_description.h"

namespace sednn::gpu {

struct KnownGpu {
  std::string_view nickname;
  bool measured;  // False if its figures come from a data sheet.
  DeviceDescription description;
};

// a100, h100, h200 or b200, in any letter case. Null for any other name.
const KnownGpu* FindKnownGpu(std::string_view nickname);

// The JSON of `DeviceProto`. Versions are left out: they belong to a process.
std::string ToJson(const DeviceDescription& gpu);
absl::StatusOr<DeviceDescription> GpuFromJson(std::string_view json);

DeviceDescription::Throughput ThroughputOf(int compute_capability);

}  // namespace sednn::gpu
