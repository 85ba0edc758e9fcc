// A finisher's share of the reductions in an epilogue. Each is over all
// elements, as an amax is, down each column, as a bias's gradient is, or along
// each row. A warp stores what it has gathered in the workspace, for parts.cuh.
// The problem has:
//
//   kReductions, kOfAll, kOfRows     the last two have a bit for each
//   Identity(n), Combine(n, a, b), PartsOf(n)
#pragma once

#include "cuda/device/reduce.cuh"
#include "cuda/device/vectors.cuh"

namespace sednn::gpu::device::products {

template <class P>
class Partials {
 public:
  static constexpr int kLanes = P::kFinishLanes;

  DEVICE explicit Partials(const P& p) : p_(p) {
    UNROLL
    for (int n = 0; n < P::kReductions; ++n) Reset(n);
  }

  // A whole warp calls it, in which lanes `across` apart have the same columns.
  DEVICE void EndColumns(i64 part, int column, bool exists, int across) {
    UNROLL
    for (int n = 0; n < P::kReductions; ++n) {
      if ((P::kOfAll | P::kOfRows) >> n & 1) continue;
      ReduceEachOverLanes(values[n], Combiner(n), across);
      if (exists && Lane() < across)
        Store(p_.PartsOf(n) + part * p_.columns(0) + column, values[n]);
      Reset(n);
    }
  }

  // Each `Across` neighbouring lanes have one row, and call it together.
  template <int Across>
  DEVICE void EndRow(int part, i64 row, bool exists) {
    const u32 lanes = kWholeWarp >> (kWarp - Across)
                                        << (Lane() / Across * Across);
    UNROLL
    for (int n = 0; n < P::kReductions; ++n) {
      if ((P::kOfRows >> n & 1) == 0) continue;
      f32 all = OfThread(n);
      UNROLL
      for (int step = 1; step < Across; step *= 2)
        all = p_.Combine(n, all, __shfl_xor_sync(lanes, all, step));
      if (exists && Lane() % Across == 0)
        p_.PartsOf(n)[i64{part} * p_.batches() * p_.rows() + row] = all;
      Reset(n);
    }
  }

  DEVICE void End(int part) const {
    UNROLL
    for (int n = 0; n < P::kReductions; ++n) {
      if ((P::kOfAll >> n & 1) == 0) continue;
      const f32 all = ReduceOverLanes(OfThread(n), Combiner(n));
      if (Lane() == 0) p_.PartsOf(n)[part] = all;
    }
  }

  f32 values[P::kReductions > 0 ? P::kReductions : 1][kLanes];

 private:
  DEVICE auto Combiner(int n) const {
    return [this, n](f32 a, f32 b) { return p_.Combine(n, a, b); };
  }
  DEVICE f32 OfThread(int n) const {
    f32 all = values[n][0];
    UNROLL
    for (int l = 1; l < kLanes; ++l) all = p_.Combine(n, all, values[n][l]);
    return all;
  }
  DEVICE void Reset(int n) {
    UNROLL
    for (int l = 0; l < kLanes; ++l) values[n][l] = p_.Identity(n);
  }

  const P& p_;
};

}  // namespace sednn::gpu::device::products
