#include "cuda/cudnn/guards/nan_repair.h"
#include "cuda/device/vectors.cuh"

namespace sednn::gpu::cudnn {
namespace {

using device::Get;

constexpr int kAxes = RepairedConv::kAxes;
constexpr int kThreads = RepairedConv::kThreads;
constexpr int kWordsPerThread = RepairedConv::kBytesPerBlock / kThreads / 16;

__device__ int ElementsOf(const RepairedConv::Tensor& tensor) {
  int count = 1;
  for (const int size : tensor.dims) count *= size;
  return count;
}

// The place in the source that `tap` joins to `place` in the result, or -1.
__device__ int SourcePlace(const RepairedConv& c, int axis, int place,
                           int tap) {
  const int step = c.flip ? c.filter.dims[axis + 2] - 1 - tap : tap;
  const int64_t shift = int64_t{step} * c.dilation[axis] - c.padding[axis];
  int64_t at = int64_t{place} * c.stride[axis] + shift;
  if (c.backward) {
    if ((place - shift) % c.stride[axis] != 0) return -1;
    at = (place - shift) / c.stride[axis];
  }
  return at >= 0 && at < c.source.dims[axis + 2] ? at : -1;
}

// It stops at the first NaN, so a tensor that is full of them is quick too.
template <typename T>
__device__ __noinline__ float Recompute(const RepairedConv& c, const T* source,
                                        const T* filter, int offset) {
  int at[kAxes + 2];
  for (int axis = 0; axis < kAxes + 2; ++axis) {
    const int size = c.result.dims[axis];
    at[axis] = size == 1 ? 0 : offset / c.result.strides[axis] % size;
  }
  const int terms = c.source.dims[1] / c.groups;
  const int first = at[1] / (c.result.dims[1] / c.groups) * terms;
  const int* const w = c.filter.strides;
  source += at[0] * c.source.strides[0] + first * c.source.strides[1];
  filter += c.backward ? first * w[0] + at[1] % c.filter.dims[1] * w[1]
                       : at[1] * w[0];
  const int taps = c.filter.dims[2] * c.filter.dims[3] * c.filter.dims[4];
  float sum = 0;
  for (int tap = 0; tap < taps && !isnan(sum); ++tap) {
    const T* pixel = source;
    const T* weights = filter;
    bool inside = true;
    for (int axis = 0, rest = tap; axis < kAxes && inside; ++axis) {
      const int own = rest % c.filter.dims[axis + 2];
      rest /= c.filter.dims[axis + 2];
      const int place = SourcePlace(c, axis, at[axis + 2], own);
      inside = place >= 0;
      pixel += max(place, 0) * c.source.strides[axis + 2];
      weights += own * w[axis + 2];
    }
    for (int i = 0; inside && i < terms && !isnan(sum); ++i) {
      sum += Get(pixel, i * c.source.strides[1]) *
             Get(weights, i * w[c.backward ? 0 : 1]);
    }
  }
  return sum;
}

template <typename T>
__global__ void RepairNan(const __grid_constant__ RepairedConv c,
                          const T* source, const T* filter, T* result) {
  constexpr int kLanes = device::kWidest<T>;
  const int count = ElementsOf(c.result);
  const auto start = [&](int i) {
    return ((int64_t{blockIdx.x} * kWordsPerThread + i) * kThreads +
            threadIdx.x) *
           kLanes;
  };
  // Nearly every thread ends after these loads.
  float poison = 0;
#pragma unroll
  for (int i = 0; i < kWordsPerThread; ++i) {
    if (start(i) + kLanes > count) {
      poison = start(i) < count ? NAN : poison;
      continue;
    }
    float lanes[kLanes];
    Unpack(device::Load<kLanes>(result + start(i)), lanes);
    for (const float lane : lanes) poison = fmaf(lane, 0, poison);
  }
  if (poison == 0) return;
  for (int i = 0; i < kWordsPerThread; ++i) {
    for (int64_t at = start(i); at < start(i) + kLanes && at < count; ++at) {
      if (!isfinite(Get(result, at)))
        device::Put(result, at, Recompute(c, source, filter, at));
    }
  }
}

}  // namespace

const void* NanRepairKernel(RepairedConv::Element element) {
  const void* const kernels[] = {
      reinterpret_cast<const void*>(RepairNan<device::f16>),
      reinterpret_cast<const void*>(RepairNan<device::bf16>),
      reinterpret_cast<const void*>(RepairNan<float>)};
  return kernels[element];
}

}  // namespace sednn::gpu::cudnn
