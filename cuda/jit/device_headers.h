// The files of cuda/device, which the build puts into the library for NVRTC.
#pragma once

#include <string>

#include "absl/types/span.h"

namespace sednn::gpu {

struct DeviceHeader {
  const char* path;  // As it is included.
  const char* text;
};

absl::Span<const DeviceHeader> DeviceHeaders();

// Changes with any of them.
const std::string& DeviceHeadersHash();

}  // namespace sednn::gpu
