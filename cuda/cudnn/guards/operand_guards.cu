#include "cuda/cudnn/guards/operand_guards.h"

namespace sednn::gpu::cudnn {
namespace {

constexpr int kWarp = 32;
constexpr int kThreads = 256;
constexpr int kWordsPerThread = 4;
constexpr int kWordsPerBlock = kThreads * kWordsPerThread;

__host__ __device__ int BlocksPerHead(const LiveRows& s) {
  return (s.rows * s.width + kWordsPerBlock - 1) / kWordsPerBlock;
}

__global__ void CopyLiveRows(LiveRows s, const uint4* from,
                             const int32_t* lengths, const int32_t* pages,
                             uint4* to) {
  const unsigned matrix = blockIdx.x / BlocksPerHead(s);
  const unsigned sample = matrix / s.heads;
  const unsigned length = lengths[sample];
  const unsigned end =
      min(s.rows, (length / s.zeros_up_to + 1) * s.zeros_up_to) * s.width;
  const unsigned first =
      blockIdx.x % BlocksPerHead(s) * kWordsPerBlock + threadIdx.x;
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
  constexpr unsigned kWholeWarp = ~0U;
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
    for (int column = threadIdx.x; column < s.columns; column += kThreads)
      matrix[row * s.row_stride + column * s.column_stride] = 0;
  }
}

}  // namespace

cudaError_t LaunchCopyLiveRows(cudaStream_t stream, const LiveRows& shape,
                               const void* from, const int32_t* lengths,
                               const int32_t* pages, void* to) {
  const void* arguments[] = {&shape, &from, &lengths, &pages, &to};
  return cudaLaunchKernel(CopyLiveRows,
                          shape.batch * shape.heads * BlocksPerHead(shape),
                          kThreads, const_cast<void**>(arguments), 0, stream);
}

cudaError_t LaunchOrderOffsets(cudaStream_t stream, int groups, int rows,
                               const int32_t* given, int32_t* ordered,
                               int32_t* unclaimed) {
  void* arguments[] = {&groups, &rows, &given, &ordered, &unclaimed};
  return cudaLaunchKernel(OrderOffsets, 1, kWarp, arguments, 0, stream);
}

cudaError_t LaunchClearRows(cudaStream_t stream, const MatrixRows& shape,
                            const int32_t* count, uint16_t* matrix) {
  constexpr int kBlocks = 64;
  const void* arguments[] = {&shape, &count, &matrix};
  return cudaLaunchKernel(ClearRows, kBlocks, kThreads,
                          const_cast<void**>(arguments), 0, stream);
}

cudaError_t LoadOperandGuards() {
  cudaFuncAttributes attributes = {};
  cudaError_t error = cudaFuncGetAttributes(&attributes, CopyLiveRows);
  if (error == cudaSuccess)
    error = cudaFuncGetAttributes(&attributes, OrderOffsets);
  if (error == cudaSuccess)
    error = cudaFuncGetAttributes(&attributes, ClearRows);
  return error;
}

}  // namespace sednn::gpu::cudnn
