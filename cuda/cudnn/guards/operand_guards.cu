#include "cuda/cudnn/guards/operand_guards.h"
#include "cuda/device/types.cuh"

namespace sednn::gpu::cudnn {
namespace {

using device::kWarp;
using device::kWholeWarp;

constexpr int kThreads = LiveRows::kThreads;
constexpr int kWordsPerBlock = LiveRows::kWordsPerBlock;
constexpr int kWordsPerThread = kWordsPerBlock / kThreads;

__global__ void CopyLiveRows(LiveRows s, const uint4* from,
                             const int32_t* lengths, const int32_t* pages,
                             uint4* to) {
  const unsigned matrix = blockIdx.x / s.BlocksPerHead();
  const unsigned sample = matrix / s.heads;
  const unsigned length = lengths[sample];
  const unsigned end =
      min(s.rows, (length / s.zeros_up_to + 1) * s.zeros_up_to) * s.width;
  const unsigned first =
      blockIdx.x % s.BlocksPerHead() * kWordsPerBlock + threadIdx.x;
  if (first >= end) return;
  from += matrix % s.heads * s.head_stride;
  to += int64_t{matrix} * s.rows * s.width;

  uint4 words[kWordsPerThread] = {};  // All loads are in flight at once.
#pragma unroll
  for (int i = 0; i < kWordsPerThread; ++i) {
    const unsigned at = first + i * kThreads;
    unsigned row = at / s.width;
    if (row >= length) continue;
    int source = sample;
    if (pages != nullptr) {
      source = pages[sample * s.pages_per_sample + row / s.page_size];
      row %= s.page_size;
    }
    if (source >= 0)
      words[i] =
          from[source * s.sample_stride + row * s.row_stride + at % s.width];
  }
#pragma unroll
  for (int i = 0; i < kWordsPerThread; ++i) {
    if (const unsigned at = first + i * kThreads; at < end) to[at] = words[i];
  }
}

// One warp takes the least offset from each group on, 32 groups at a time, last
// first.
__global__ void OrderOffsets(int groups, int rows, const int32_t* given,
                             int32_t* ordered, int32_t* unclaimed) {
  int later = rows;
  for (int base = (groups - 1) / kWarp * kWarp; base >= 0; base -= kWarp) {
    const int group = base + threadIdx.x;
    int least = group < groups ? min(max(given[group], 0), later) : later;
    for (int distance = 1; distance < kWarp; distance *= 2)
      least = min(least, __shfl_down_sync(kWholeWarp, least, distance));
    if (group < groups) ordered[group] = group == 0 ? 0 : least;
    later = __shfl_sync(kWholeWarp, least, 0);
  }
  if (threadIdx.x == 0) *unclaimed = later;
}

__global__ void ClearRows(MatrixRows s, const int32_t* count,
                          uint16_t* matrix) {
  for (int row = blockIdx.x; row < *count; row += gridDim.x) {
    for (int column = threadIdx.x; column < s.columns; column += blockDim.x)
      matrix[row * s.row_stride + column * s.column_stride] = 0;
  }
}

}  // namespace

const void* CopyLiveRowsKernel() {
  return reinterpret_cast<const void*>(CopyLiveRows);
}

const void* OrderOffsetsKernel() {
  return reinterpret_cast<const void*>(OrderOffsets);
}

const void* ClearRowsKernel() {
  return reinterpret_cast<const void*>(ClearRows);
}

}  // namespace sednn::gpu::cudnn
