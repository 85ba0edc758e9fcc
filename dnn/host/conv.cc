// Convolutions as products with patches: a row per position, of all that its
// taps reach. Tasks never depend on the count of threads, which would then
// decide the rounding.
#include "dnn/host/conv.h"

#include "support/vectorized.h"

namespace sednn::host {
namespace {

template <typename T>
Matrix<T> Pixels(const Image<T>& image, Span pixels, Span channels) {
  return {image[pixels.start] + channels.start, pixels.size, channels.size,
          image.channels(), 1};
}

// With the tap outermost in a row. The result may live in `storage`.
template <typename T>
Matrix<T> Patches(const ConvImages<T>& conv, int64_t group, Span positions,
                  std::vector<T>& storage) {
  const int64_t channels = conv.w.channels(), first = group * channels;
  if (conv.taps.IsIdentity())
    return Pixels(conv.x, positions, {first, channels});
  const int64_t depth = conv.taps.count() * channels;
  storage.assign(positions.size * depth, 0);
  conv.taps.ForEachStretch(positions, [&](const Taps::Stretch& stretch) {
    const int64_t step = stretch.step * conv.x.channels();
    T* const patch =
        &storage[(stretch.positions.start - positions.start) * depth];
    for (auto tap = stretch.taps.begin(); tap != stretch.taps.end();) {
      // Taps that are neighbours in both arrays are copied at once.
      const T* const from = conv.x[tap->pixel] + first;
      T* const to = patch + tap->number * channels;
      int64_t count = 0;
      for (; tap != stretch.taps.end() &&
             conv.x[tap->pixel] + first == from + count &&
             patch + tap->number * channels == to + count;
           ++tap)
        count += channels;
      for (int64_t i = 0; i < stretch.positions.size; ++i)
        std::copy_n(from + i * step, count, to + i * depth);
    }
  });
  return {storage.data(), positions.size, depth, depth, 1};
}

template <typename T>
void Forward(const ConvImages<T>& conv) {
  constexpr int64_t kFewestTasks = 4, kNarrowest = 128, kWidest = 1024;
  const int64_t filters = conv.y.channels() / conv.groups;
  const int64_t depth = conv.taps.count() * conv.w.channels();
  Dims tasks = {conv.groups, CeilDiv(conv.taps.positions(), kTile),
                CeilDiv(filters, kWidest)};
  while (Product(tasks) < kFewestTasks && filters / tasks[2] >= 2 * kNarrowest)
    tasks[2] *= 2;
  conv.pool.ParallelFor(Product(tasks), [&](int64_t task) {
    const Dims index = IndexAt(task, tasks);
    const Span positions = Share(index[1], tasks[1], conv.taps.positions());
    const Span own =
        Share(index[2], tasks[2], filters).After(index[0] * filters);
    const Matrix<T> weights = {conv.w[own.start * conv.taps.count()], depth,
                               own.size, 1, depth};
    std::vector<T> storage;
    Gemm(Patches(conv, index[0], positions, storage), weights,
         conv.y[positions.start] + own.start, conv.y.channels());
  });
}

// Gives the gradients of the patches, and adds each tap's to its pixel.
template <typename T>
void DataGradient(const ConvImages<T>& conv) {
  constexpr int64_t kChannelsPerTask = 128;
  const int64_t filters = conv.y.channels() / conv.groups;
  const int64_t channels = conv.w.channels(), taps = conv.taps.count();
  const std::vector<Taps::Band> bands = conv.taps.Bands(2 * kTile);
  const Dims tasks = {std::ssize(bands), conv.groups,
                      CeilDiv(channels, kChannelsPerTask)};
  conv.pool.ParallelFor(Product(tasks), [&](int64_t task) {
    const Dims index = IndexAt(task, tasks);
    const Taps::Band& band = bands[index[0]];
    const Span group = {index[1] * filters, filters};
    const Span own = Share(index[2], tasks[2], channels);
    const int64_t first = index[1] * channels + own.start;
    const int64_t depth = taps * own.size;
    std::vector<T> weights(filters * depth);
    for (int64_t i = 0; i < filters * taps; ++i) {
      std::copy_n(conv.w[group.start * taps + i] + own.start, own.size,
                  &weights[i * own.size]);
    }
    for (int64_t i = 0; i < band.pixels.size; ++i) {
      std::fill_n(conv.x[band.pixels.start + i] + first, own.size, 0);
    }
    std::vector<T> patches(std::min(kTile, band.positions.size) * depth);
    ForEachTile(band.positions, [&](Span tile) {
      Gemm(Pixels(conv.y, tile, group),
           Matrix<T>{weights.data(), filters, depth, depth, 1}, patches.data());
      conv.taps.ForEachTap(
          tile, band.pixels, [&](int64_t at, int64_t tap, int64_t pixel) {
            AddRow(&patches[(at - tile.start) * depth + tap * own.size],
                   own.size, conv.x[pixel] + first);
          });
    });
  });
}

template <typename T>
void FilterGradient(const ConvImages<T>& conv) {
  constexpr int64_t kFiltersPerTask = 128, kEnoughTasks = 16;
  const int64_t filters = conv.y.channels() / conv.groups;
  const int64_t depth = conv.taps.count() * conv.w.channels();
  const Dims tasks = {conv.groups, CeilDiv(filters, kFiltersPerTask)};
  conv.pool.ParallelFor(Product(tasks), [&](int64_t task) {
    const Dims index = IndexAt(task, tasks);
    const Span own =
        Share(index[1], tasks[1], filters).After(index[0] * filters);
    const int64_t size = own.size * depth;
    const auto add = [&](Span positions, T* sum) {
      std::vector<T> storage, product(size);
      ForEachTile(positions, [&](Span tile) {
        Gemm(Pixels(conv.y, tile, own).Transposed(),
             Patches(conv, index[0], tile, storage), product.data());
        Vectorized([&] { AddRow(product.data(), size, sum); });
      });
    };
    SumOverPositions(conv, CeilDiv(kEnoughTasks, Product(tasks)), size,
                     conv.w[own.start * conv.taps.count()], add);
  });
}

template <typename T>
void RunConv(const ConvOp& op, const Call& call) {
  const Image<T> first = Image<T>::Read(call.in[0], call.pool);
  const Image<T> second = Image<T>::Read(call.in[1], call.pool);
  const Image<T> result(call.out[0]);
  const auto views = op.Roles(call.in[0], call.in[1], call.out[0]);
  const auto images = op.Roles(&first, &second, &result);
  const Taps taps(op.window(views.w.type.dims), views.x.type.dims,
                  views.y.type.dims);
  const ConvImages<T> conv = {taps,      op.groups, *images.x,
                              *images.w, *images.y, call.pool};
  if (conv.x.channels() == op.groups && conv.y.channels() == op.groups) {
    RunDepthwise(op.pass, conv);
  } else if (IsNarrow(op.pass, conv)) {
    RunNarrow(op.pass, conv);
  } else if (op.pass == ConvOp::kDgrad) {
    DataGradient(conv);
  } else if (op.pass == ConvOp::kWgrad) {
    FilterGradient(conv);
  } else {
    Forward(conv);
  }
  result.Store(call.pool);
}

}  // namespace

void Run(const ConvOp& op, const Call& call) {
  (NeedsDouble(call) ? RunConv<double> : RunConv<float>)(op, call);
}

}  // namespace sednn::host
