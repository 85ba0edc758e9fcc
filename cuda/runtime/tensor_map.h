#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "stream_executor/stream_executor.h"

namespace sednn::gpu {

// How Hopper's copy engine sees a tensor, and the boxes that it copies. The
// lists have up to 5 entries, from the contiguous axis outward.
struct TensorMapLayout {
  int element_bytes = 1;  // 1, 2, 4 or 8.
  std::vector<uint64_t> dims;
  // In bytes, and multiples of 16. The contiguous axis has none.
  std::vector<uint64_t> strides;
  std::vector<uint32_t> box;  // Each up to 256.
  // The span in which a box's 16-byte words are permuted in shared memory: 32,
  // 64 or 128, or 0 for none.
  int swizzle_bytes = 0;
};

// A kernel's argument.
struct alignas(64) TensorMap {
  std::array<uint64_t, 16> opaque;
};

// For the tensor at `address`, which is a multiple of 16. It queues nothing.
absl::StatusOr<TensorMap> EncodeTensorMap(const StreamExecutor& executor,
                                          const TensorMapLayout& layout,
                                          void* address);

}  // namespace sednn::gpu
