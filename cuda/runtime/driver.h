// What only the CUDA driver can say: which context a thread or a stream has.
#pragma once

#include <cuda.h>

#include <optional>

#include "stream_executor/stream_executor.h"

namespace sednn::gpu {

// A caller's own context on the device stays current. Otherwise the primary one
// is, until this ends. Every call into CUDA needs one: on a thread without a
// context, the runtime would create that of GPU 0.
class ScopedDevice final : public ActivateContext {
 public:
  explicit ScopedDevice(const StreamExecutor& executor);
  // The same, but the stream's green context if it has one.
  explicit ScopedDevice(const Stream& stream);
  ScopedDevice(const ScopedDevice&) = delete;
  ScopedDevice& operator=(const ScopedDevice&) = delete;
  ~ScopedDevice() override;

 private:
  int pushed_ = 0;
};

// Those of the stream's green context, if it has one.
std::optional<int> MultiprocessorsOf(const Stream& stream);

}  // namespace sednn::gpu
