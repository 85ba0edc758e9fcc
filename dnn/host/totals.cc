#include "dnn/host/totals.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "dnn/host/dense_lines.h"

namespace sednn::host {
namespace {

// Unsigned for integers, so that it wraps.
template <typename T>
using Wide = std::conditional_t<std::is_integral_v<T>, uint64_t, double>;

// Calls `function(identity, combine)`, whose type suits terms of T.
template <typename T, typename Function>
void WithCombination(ReduceMode::Combination combination, Function function) {
  using Limits = std::numeric_limits<T>;
  constexpr bool kIsReal = Limits::has_infinity;
  switch (combination) {
    case ReduceMode::kSum:  // A row of floats is too short to need more bits.
      return function(std::conditional_t<kIsReal, T, Wide<T>>{0},
                      std::plus<>());
    case ReduceMode::kProduct:
      return function(Wide<T>{1}, std::multiplies<>());
    case ReduceMode::kMax:
      return function(kIsReal ? -Limits::infinity() : Limits::min(), kMaxOrNan);
    case ReduceMode::kMin:
      return function(kIsReal ? Limits::infinity() : Limits::max(), kMinOrNan);
  }
}

template <typename T, typename Total>
void Combine(ReduceMode::Combination combination, const T* terms, RowBlock to,
             Total* totals) {
  to = to.Joined();
  WithCombination<T>(
      combination, [=]<typename Own>(Own identity, auto combine) {
        using Both = std::conditional_t<std::is_integral_v<Own>, Own, Total>;
        const auto add = [=](Total& total, auto term) {
          total = combine(static_cast<Both>(total), static_cast<Both>(term));
        };
        Vectorized([=] {
          for (int64_t row = 0; row < to.rows; ++row) {
            const T* const own = terms + row * to.count;
            Total* const first = totals + to.offset + row * to.step;
            if (to.stride == 0) {
              Own total;
              Lines<false>{.length = to.count}.Fold(
                  &total, identity,
                  [=](int64_t at, auto...) -> Own { return own[at]; }, combine);
              add(*first, total);
            } else {
              SEDNN_INDEPENDENT
              for (int64_t i = 0; i < to.count; ++i) add(first[i], own[i]);
            }
          }
        });
      });
}

}  // namespace

Totals::Totals(const ReduceMode& mode, DType dtype, int64_t count)
    : mode_(&mode), reducer_(&mode.For(dtype)) {
  if (!IsFloat(dtype)) totals_.emplace<std::vector<int64_t>>();
  std::visit(
      [&]<typename T>(std::vector<T>& totals) {
        T identity = 0;
        reducer_->identity.Store(kDTypeOf<T>, &identity);
        totals.resize(count);
        if (identity != 0)
          Vectorized(
              [=, to = totals.data()] { std::fill_n(to, count, identity); });
      },
      totals_);
}

void Totals::Absorb(const Row& terms, const RowBlock& to) {
  const int64_t count = to.size();
  const bool maps = !reducer_->map.IsIdentity();
  std::visit(
      [&]<typename T>(std::vector<T>& totals) {
        if constexpr (std::is_floating_point_v<T>) {
          if (!maps && terms.dtype != kF64) {
            alignas(64) float copy[kMaxRow];
            return Combine(mode_->combination, terms.Read(count, copy), to,
                           totals.data());
          }
        }
        alignas(64) T copy[kMaxRow];
        const T* const values = terms.Read(count, copy);
        if (maps) reducer_->map(values, values, values, copy, count);
        Combine(mode_->combination, maps ? copy : values, to, totals.data());
      },
      totals_);
}

void Totals::Absorb(const Totals& later) {
  std::visit(
      [&]<typename T>(std::vector<T>& totals) {
        const T* const others = std::get<std::vector<T>>(later.totals_).data();
        Combine(mode_->combination, others, {.count = std::ssize(totals)},
                totals.data());
      },
      totals_);
}

void Totals::CombineNeighbours(int64_t run) {
  std::visit(
      [&]<typename T>(std::vector<T>& totals) {
        const int64_t count = std::ssize(totals) / run;
        Totals fewer(*mode_, kDTypeOf<T>, count);
        std::vector<T>& own = std::get<std::vector<T>>(fewer.totals_);
        Combine(mode_->combination, totals.data(),
                {.rows = count, .step = 1, .count = run, .stride = 0},
                own.data());
        totals = std::move(own);
      },
      totals_);
}

TensorView Totals::Finish(int64_t terms, Dims dims, Dims strides) {
  return std::visit(
      [&]<typename T>(std::vector<T>& totals) -> TensorView {
        T counts[kMaxRow];
        const int64_t size =
            reducer_->finish.IsIdentity() ? 0 : std::ssize(totals);
        std::fill_n(counts, std::min(kMaxRow, size), terms);
        for (int64_t at = 0; at < size; at += kMaxRow) {
          reducer_->finish(&totals[at], counts, counts, &totals[at],
                           std::min(kMaxRow, size - at));
        }
        return {
            {kDTypeOf<T>, std::move(dims)}, std::move(strides), totals.data()};
      },
      totals_);
}

}  // namespace sednn::host
