// Matmul, convolution and attention as tiles of Eigen products, one per task.
#include <algorithm>
#include <cmath>

#include "dnn/graph/elements.h"
#include "dnn/graph/strides.h"
#include "dnn/host/gemm.h"
#include "dnn/host/kernels.h"
#include "support/math.h"

namespace sednn::host {
namespace {

constexpr int64_t kTile = 256;

struct Span {
  int64_t start;
  int64_t size;
};

Span TileAt(int64_t tile, int64_t total) {
  return {tile * kTile, std::min(kTile, total - tile * kTile)};
}

// A block of a tensor's last two axes as a matrix of T: in place if Eigen can
// read it there, else converted.
template <typename T>
class Block {
 public:
  Block(const TensorView& tensor, int64_t offset, Span rows, Span columns) {
    const int64_t row_stride = tensor.strides.end()[-2];
    const int64_t column_stride = tensor.strides.back();
    offset += rows.start * row_stride + columns.start * column_stride;
    if (ByteWidth(tensor.type.dtype) == sizeof(T) &&
        std::min(row_stride, column_stride) == 1) {
      matrix_ = {static_cast<const T*>(tensor.data) + offset, rows.size,
                 columns.size, row_stride, column_stride};
      return;
    }
    copy_.resize(rows.size * columns.size);
    for (int64_t i = 0; i < rows.size; ++i) {
      ReadRow(tensor.type.dtype, tensor.data, offset + i * row_stride,
              column_stride, columns.size, &copy_[i * columns.size]);
    }
    matrix_ = {copy_.data(), rows.size, columns.size, columns.size, 1};
  }

  const Matrix<T>& matrix() const { return matrix_; }

 private:
  std::vector<T> copy_;
  Matrix<T> matrix_ = {};
};

template <typename T>
void StoreBlock(const std::vector<T>& values, const TensorView& to,
                int64_t offset, Span rows, Span columns) {
  for (int64_t i = 0; i < rows.size; ++i) {
    WriteRow(to.type.dtype, to.data,
             offset + (rows.start + i) * to.strides.end()[-2] +
                 columns.start * to.strides.back(),
             to.strides.back(), columns.size, &values[i * columns.size]);
  }
}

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

// Rows are window positions and columns are filters. w is channels-last, so a
// filter is contiguous.
template <typename T>
void RunConv(const ConvOp& op, const Call& call) {
  const TensorView& x = call.in[0];
  const TensorView& w = call.in[1];
  const TensorView& y = call.out[0];
  const int64_t channels = w.type.dims[1];
  const int64_t filters = w.type.dims[0] / op.groups;
  const int64_t depth = w.type.elements() / w.type.dims[0];
  const TensorView flat_w = {
      {w.type.dtype, {w.type.dims[0], depth}}, {depth, 1}, w.data};
  const Window window(x, y, Spatial(w.type.dims), op);
  const Dims tasks = {op.groups, CeilDiv(window.positions(), kTile),
                      CeilDiv(filters, kTile)};

  call.pool.ParallelFor(Product(tasks), [&](int64_t task) {
    const Dims index = IndexAt(task, tasks);
    const Span rows = TileAt(index[1], window.positions());
    Span columns = TileAt(index[2], filters);
    columns.start += index[0] * filters;
    const int64_t first_channel = index[0] * channels * x.strides[1];

    std::vector<T> patches(rows.size * depth);
    Dims destinations(rows.size);
    T* next = patches.data();
    for (int64_t i = 0; i < rows.size; ++i) {
      destinations[i] = window.Visit(rows.start + i, [&](int64_t from) {
        if (from >= 0) {
          ReadRow(x.type.dtype, x.data, from + first_channel, x.strides[1],
                  channels, next);
        }
        next += channels;
      });
    }
    std::vector<T> product(rows.size * columns.size);
    Gemm({patches.data(), rows.size, depth, depth, 1},
         Block<T>(flat_w, 0, columns, {0, depth}).matrix().Transposed(),
         product.data());
    for (int64_t i = 0; i < rows.size; ++i) {
      WriteRow(y.type.dtype, y.data,
               destinations[i] + columns.start * y.strides[1], y.strides[1],
               columns.size, &product[i * columns.size]);
    }
  });
}

// A softmax over keys that arrive a tile at a time.
template <typename T>
struct RunningSoftmax {
  // Turns the first `visible` scores into weights and the rest into zeros.
  // Returns the factor that brings earlier weights to the new maximum.
  T Absorb(T scale, T* scores, int64_t visible, int64_t count) {
    const T previous = max;
    for (int64_t j = 0; j < visible; ++j)
      max = std::max(max, scores[j] *= scale);
    const T shift = max == -INFINITY ? 0 : max;
    const T factor = std::exp(previous - shift);
    sum *= factor;
    for (int64_t j = 0; j < count; ++j) {
      sum += scores[j] = j < visible ? std::exp(scores[j] - shift) : 0;
    }
    return factor;
  }

