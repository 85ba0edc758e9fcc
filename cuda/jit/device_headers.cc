#include "cuda/jit/device_headers.h"

#include "absl/base/no_destructor.h"
#include "support/hash.h"

namespace sednn::gpu {

absl::Span<const DeviceHeader> DeviceHeaders() {
  static constexpr DeviceHeader kHeaders[] = {
#include "cuda/jit/device_headers.inc"
  };
  return kHeaders;
}

const std::string& DeviceHeadersHash() {
  static const absl::NoDestructor<std::string> hash([] {
    std::string all;
    for (const DeviceHeader& header : DeviceHeaders()) all += header.text;
    return StableHash(all);
  }());
  return *hash;
}

}  // namespace sednn::gpu
