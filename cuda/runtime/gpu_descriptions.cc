#include "cuda/runtime/gpu_descriptions.h"

#include "absl/log/check.h"
#include "absl/strings/match.h"
#include "absl/strings/strip.h"
#include "google/protobuf/util/json_util.h"
#include "proto/device.pb.h"
#include "support/status.h"

namespace sednn::gpu {
namespace {

constexpr int kVersion = 1;

DeviceDescription Gpu(std::string name, int compute_capability, int cores,
                      double ghz, int64_t gibibytes,
                      int64_t gigabytes_per_second, int64_t l2_mebibytes,
                      int64_t shared_kibibytes) {
  return {std::move(name),
          compute_capability,
          cores,
          ghz,
          gibibytes << 30,
          gigabytes_per_second * 1'000'000'000,
          l2_mebibytes << 20,
          shared_kibibytes << 10,
          ThroughputOf(compute_capability)};
}

}  // namespace

DeviceDescription::Throughput ThroughputOf(int compute_capability) {
  if (compute_capability == 80) return {2048, 1024, 128, 128};
  if (compute_capability == 90) return {4096, 2048, 256, 256};
  if (compute_capability / 10 == 10) return {8192, 4096, 256, 128};
  return {1024, 512, 256, 4};
}

const KnownGpu* FindKnownGpu(std::string_view nickname) {
  static const auto* const known = new std::vector<KnownGpu>{
      {"a100", false,
       Gpu("NVIDIA A100-SXM4-80GB", 80, 108, 1.41, 79, 2039, 40, 163)},
      {"h100", false,
       Gpu("NVIDIA H100 80GB HBM3", 90, 132, 1.98, 79, 3352, 50, 227)},
      {"h200", true, Gpu("NVIDIA H200", 90, 132, 1.98, 139, 4814, 60, 227)},
      {"b200", false, Gpu("NVIDIA B200", 100, 148, 1.965, 178, 8000, 126, 227)},
  };
  for (const KnownGpu& gpu : *known) {
    if (absl::EqualsIgnoreCase(gpu.nickname, nickname)) return &gpu;
  }
  return nullptr;
}

std::string ToJson(const DeviceDescription& gpu) {
  DeviceProto proto;
  proto.set_version(kVersion);
  proto.set_name(gpu.name);
  proto.set_compute_capability(gpu.compute_capability);
  proto.set_core_count(gpu.core_count);
  proto.set_clock_rate_ghz(gpu.clock_rate_ghz);
  proto.set_memory_size(gpu.memory_size);
  proto.set_memory_bandwidth(gpu.memory_bandwidth);
  proto.set_l2_cache_size(gpu.l2_cache_size);
  proto.set_shared_memory_per_block(gpu.shared_memory_per_block);
  std::string json;
  CHECK_OK(google::protobuf::util::MessageToJsonString(
      proto, &json,
      {.add_whitespace = true, .preserve_proto_field_names = true}));
  return json;
}

absl::StatusOr<DeviceDescription> GpuFromJson(std::string_view json) {
  DeviceProto proto;
  RETURN_IF_ERROR(google::protobuf::util::JsonStringToMessage(
      absl::StripPrefix(json, "\xEF\xBB\xBF"), &proto));
  if (proto.version() != kVersion) {
    return Invalid("the description has version %d; this release reads %d",
                   proto.version(), kVersion);
  }
  if (proto.core_count() <= 0 || !(proto.clock_rate_ghz() > 0) ||
      proto.clock_rate_ghz() > 100 || proto.memory_size() <= 0 ||
      proto.memory_bandwidth() <= 0 || proto.l2_cache_size() <= 0 ||
      proto.shared_memory_per_block() <= 0) {
    return Invalid("a figure of the description is missing or out of range");
  }
  return DeviceDescription{proto.name(),
                           proto.compute_capability(),
                           proto.core_count(),
                           proto.clock_rate_ghz(),
                           proto.memory_size(),
                           proto.memory_bandwidth(),
                           proto.l2_cache_size(),
                           proto.shared_memory_per_block(),
                           ThroughputOf(proto.compute_capability())};
}

}  // namespace sednn::gpu
