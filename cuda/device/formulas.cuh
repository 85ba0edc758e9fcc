// The helpers that dnn/ops/formula.h gives to formulas, and those of softmaxes.
//
// In f32 they are good to a few ulps of 1. An exact division has a branch,
// which would make each load of a kernel wait for the work before it.
#pragma once

#include "cuda/device/isa/arithmetic.cuh"

namespace sednn::gpu::device {

using U = u64;

DEVICE f64 Inverse(f64 x) { return 1 / x; }
DEVICE f64 Sigmoid(f64 x) { return 1 / (1 + exp(-x)); }
DEVICE f64 NormalPdf(f64 x) { return exp(-x * x / 2) * 0.3989422804014327; }
DEVICE f64 NormalCdf(f64 x) { return (1 + erf(x * 0.7071067811865476)) / 2; }

DEVICE f32 Inverse(f32 x) { return ApproximateInverse(x); }

DEVICE f32 Sigmoid(f32 x) {
  return Inverse(1 + ApproximateExp2(x * -1.44269504f));
}

DEVICE f32 NormalPdf(f32 x) {
  return ApproximateExp2(x * x * -0.72134752f - 1.32574806f);
}

// Abramowitz and Stegun, 26.2.17.
DEVICE f32 NormalCdf(f32 x) {
  const f32 t = Inverse(1 + 0.2316419f * fabs(x));
  f32 series = -1.821255978f + t * 1.330274429f;
  series = 0.31938153f + t * (-0.356563782f + t * (1.781477937f + t * series));
  const f32 tail = NormalPdf(x) * t * series;
  return x > 0 ? 1 - tail : tail;
}

struct RandomWords {
  DEVICE u32 operator[](int i) const { return words[i]; }
  u32 words[4];
};

template <int Rounds>
DEVICE RandomWords Philox(u64 key, u64 offset, u64 position) {
  RandomWords x = {u32(position), u32(position >> 32), u32(offset),
                   u32(offset >> 32)};
  UNROLL
  for (u32 round = 0; round < Rounds; ++round) {
    const u64 m = u64{0xD2511F53} * x[0], n = u64{0xCD9E8D57} * x[2];
    x = {u32(n >> 32) ^ x[1] ^ (u32(key) + round * 0x9E3779B9), u32(n),
         u32(m >> 32) ^ x[3] ^ (u32(key >> 32) + round * 0xBB67AE85), u32(m)};
  }
  return x;
}

DEVICE f64 MaxOrNan(f64 a, f64 b) { return a > b || a != a ? a : b; }

// What a softmax subtracts from a row: its largest score, or 0 if it sees
// nothing, which leaves all weights 0.
template <class T>
DEVICE T SoftmaxShift(T largest) {
  return largest == MinusInfinity() ? 0 : largest;
}

}  // namespace sednn::gpu::device
