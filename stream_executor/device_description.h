#pragma once

#include <cstdint>
#include <string>

namespace sednn {

// What planning needs to know about a device, which need not be present.
struct DeviceDescription {
  std::string name;
  int compute_capability = 0;  // 90 for sm_90; 0 on the host.
  int core_count = 0;          // Multiprocessors, or CPU cores.
  double clock_rate_ghz = 0;
  int64_t memory_size = 0;       // Bytes.
  int64_t memory_bandwidth = 0;  // Bytes per second.
  int64_t l2_cache_size = 0;
  int64_t shared_memory_per_block = 0;  // With the opt-in.

  // Peak floating-point operations per core and clock cycle, in products.
  struct Throughput {
    int f16 = 0;  // Also bf16.
    int tf32 = 0;
    int f32 = 0;
    int f64 = 0;
  } throughput;

  // As the libraries report them (13000, 91900); 0 where there is none.
  int driver_version = 0;
  int runtime_version = 0;
  int dnn_version = 0;
};

// With them come dependent launch and tensor maps.
inline bool HasClusters(const DeviceDescription& device) {
  return device.compute_capability >= 90;
}

}  // namespace sednn
