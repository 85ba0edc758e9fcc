// Running sums of each row. A team, which is a thread or a warp, walks one
// segment of a row. If rows have several, `SumSegments` runs first. The problem
// `p` has:
//
//   Sum, Int                       f64 or u64; the type of indices
//   kTeam                          1 or 32
//   rows(), length()
//   segments(), segment_length()   the last may be shorter
//   sums()                         room for a `Sum` of each; only with kSplit
//   Term(row, position), StoreSum(row, position, sum)
#pragma once

#include "cuda/device/reduce.cuh"

namespace sednn::gpu::device {

// Neighbouring teams take neighbouring rows.
template <class Problem>
struct Segment {
  using Int = typename Problem::Int;

  DEVICE explicit Segment(const Problem& p)
      : team(Int(blockIdx.x) * (blockDim.x / Problem::kTeam) +
             threadIdx.x / Problem::kTeam),
        member(threadIdx.x % Problem::kTeam),
        row(team % p.rows()),
        number(team / p.rows()),
        begin(number * p.segment_length()),
        end(min(i64(begin) + p.segment_length(), i64(p.length()))) {}

  Int team;
  int member;
  Int row;
  Int number;  // Within the row.
  Int begin;
  Int end;
};

template <int Team, class Sum>
DEVICE Sum SumOverTeam(Sum x) {
  if constexpr (Team > 1) x = ReduceOverLanes(x, Plus());
  return x;
}

template <class Problem>
DEVICE void SumSegments(const Problem& p) {
  using Sum = typename Problem::Sum;
  const Segment s(p);
  if (s.number >= p.segments()) return;
  Sum sum = 0;
#pragma unroll 4
  for (auto at = s.begin + s.member; at < s.end; at += Problem::kTeam)
    sum += p.Term(s.row, at);
  sum = SumOverTeam<Problem::kTeam>(sum);
  if (s.member == 0) p.sums()[s.team] = sum;
}

template <class Problem>
DEVICE void ScanSegments(const Problem& p) {
  using Sum = typename Problem::Sum;
  using Int = typename Problem::Int;
  constexpr int kTeam = Problem::kTeam;
  const Segment s(p);
  if (s.number >= p.segments()) return;
  Sum before = 0;
  if constexpr (Problem::kSplit) {
    for (Int earlier = s.member; earlier < s.number; earlier += kTeam)
      before += p.sums()[earlier * p.rows() + s.row];
    before = SumOverTeam<kTeam>(before);
  }
#pragma unroll 4
  for (Int first = s.begin; first < s.end; first += kTeam) {
    const Int at = first + s.member;
    // After each step, these cover an aligned group of twice as many members.
    Sum total = at < s.end ? Sum(p.Term(s.row, at)) : Sum(0);
    Sum up_to_own = total;
    UNROLL
    for (int step = 1; step < kTeam; step *= 2) {
      const Sum other = __shfl_xor_sync(kWholeWarp, total, step);
      if (s.member & step) up_to_own += other;
      total += other;
    }
    if (at < s.end) p.StoreSum(s.row, at, before + up_to_own);
    before += total;
  }
}

}  // namespace sednn::gpu::device