  T max = -INFINITY;
  T sum = 0;
};

template <typename T>
void AttendTile(const AttentionOp& op, const Call& call, int64_t batch,
                int64_t head, Span rows) {
  const TensorView& q = call.in[0];
  const TensorView& k = call.in[1];
  const TensorView& v = call.in[2];
  const auto start = [&](const TensorView& t) {
    return OffsetOf({batch, head / (q.type.dims[1] / t.type.dims[1])},
                    t.strides);
  };
  T scale = 0;
  ReadRow(call.in[3].type.dtype, call.in[3].data, 0, 1, 1, &scale);
  const Span d = {0, q.type.dims[3]};
  const Span dv = {0, v.type.dims[3]};
  const int64_t keys = op.causal
                           ? std::min(k.type.dims[2], rows.start + rows.size)
                           : k.type.dims[2];

  const Block<T> queries(q, start(q), rows, d);
  std::vector<RunningSoftmax<T>> softmax(rows.size);
  std::vector<T> scores(rows.size * std::min(kTile, keys));
  std::vector<T> product(rows.size * dv.size);
  std::vector<T> o(product.size());
  std::vector<T> factors(rows.size);
  for (int64_t tile = 0; tile * kTile < keys; ++tile) {
    const Span columns = TileAt(tile, keys);
    Gemm(queries.matrix(),
         Block<T>(k, start(k), columns, d).matrix().Transposed(),
         scores.data());
    for (int64_t i = 0; i < rows.size; ++i) {
      const int64_t visible =
          op.causal ? std::min(rows.start + i + 1 - columns.start, columns.size)
                    : columns.size;
      factors[i] = softmax[i].Absorb(scale, &scores[i * columns.size], visible,
                                     columns.size);
    }
    Gemm({scores.data(), rows.size, columns.size, columns.size, 1},
         Block<T>(v, start(v), columns, dv).matrix(), product.data());
    for (size_t i = 0; i < o.size(); ++i) {
      o[i] = o[i] * factors[i / dv.size] + product[i];
    }
  }

  for (size_t i = 0; i < o.size(); ++i) {
    if (const T sum = softmax[i / dv.size].sum; sum != 0) o[i] /= sum;
  }
  if (call.out[0].data)
    StoreBlock(o, call.out[0], start(call.out[0]), rows, dv);
  const TensorView& lse = call.out[1];
  for (int64_t i = 0; lse.data != nullptr && i < rows.size; ++i) {
    const T value = softmax[i].max + std::log(softmax[i].sum);
    WriteRow(lse.type.dtype, lse.data,
             OffsetOf({batch, head, rows.start + i}, lse.strides), 1, 1,
             &value);
  }
}

bool IsDouble(const Call& call) { return call.in[0].type.dtype == kF64; }

}  // namespace

void Run(const MatmulOp&, const Call& call) {
  (IsDouble(call) ? RunMatmul<double> : RunMatmul<float>)(call);
}

void Run(const ConvOp& op, const Call& call) {
  (IsDouble(call) ? RunConv<double> : RunConv<float>)(op, call);
}

void Run(const AttentionOp& op, const Call& call) {
  const Dims& q = call.in[0].type.dims;
  const Dims tasks = {q[0], q[1], CeilDiv(q[2], kTile)};
  const auto attend = IsDouble(call) ? AttendTile<double> : AttendTile<float>;
  call.pool.ParallelFor(Product(tasks), [&](int64_t task) {
    const Dims index = IndexAt(task, tasks);
    attend(op, call, index[0], index[1], TileAt(index[2], q[2]));
  });
}

}  // namespace sednn::host
