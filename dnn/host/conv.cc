// Convolutions as products with patches: a row per pixel, of all that its taps
// reach. Filters are channels-last.
#include <cmath>

#include "dnn/graph/tensor.h"
#include "dnn/host/blocks.h"
#include "dnn/host/taps.h"
#include "support/cancellation.h"

namespace sednn::host {
namespace {

template <typename T>
struct Patches {
  // Of `channels` of `image`, with the tap outermost in a row.
  Patches(const Taps& taps, const TensorView& image, Span rows, Span channels)
      : depth(taps.count() * channels.size), values(rows.size * depth) {
    for (int64_t i = 0; i < rows.size; ++i) {
      pixels.push_back(
          taps.Visit(rows.start + i, [&](int64_t tap, const Dims& at) {
            ReadPixel(image, at, channels.start, channels.size,
                      &values[i * depth + tap * channels.size]);
          }));
    }
  }

  Matrix<T> matrix() const {
    return {values.data(), std::ssize(pixels), depth, depth, 1};
  }

  int64_t depth;
  std::vector<T> values;
  std::vector<Dims> pixels;  // Of each row.
};

Span Group(int64_t group, int64_t size) { return {group * size, size}; }

// One of `count` nearly equal parts.
Span Share(int64_t index, int64_t count, int64_t total) {
  const int64_t size = total / count, longer = total % count;
  return {index * size + std::min(index, longer), size + (index < longer)};
}

// A patch has zeros for the taps that miss the image, and those turn an
// infinite weight into NaN. This sums each NaN of `product` again without them.
template <typename T>
void SumNansAgain(const Taps& taps, int64_t first_position,
                  const Matrix<T>& patches, const Matrix<T>& weights,
                  T* product) {
  const int64_t channels = patches.columns / taps.count();
  for (int64_t i = 0; i < patches.rows; ++i) {
    for (int64_t j = 0; j < weights.columns; ++j) {
      T& sum = product[i * weights.columns + j];
      if (!std::isnan(sum)) continue;
      sum = 0;
      taps.Visit(first_position + i, [&](int64_t tap, const Dims&) {
        const int64_t end = (tap + 1) * channels;
        for (int64_t k = tap * channels; k < end && !std::isnan(sum); ++k) {
          sum +=
              patches.data[i * patches.row_stride + k] *
              weights.data[k * weights.row_stride + j * weights.column_stride];
        }
      });
    }
  }
}

// Gives `to` from the patches of `from` and a matrix with a row per channel of
// `to`.
template <typename T>
void Convolve(const Taps& taps, int64_t groups, const TensorView& from,
              const TensorView& filters, const TensorView& to, bool is_gradient,
              const ThreadPool& pool) {
  constexpr int64_t kFewestTasks = 4, kNarrowest = 128;
  const int64_t outputs = to.type.dims[1] / groups;
  Dims tasks = {groups, CeilDiv(taps.positions(), kTile),
                CeilDiv(outputs, kTile)};
  // Not by the count of threads, which would then decide the rounding.
  while (Product(tasks) < kFewestTasks && outputs / tasks[2] >= 2 * kNarrowest)
    tasks[2] *= 2;
  pool.ParallelFor(Product(tasks), [&](int64_t task) {
    const Dims index = IndexAt(task, tasks);
    const Span positions = Share(index[1], tasks[1], taps.positions());
    const Patches<T> patches(taps, from, positions,
                             Group(index[0], from.type.dims[1] / groups));
    Span columns = Share(index[2], tasks[2], outputs);
    columns.start += index[0] * outputs;
    std::vector<T> product(patches.pixels.size() * columns.size);
    const Block<T> block(filters, 0, columns, {0, patches.depth});
    const Matrix<T> weights = block.matrix().Transposed();
    Gemm(patches.matrix(), weights, product.data());
    if (is_gradient) {
      SumNansAgain(taps, positions.start, patches.matrix(), weights,
                   product.data());
    }
    for (size_t i = 0; i < patches.pixels.size(); ++i) {
      WritePixel(to, patches.pixels[i], columns.start, columns.size,
                 &product[i * columns.size]);
    }
  });
}

TensorView AsMatrix(const TensorView& dense, int64_t rows) {
  const int64_t columns = dense.type.elements() / rows;
  return {{dense.type.dtype, {rows, columns}}, {columns, 1}, dense.data};
}

// w as [C, taps, K / groups], which takes dy to dx.
Tensor TransposedFilters(const TensorView& w, int64_t groups,
                         const ThreadPool& pool) {
  const int64_t filters = w.type.dims[0] / groups;
  const int64_t channels = w.type.dims[1];
  const int64_t taps = Product(Spatial(w.type.dims));
  Tensor result({w.type.dtype, {groups, channels, taps, filters}});
  const Dims strides = {filters * taps * channels, 1, channels,
                        taps * channels};
  CopyElements({result.type(), strides, w.data}, result.view(), &pool);
  return result;
}

template <typename T>
void FilterGradient(const Taps& taps, int64_t groups,
                    const ConvTensors<TensorView>& t, const ThreadPool& pool) {
  constexpr int64_t kFiltersPerTask = 64;
  const int64_t filters = t.w.type.dims[0] / groups;
  const TensorView dw = AsMatrix(t.w, t.w.type.dims[0]);
  const Span depth = {0, dw.type.dims[1]};
  const Dims tasks = {groups, CeilDiv(filters, kFiltersPerTask)};
  pool.ParallelFor(Product(tasks), [&](int64_t task) {
    const Dims index = IndexAt(task, tasks);
    const int64_t first = index[1] * kFiltersPerTask;
    const Span rows = {index[0] * filters + first,
                       std::min(kFiltersPerTask, filters - first)};
    std::vector<T> sum(rows.size * depth.size);
    std::vector<T> product(sum.size());
    std::vector<T> dy(kTile * rows.size);
    for (int64_t tile = 0; tile * kTile < taps.positions(); ++tile) {
      if (!CheckCancelled().ok()) return;
      const Span pixels = TileAt(tile, taps.positions());
      const Patches<T> patches(taps, t.x, pixels,
                               Group(index[0], t.w.type.dims[1]));
      for (int64_t i = 0; i < pixels.size; ++i) {
        ReadPixel(t.y, patches.pixels[i], rows.start, rows.size,
                  &dy[i * rows.size]);
      }
      const Matrix<T> by_pixel = {dy.data(), pixels.size, rows.size, rows.size,
                                  1};
      Gemm(by_pixel.Transposed(), patches.matrix(), product.data());
      for (size_t i = 0; i < sum.size(); ++i) sum[i] += product[i];
    }
    StoreBlock(sum, dw, 0, rows, depth);
  });
}

template <typename T>
void RunConv(const ConvOp& op, const Call& call) {
  const ConvTensors<TensorView> t =
      op.Roles(call.in[0], call.in[1], call.out[0]);
  const Window window = op.window(t.w.type.dims);
  if (op.pass == ConvOp::kDgrad) {
    const Tensor w = TransposedFilters(t.w, op.groups, call.pool);
    return Convolve<T>({window, t.x, t.y, /*backward=*/true}, op.groups, t.y,
                       AsMatrix(w.view(), t.x.type.dims[1]), t.x,
                       /*is_gradient=*/true, call.pool);
  }
  const Taps taps(window, t.y, t.x, /*backward=*/false);
  if (op.pass == ConvOp::kWgrad)
    return FilterGradient<T>(taps, op.groups, t, call.pool);
  Convolve<T>(taps, op.groups, t.x, AsMatrix(t.w, t.w.type.dims[0]), t.y,
              /*is_gradient=*/false, call.pool);
}

}  // namespace

void Run(const ConvOp& op, const Call& call) {
  (NeedsDouble(call) ? RunConv<double> : RunConv<float>)(op, call);
}

}  // namespace sednn::host
