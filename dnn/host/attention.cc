#include <algorithm>
#include <cmath>

#include "dnn/graph/strides.h"
#include "dnn/host/blocks.h"

namespace sednn::host {
namespace {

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

}  // namespace

void Run(const AttentionOp& op, const Call& call) {
  const Dims& q = call.in[0].type.dims;
  const Dims tasks = {q[0], q[1], CeilDiv(q[2], kTile)};
  const auto attend =
      NeedsDouble(call) ? AttendTile<double> : AttendTile<float>;
  call.pool.ParallelFor(Product(tasks), [&](int64_t task) {
    const Dims index = IndexAt(task, tasks);
    attend(op, call, index[0], index[1], TileAt(index[2], q[2]));
  });
}

}  // namespace sednn::host
