// Vector loops over the lines of a dense tensor along some of its axes. Where
// those are innermost, a vector runs along one line, and else across several.
#pragma once

#include <algorithm>
#include <functional>

#include "dnn/graph/strides.h"
#include "dnn/host/blocks.h"
#include "support/vectorized.h"

namespace sednn::host {

// A dense tensor, as the row-major [outer, length, inner].
struct LineShape {
  // For the axes that are from `first` up to `end` in its memory order.
  static LineShape Of(const TensorView& x, int64_t first, int64_t end) {
    const Dims dims = Permute(x.type.dims, OrderOf(x.type.dims, x.strides));
    return {Product(Dims(dims.begin(), dims.begin() + first)),
            Product(Dims(dims.begin() + first, dims.begin() + end)),
            Product(Dims(dims.begin() + end, dims.end()))};
  }
  static LineShape Along(const TensorView& x, int64_t axis) {
    const Dims order = OrderOf(x.type.dims, x.strides);
    const int64_t place = std::ranges::find(order, axis) - order.begin();
    return Of(x, place, place + 1);
  }

  int64_t lines() const { return outer * inner; }
  // With the lines cut, so that even a few give every thread work.
  LineShape InParts() const {
    const int64_t longest =
        std::max<int64_t>(StridedLoop::kElementsPerTask / inner, 128);
    return {outer, length, inner, CeilDiv(length, longest)};
  }

  int64_t outer;
  int64_t length;
  int64_t inner;
  int64_t parts = 1;  // Of each line.
};

// Each halving is a loop into a new array, which GCC makes one instruction of.
template <int Lanes, typename T, typename Combine>
T FoldHalves(const T* lanes, Combine combine) {
  if constexpr (Lanes == 4) {
    return combine(combine(lanes[0], lanes[2]), combine(lanes[1], lanes[3]));
  } else {
    T halves[Lanes / 2];
#pragma GCC unroll 1
    for (int l = 0; l < Lanes / 2; ++l)
      halves[l] = combine(lanes[l], lanes[l + Lanes / 2]);
    return FoldHalves<Lanes / 2>(halves, combine);
  }
}

// The same part of neighbouring lines, or without `Across` of one.
template <bool Across>
struct Lines {
  static constexpr int64_t kMost = Across ? 256 : 1;

  int64_t count() const { return Across ? width : 1; }

  // Calls `visit(offset, line, place)` for each element. The last two count
  // from 0 here. No call may read what another writes.
  template <typename Visit>
  void ForEach(Visit visit) const {
    if constexpr (Across) {
      for (int64_t i = 0; i < length; ++i) {
        SEDNN_INDEPENDENT
        for (int64_t l = 0; l < width; ++l) visit(start + i * pitch + l, l, i);
      }
    } else {
      SEDNN_INDEPENDENT
      for (int64_t i = 0; i < length; ++i) visit(start + i, 0, i);
    }
  }

  // Combines `term(offset, line, place)` over each line.
  template <typename T, typename Term, typename Combine>
  void Fold(T* totals, T identity, Term term, Combine combine) const {
    if constexpr (Across) {
      std::fill_n(totals, width, identity);
      const auto absorb = [=, *this]<int Places>(int64_t first, Count<Places>) {
        SEDNN_INDEPENDENT
        for (int64_t l = 0; l < width; ++l) {
          const auto at = [&](int64_t i) {
            return term(start + i * pitch + l, l, i);
          };
          auto some = at(first);
#pragma GCC unroll 8
          for (int k = 1; k < Places; ++k) some = combine(some, at(first + k));
          totals[l] = combine(totals[l], some);
        }
      };
      // Each total waits for its last store, so it takes several terms at once.
      constexpr int kAtOnce = 8;
      int64_t i = 0;
      for (; i + kAtOnce <= length; i += kAtOnce) absorb(i, Count<kAtOnce>());
      for (; i < length; ++i) absorb(i, Count<1>());
    } else {
      constexpr int kLanes = 16;
      T lanes[kLanes];
      std::fill_n(lanes, kLanes, identity);
      int64_t i = 0;
      for (; i + kLanes <= length; i += kLanes) {
        SEDNN_INDEPENDENT
#pragma GCC unroll 1
        for (int l = 0; l < kLanes; ++l)
          lanes[l] = combine(lanes[l], term(start + i + l, 0, i + l));
      }
      if (i == 0) {
        for (; i < length; ++i)
          identity = combine(identity, term(start + i, 0, i));
        *totals = identity;
        return;
      }
      if (i < length) {  // The last vector overlaps the one before it.
        const int64_t last = length - kLanes;
        const auto taken = static_cast<int>(i - last);
        SEDNN_INDEPENDENT
#pragma GCC unroll 1
        for (int l = 0; l < kLanes; ++l) {
          const T own = term(start + last + l, 0, last + l);
          lanes[l] = combine(lanes[l], l < taken ? identity : own);
        }
      }
      *totals = FoldHalves<kLanes>(lanes, combine);
    }
  }

