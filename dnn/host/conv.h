#pragma once

#include "dnn/host/image.h"
#include "dnn/host/taps.h"

namespace sednn::host {

// The tensors of any pass, which writes one of them.
template <typename T>
struct ConvImages {
  const Taps& taps;
  int64_t groups;
  const Image<T>& x;
  const Image<T>& w;  // Its pixels are the taps of each filter.
  const Image<T>& y;
  const ThreadPool& pool;
};

// Where each group has one channel and one filter.
template <typename T>
void RunDepthwise(ConvOp::Pass pass, const ConvImages<T>& conv);

// Where each group gives few channels.
template <typename T>
bool IsNarrow(ConvOp::Pass pass, const ConvImages<T>& conv);
template <typename T>
void RunNarrow(ConvOp::Pass pass, const ConvImages<T>& conv);

// Sets `total` to the sum of what `add(positions, sum)` adds to `size` zeros
// for each part of the positions. At most `most_parts` run at once.
template <typename T, typename Add>
void SumOverPositions(const ConvImages<T>& conv, int64_t most_parts,
                      int64_t size, T* total, Add add) {
  const int64_t positions = conv.taps.positions();
  const int64_t parts = std::clamp<int64_t>(positions / 1024, 1, most_parts);
  std::vector<T> others((parts - 1) * size);
  std::fill_n(total, size, 0);
  conv.pool.ParallelFor(parts, [&](int64_t part) {
    add(Share(part, parts, positions),
        part == 0 ? total : &others[(part - 1) * size]);
  });
  for (int64_t part = 1; part < parts; ++part) {
    AddRow(&others[(part - 1) * size], size, total);
  }
}

}  // namespace sednn::host
