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
  Dims tasks = c.type.dims;
  tasks.end()[-2] = CeilDiv(m, kTile);
  tasks.back() = CeilDiv(n, kTile);

  call.pool.ParallelFor(Product(tasks), [&](int64_t task) {
    Dims batch = IndexAt(task, tasks);
    const Span rows = TileAt(batch.end()[-2], m);
    const Span columns = TileAt(batch.back(), n);
    batch.resize(batch.size() - 2);
    const auto start = [&](const TensorView& t) {
      return OffsetOf(batch,
                      BroadcastStrides(t.type.dims, t.strides, c.type.rank()));
    };
    std::vector<T> product(rows.size * columns.size);
    Gemm(Block<T>(a, start(a), rows, depth).matrix(),
         Block<T>(b, start(b), depth, columns).matrix(), product.data());
    StoreBlock(product, c, start(c), rows, columns);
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
