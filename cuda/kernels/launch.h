#pragma once

#include <cstdint>

#include "absl/status/status.h"
#include "stream_executor/stream_executor.h"

namespace sednn::gpu {

// Every GPU with clusters can run this many blocks as one, also in a green
// context.
inline constexpr int kPortableCluster = 8;

// A precompiled kernel, which takes one struct of arguments, and its grid.
struct Launch {
  // Lets it take all shared memory, and loads it, which its first launch would
  // otherwise wait for.
  absl::Status Load(const StreamExecutor& executor) const;
  absl::Status Enqueue(Stream& stream, void* arguments) const;

  const void* kernel = nullptr;
  int64_t blocks = 1;
  int threads = 0;
  int64_t shared_bytes = 0;
  int cluster = 1;  // Up to `kPortableCluster`.
  // All its blocks are resident at once, or the launch fails.
  bool cooperative = false;
  // It may start early, and calls `AwaitPreviousKernel`. From sm_90 on.
  bool overlaps = false;
  // The threads form this many rows, along y.
  int thread_rows = 1;
};

// The dynamic shared memory that each of this many blocks on one multiprocessor
// can have.
int64_t SharedBytesFor(int blocks, const DeviceDescription& device);

}  // namespace sednn::gpu
