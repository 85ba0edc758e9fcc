// The CTC loss in three kernels: the log of each step's sum of exponentials,
// the forward-backward recursion, and the gradient. The recursion is over
// places: the labels with a blank around each. Its logs are f64, since they
// grow with the loss, and only their differences reach the gradient.
//
// The problem `p` has:
//
//   T, Int, kBlank, scratch
//   steps(), batch(), classes(), longest()
//   Logit(step, sample, class), Label(sample, i)
//   Length(sample), LabelCount(sample)
//   StoreLoss(sample, loss), StoreGradient(step, sample, class, gradient)
#pragma once

#include "cuda/device/reduce.cuh"

namespace sednn::gpu::device {

// A sample's part of the workspace.
struct CtcTables {
  template <class Problem>
  DEVICE CtcTables(const Problem& p, i64 sample) : places(2 * p.longest() + 1) {
    const i64 steps = p.steps();
    const i64 words =
        2 + steps + (steps + 2) * places + p.classes() + p.longest();
    likelihood = reinterpret_cast<f64*>(p.scratch) + sample * words;
    log_sums = likelihood + 1;
    visits = log_sums + steps;
    betas = visits + steps * places;
    kept_steps = reinterpret_cast<i64*>(betas + 2 * places);
    first_label = kept_steps + 1;
    next_label = first_label + p.classes();
  }

  i64 places;
  f64* likelihood;
  f64* log_sums;     // By step.
  f64* visits;       // By step and place: alpha, and then the odds of a visit.
  f64* betas;        // Of two steps, with what they emit.
  i64* kept_steps;   // The gradient is 0 from this step on.
  i64* first_label;  // By class, or -1.
  i64* next_label;   // By label: the next of its class, or -1.
};

// A warp takes a step of a sample.
template <class Problem>
DEVICE void CtcLogSums(const Problem& p) {
  using T = typename Problem::T;
  using Int = typename Problem::Int;
  const Int row = Int(blockIdx.x) * (blockDim.x / kWarp) + threadIdx.x / kWarp;
  const Int t = row / p.batch(), n = row % p.batch();
  const int lane = threadIdx.x % kWarp;
  if (t >= p.steps()) return;
  const auto greater = [](T a, T b) { return a > b ? a : b; };
  T most = MinusInfinity();
  for (Int c = lane; c < p.classes(); c += kWarp)
    most = greater(most, p.Logit(t, n, c));
  most = ReduceOverLanes(most, greater);
  f64 sum = 0;
  for (Int c = lane; c < p.classes(); c += kWarp)
    sum += exp(p.Logit(t, n, c) - most);
  sum = ReduceOverLanes(sum, Plus());
  if (lane == 0) CtcTables(p, n).log_sums[t] = most + log(sum);
}

// The log of the sum of three exponentials, which are computed in `T`.
template <class T>
DEVICE f64 LogSum(f64 a, f64 b, f64 c) {
  f64 most = a > b ? a : b;
  most = most > c ? most : c;
  if (most == MinusInfinity()) most = 0;
  return most +
         log(f64(exp(T(a - most))) + exp(T(b - most)) + exp(T(c - most)));
}

template <class Problem>
DEVICE bool IsValidCtcSample(const Problem& p, typename Problem::Int n) {
  const i64 count = p.LabelCount(n);
  bool valid =
      u64(p.Length(n)) <= u64(p.steps()) && u64(count) <= u64(p.longest());
  for (i64 i = 0; valid && i < count; ++i) {
    const i64 label = p.Label(n, i);
    valid = u64(label) < u64(p.classes()) && label != Problem::kBlank;
  }
  return valid;
}

// A block takes a sample.
template <class Problem>
DEVICE void CtcRecursion(const Problem& p) {
  using T = typename Problem::T;
  using Int = typename Problem::Int;
  const Int n = blockIdx.x;
  const CtcTables w(p, n);
  if (!IsValidCtcSample(p, n)) {
    if (threadIdx.x > 0) return;
    *w.likelihood = NotANumber();
    *w.kept_steps = p.steps();
    p.StoreLoss(n, NotANumber());
    return;
  }
  const f64 never = MinusInfinity();
  const Int length = p.Length(n), count = p.LabelCount(n), last = 2 * count;
  const auto emitted = [&](Int t, Int s) {
    return p.Logit(t, n, s % 2 ? p.Label(n, s / 2) : Problem::kBlank) -
           w.log_sums[t];
  };
  // Whether a path may come to this place from the label before it.
  const auto skips = [&](Int s) {
    return s % 2 && s > 1 && s < last &&
           p.Label(n, s / 2) != p.Label(n, s / 2 - 1);
  };
  const auto alpha = [&](Int t, Int s) -> f64 {
    if (s < 0) return never;
    return t >= 0 ? w.visits[t * w.places + s] : s == 0 ? 0 : never;
  };

  for (Int c = threadIdx.x; c < p.classes(); c += blockDim.x)
    w.first_label[c] = -1;
  for (Int t = 0; t < length; ++t) {
    for (Int s = threadIdx.x; s <= last; s += blockDim.x) {
      w.visits[t * w.places + s] =
          emitted(t, s) + LogSum<T>(alpha(t - 1, s), alpha(t - 1, s - 1),
                                    skips(s) ? alpha(t - 1, s - 2) : never);
    }
    __syncthreads();
  }
  const f64 total =
      LogSum<T>(alpha(length - 1, last), alpha(length - 1, last - 1), never);
  __syncthreads();
  if (threadIdx.x == 0) {
    *w.likelihood = total;
    *w.kept_steps = total == never ? 0 : length;
    p.StoreLoss(n, total == never ? 0 : -total);
    for (Int i = count - 1; i >= 0; --i) {
      w.next_label[i] = w.first_label[p.Label(n, i)];
      w.first_label[p.Label(n, i)] = i;
    }
  }

  for (Int t = length - 1; t >= 0; --t) {
    const f64* const later = w.betas + (t + 1) % 2 * w.places;
    for (Int s = threadIdx.x; s <= last; s += blockDim.x) {
      const f64 beta =
          t == length - 1 ? (s >= last - 1 ? 0 : never)
                          : LogSum<T>(later[s], s < last ? later[s + 1] : never,
                                      skips(s + 2) ? later[s + 2] : never);
      w.betas[t % 2 * w.places + s] = beta + emitted(t, s);
      f64& visit = w.visits[t * w.places + s];
      visit = exp(T(visit + beta - total));
    }
    __syncthreads();
  }
}

// A thread takes a logit.
template <class Problem>
DEVICE void CtcGradient(const Problem& p) {
  using T = typename Problem::T;
  using Int = typename Problem::Int;
  const Int thread = Int(blockIdx.x) * blockDim.x + threadIdx.x;
  const Int c = thread % p.classes(), row = thread / p.classes();
  const Int t = row / p.batch(), n = row % p.batch();
  if (t >= p.steps()) return;
  const CtcTables w(p, n);
  if (t >= *w.kept_steps) return p.StoreGradient(t, n, c, 0);
  if (*w.likelihood != *w.likelihood)
    return p.StoreGradient(t, n, c, NotANumber());
  const f64* const visits = w.visits + t * w.places;
  f64 expected = 0;
  if (c == Problem::kBlank) {
    for (Int i = p.LabelCount(n); i >= 0; --i) expected += visits[2 * i];
  }
  for (i64 i = w.first_label[c]; i >= 0; i = w.next_label[i])
    expected += visits[2 * i + 1];
  p.StoreGradient(t, n, c, exp(T(p.Logit(t, n, c) - w.log_sums[t])) - expected);
}

}  // namespace sednn::gpu::device
