#include "cuda/cudnn/guards/ctc_guards.h"
#include "cuda/device/convert.cuh"
#include "cuda/device/reduce.cuh"

namespace sednn::gpu::cudnn {
namespace {

using device::Clamp;

constexpr int kThreads = GuardedCtc::kThreads;

__global__ void PrepareCtc(const __grid_constant__ GuardedCtc a) {
  for (int n = threadIdx.x; n < a.batch; n += kThreads) {
    const int length = Clamp(a.input_lengths[n], 0, a.steps);
    const int count = Clamp(a.label_lengths[n], 0, a.longest);
    const int* const own = a.labels + n * a.longest;
    int needed = max(count, 1);
    bool valid = length == a.input_lengths[n] && count == a.label_lengths[n];
    for (int i = 0; i < count; ++i) {
      if (own[i] < 1 || own[i] >= a.classes) valid = false;
      if (i > 0 && own[i] == own[i - 1]) ++needed;
    }
    const int kept = !valid ? -1 : needed <= length ? length : 0;
    a.kept_steps[n] = kept;
    a.safe_input_lengths[n] = max(kept, 1);
    a.safe_label_lengths[n] = kept > 0 ? count : 0;
  }
  __syncthreads();
  for (int n = threadIdx.x; n < a.batch; n += kThreads) {
    int start = 0;
    for (int m = 0; m < n; ++m) start += a.safe_label_lengths[m];
    for (int i = 0; i < a.safe_label_lengths[n]; ++i)
      a.packed_labels[start + i] = a.labels[n * a.longest + i];
  }
}

// Without labels, the one path is all blanks.
__global__ void FinishCtc(const __grid_constant__ GuardedCtc a) {
  const int t = blockIdx.x / a.batch, n = blockIdx.x % a.batch;
  const int length = a.kept_steps[n];
  if (t < length && a.safe_label_lengths[n] > 0) return;
  const auto log_softmax = [&](int step) {
    const float* const row = a.logits + (step * a.batch + n) * a.classes;
    float most = row[0], sum = 0;
    for (int c = 1; c < a.classes; ++c) most = fmaxf(most, row[c]);
    for (int c = 0; c < a.classes; ++c) sum += expf(row[c] - most);
    return [=](int c) { return row[c] - most - logf(sum); };
  };
  const float fill = length < 0 ? device::NotANumber() : 0;
  float* const row = a.grad + blockIdx.x * a.classes;
  if (t < length) {
    const auto odds = log_softmax(t);
    for (int c = threadIdx.x; c < a.classes; c += kThreads)
      row[c] = expf(odds(c)) - (c == 0);
  } else {
    for (int c = threadIdx.x; c < a.classes; c += kThreads) row[c] = fill;
  }
  if (t > 0) return;
  double sum = 0;
  for (int step = threadIdx.x; step < length; step += kThreads)
    sum -= log_softmax(step)(0);
  sum = device::ReduceOverThreads<kThreads>(sum, device::Plus());
  if (threadIdx.x == 0) a.loss[n] = sum + fill;
}

}  // namespace

const void* PrepareCtcKernel() {
  return reinterpret_cast<const void*>(PrepareCtc);
}

const void* FinishCtcKernel() {
  return reinterpret_cast<const void*>(FinishCtc);
}

}  // namespace sednn::gpu::cudnn
