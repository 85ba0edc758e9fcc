#include <algorithm>

#include "dnn/graph/strides.h"
#include "dnn/host/blocks.h"

namespace sednn::host {
namespace {

template <typename T>
void RunMatmul(const Call& call) {
  const TensorView& a = call.in[0];
  const TensorView& b = call.in[1];
  const TensorView& c = call.out[0];
  const int64_t m = c.type.dims.end()[-2];
  const int64_t n = c.type.dims.back();
  const Span depth = {0, a.type.dims.back()};
  if (m == 0) return;  // An empty group.
  Dims tiles = c.type.dims;
  tiles.end()[-2] = CeilDiv(m, kTile);
  tiles.back() = CeilDiv(n, kTile);
  const auto steps = [&](const TensorView& t) {
    Dims strides = BroadcastStrides(t.type.dims, t.strides, c.type.rank());
    strides.resize(strides.size() - 2);
    return strides;
  };
  const Dims in_a = steps(a), in_b = steps(b), in_c = steps(c);
  const bool in_place = c.type.dtype == kDTypeOf<T> && c.strides.back() == 1;
  constexpr int64_t kProductsPerTask = 1 << 18;
  const int64_t count = Product(tiles);
  const int64_t tasks = CeilDiv(
      count, CeilDiv(kProductsPerTask,
                     std::min(m, kTile) * std::min(n, kTile) * depth.size));

  call.pool.ParallelFor(tasks, [&](int64_t task) {
    const Span own = Share(task, tasks, count);
    std::vector<T> product;
    for (int64_t tile = own.start; tile < own.end(); ++tile) {
      Dims batch = IndexAt(tile, tiles);
      const Span rows = TileAt(batch.end()[-2], m);
      const Span columns = TileAt(batch.back(), n);
      batch.resize(batch.size() - 2);
      const Block<T> left(a, OffsetOf(batch, in_a), rows, depth);
      const Block<T> right(b, OffsetOf(batch, in_b), depth, columns);
      const int64_t start = OffsetOf(batch, in_c);
      if (in_place) {
        const int64_t pitch = c.strides.end()[-2];
        Gemm(left.matrix(), right.matrix(),
             static_cast<T*>(c.data) + start + rows.start * pitch +
                 columns.start,
             std::max(pitch, n));
        continue;
      }
      product.resize(rows.size * columns.size);
      Gemm(left.matrix(), right.matrix(), product.data());
      StoreBlock(product, c, start, rows, columns);
    }
  });
}

template <typename T>
void RunGrouped(const Call& call) {
  const TensorView& weights = call.in[1];
  const TensorView& offsets = call.in[2];
  const TensorView& y = call.out[0];
  // A group ends where any later one starts. Rows before them all are zeros.
  Dims bounds(offsets.type.elements() + 1, y.type.dims[0]);
  ReadRow(offsets.type.dtype, offsets.data, 0, offsets.strides[0],
          offsets.type.elements(), bounds.data());
  for (int64_t g = std::ssize(bounds) - 2; g >= 0; --g) {
    bounds[g] = std::clamp<int64_t>(bounds[g], 0, bounds[g + 1]);
  }
  FillWith(0, Part(y, {bounds[0], y.type.dims[1]}, 0), nullptr);
  call.pool.ParallelFor(offsets.type.elements(), [&](int64_t g) {
    const int64_t rows = bounds[g + 1] - bounds[g];
    const auto rows_of = [&](const TensorView& t) {
      return Part(t, {rows, t.type.dims[1]}, bounds[g] * t.strides[0]);
    };
    TensorView expert =
        Part(weights, {weights.type.dims[1], weights.type.dims[2]},
             g % weights.type.dims[0] * weights.strides[0]);
    expert.strides.erase(expert.strides.begin());
    RunMatmul<T>({{rows_of(call.in[0]), expert}, {rows_of(y)}, call.pool});
  });
}

}  // namespace

void Run(const MatmulOp&, const Call& call) {
  (NeedsDouble(call) ? RunMatmul<double> : RunMatmul<float>)(call);
}

void Run(const GroupedMatmulOp&, const Call& call) {
  (NeedsDouble(call) ? RunGrouped<double> : RunGrouped<float>)(call);
}

}  // namespace sednn::host