  // A few terms at a time are added in their own type, and those sums in f64.
  template <typename Term>
  void Sum(double* totals, Term term) const {
    if constexpr (Across) {
      Fold(totals, 0.0, term, std::plus<>());
    } else {
      constexpr int64_t kRun = 1024;
      using T = decltype(term(start, start, start));
      *totals = 0;
      for (int64_t i = 0; i < length; i += kRun) {
        T some;
        Lines{start + i, std::min(kRun, length - i)}.Fold(
            &some, T{0},
            [=](int64_t at, int64_t l, int64_t place) {
              return term(at, l, i + place);
            },
            std::plus<>());
        *totals += some;
      }
    }
  }

  int64_t start;  // The offset of the first element.
  int64_t length;
  int64_t width;
  int64_t pitch;  // From an element of a line to its next.
  int64_t first;  // The number of the first line, in memory order.
  int64_t total;  // Its part's place in a row-major [outer, parts, inner].
  int64_t task;
};

inline int64_t TasksFor(const LineShape& shape) {
  return CeilDiv(shape.lines() * shape.length, StridedLoop::kElementsPerTask);
}

// Calls `visit(lines)` for all of them, in vector code and up to `tasks` tasks.
template <bool Across, typename Visit>
void ForEachLines(const LineShape& shape, int64_t tasks, const ThreadPool& pool,
                  Visit visit) {
  constexpr int64_t kMost = Lines<Across>::kMost;
  const int64_t strips = CeilDiv(shape.inner, kMost);
  const int64_t groups = shape.outer * shape.parts * strips;
  tasks = std::min(tasks, groups);
  pool.ParallelFor(tasks, [&](int64_t task) {
    const Span own = Share(task, tasks, groups);
    Vectorized([=] {
      int64_t column = own.start % strips * kMost;
      int64_t part = own.start / strips % shape.parts;
      int64_t outer = own.start / strips / shape.parts;
      const int64_t usual = CeilDiv(shape.length, shape.parts);
      for (int64_t n = 0; n < own.size; ++n) {
        const int64_t skipped = std::min(part * usual, shape.length);
        visit(Lines<Across>{
            (outer * shape.length + skipped) * shape.inner + column,
            std::min(usual, shape.length - skipped),
            std::min(kMost, shape.inner - column), shape.inner,
            outer * shape.inner + column,
            (outer * shape.parts + part) * shape.inner + column, task});
        column += kMost;
        if (column < shape.inner) continue;
        column = 0;
        if (++part == shape.parts) part = 0, ++outer;
      }
    });
  });
}

template <typename Visit>
void ForEachLines(const LineShape& shape, const ThreadPool& pool, Visit visit) {
  if (shape.inner > 1) {
    ForEachLines<true>(shape, TasksFor(shape), pool, visit);
  } else {
    ForEachLines<false>(shape, TasksFor(shape), pool, visit);
  }
}

inline bool IsDenseF32(const TensorType& type, const Dims& strides) {
  return type.dtype == kF32 &&
         NormalizeStrides(type.dims, strides) ==
             DenseStrides(type.dims, OrderOf(type.dims, strides));
}

inline float* FloatsOf(const TensorView& x) {
  return static_cast<float*>(x.data);
}

inline constexpr auto kMaxOrNan = []<typename T>(T a, T b) {
  const T larger = a > b ? a : b;  // It compiles without a branch.
  return a != a ? a : larger;
};
inline constexpr auto kMinOrNan = []<typename T>(T a, T b) {
  const T smaller = a < b ? a : b;
  return a != a ? a : smaller;
};

}  // namespace sednn::host
