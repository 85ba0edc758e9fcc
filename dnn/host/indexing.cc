// The ops that write to addresses that they read from a tensor.
#include <algorithm>
#include <functional>

#include "absl/container/flat_hash_map.h"
#include "dnn/graph/elements.h"
#include "dnn/graph/strides.h"
#include "dnn/graph/tensor.h"
#include "dnn/host/slabs.h"

namespace sednn::host {
namespace {

using Indices = absl::Span<const int64_t>;

Dims ReadAll(const TensorView& integers) {
  const Dims& dims = integers.type.dims;
  Dims values(Product(dims));
  CopyElements(integers, {{kI64, dims}, RowMajorStrides(dims), values.data()});
  return values;
}

void CopyUnlessInPlace(const TensorView& x, const TensorView& y,
                       const ThreadPool& pool) {
  if (x.data != y.data) CopyElements(x, y, &pool);
}

// Pairs the elements of a table with those of a list: what is gathered from it
// along `axis`, or scattered into it.
class Lookup {
 public:
  Lookup(int64_t axis, const TensorView& table, const TensorView& list)
      : axis_(axis), table_(table), list_(list) {}

  void Gather(Indices indices, const ThreadPool& pool) const {
    WithWord(table_.type.dtype, [&]<typename Word>() {
      const auto gather = [&](const StridedLoop::Visit& visit) {
        const auto* const table = static_cast<const Word*>(table_.data);
        auto* const list = static_cast<Word*>(list_.data);
        ForEachPair(
            visit, indices, {0, size()},
            [=](int64_t at, int64_t listed) { list[listed] = table[at]; },
            [=](int64_t listed) { list[listed] = 0; });
      };
      Loop(StridedLoop::kBlocks).Run(gather, &pool);
    });
  }

  void Assign(Indices indices, const ThreadPool& pool) const {
    WithWord(table_.type.dtype, [&]<typename Word>() {
      Scatter<Word>(indices, pool, [](Word, Word given) { return given; });
    });
  }

  // Both must be of an accumulator type.
  void Add(Indices indices, const ThreadPool& pool) const {
    WithAccumulator(table_.type.dtype, [&]<typename T>() {
      // Unsigned, so that it wraps.
      using Sum = std::conditional_t<std::is_integral_v<T>, uint64_t, T>;
      Scatter<Sum>(indices, pool, std::plus<Sum>());
    });
  }

 private:
  enum Tensors : uint8_t { kOrder, kList, kTable, kIndices };

  int64_t size() const { return table_.type.dims[axis_]; }

  // It follows the list's memory, but meets the indices in their own order.
  StridedLoop Loop(StridedLoop::Visits visits) const {
    const Dims& dims = list_.type.dims;
    const int64_t rank = list_.type.rank() - table_.type.rank() + 1;
    Dims order = OrderOf(dims, list_.strides);
    int64_t next = axis_;
    for (int64_t& axis : order) {
      if (axis >= axis_ && axis < axis_ + rank) axis = next++;
    }
    Dims in_table = table_.strides;
    in_table.insert(in_table.erase(in_table.begin() + axis_), rank, 0);
    Dims in_indices(dims.size());
    std::ranges::copy(
        RowMajorStrides({dims.begin() + axis_, dims.begin() + axis_ + rank}),
        in_indices.begin() + axis_);
    return {dims,
            {DenseStrides(dims, order), list_.strides, in_table, in_indices},
            visits};
  }

  // Calls `hit(offset in the table, offset in the list)` for each element whose
  // index is in `range`, and `miss(offset in the list)` for the others.
  template <typename Hit, typename Miss>
  void ForEachPair(const StridedLoop::Visit& visit, Indices indices, Span range,
                   Hit hit, Miss miss) const {
    const RowBlock list = visit.In(kList), table = visit.In(kTable),
                   chosen = visit.In(kIndices);
    const int64_t pitch = table_.strides[axis_];
    const auto holds = [=](int64_t index) {
      return index >= range.start && index < range.end();
    };
    for (int64_t row = 0; row < list.rows; ++row) {
      const int64_t* const index = &indices[chosen.offset + row * chosen.step];
      const int64_t listed = list.offset + row * list.step;
      const int64_t at = table.offset + row * table.step;
      if (chosen.stride == 0 && !holds(*index)) {
        for (int64_t i = 0; i < list.count; ++i) miss(listed + i * list.stride);
      } else if (chosen.stride == 0 && list.stride == 1 && table.stride == 1) {
        const int64_t first = at + *index * pitch;
        for (int64_t i = 0; i < list.count; ++i) hit(first + i, listed + i);
      } else {
        for (int64_t i = 0; i < list.count; ++i) {
          const int64_t own = index[i * chosen.stride];
          holds(own) ? hit(at + i * table.stride + own * pitch,
                           listed + i * list.stride)
                     : miss(listed + i * list.stride);
        }
      }
    }
  }

  // Each task has a range of the table, and takes its elements in order.
  template <typename T, typename Combine>
  void Scatter(Indices indices, const ThreadPool& pool, Combine combine) const {
    constexpr int64_t kShortRow = 16;
    // Tiles would change the order of indices that have several axes.
    const StridedLoop loop =
        Loop(list_.type.rank() == table_.type.rank() ? StridedLoop::kBlocks
                                                     : StridedLoop::kRows);
    // Every task looks at every index, which pays only for whole rows.
    const bool by_rows =
        loop.row_stride(kIndices) == 0 && loop.row_length() >= kShortRow;
    const int64_t tasks = std::clamp<int64_t>(
        list_.type.elements() / StridedLoop::kElementsPerTask, 1,
        by_rows ? AvailableCores() : 1);
    auto* const table = static_cast<T*>(table_.data);
    const auto* const list = static_cast<const T*>(list_.data);
    pool.ParallelFor(tasks, [&](int64_t task) {
      const Span range = Share(task, tasks, size());
      loop.Run([&](const StridedLoop::Visit& visit) {
        ForEachPair(
            visit, indices, range,
            [=](int64_t at, int64_t listed) {
              table[at] = combine(table[at], list[listed]);
            },
            [](int64_t) {});
      });
    });
  }

  int64_t axis_;
  TensorView table_;
  TensorView list_;
};

// So that each element is rounded once, an index's first place in the list
// adds up all its terms in the accumulator type.
void AddWidely(int64_t axis, const TensorView& y, const TensorView& updates,
               Dims indices, const ThreadPool& pool) {
  const DType wide = AccumulatorType(y.type.dtype);
  TensorType type = y.type;
  type.dims[axis] = std::ssize(indices);
  const Tensor narrow(type);
  const Lookup lookup(axis, y, narrow.view());
  lookup.Gather(indices, pool);
  absl::flat_hash_map<int64_t, int64_t> first_places;
  Dims places(indices.size());
  for (int64_t i = 0; i < std::ssize(indices); ++i) {
    places[i] = first_places.try_emplace(indices[i], i).first->second;
    if (places[i] != i) indices[i] = -1;
  }
  const Tensor sums(narrow.view(), wide), terms(updates, wide);
  Lookup(axis, sums.view(), terms.view()).Add(places, pool);
  CopyElements(sums.view(), narrow.view(), &pool);
  lookup.Assign(indices, pool);
}

}  // namespace

void Run(const ScatterOp& op, const Call& call) {
  const TensorView& y = call.out[0];
  const TensorView& given = call.in[1];
  const Dims& dims = given.type.dims;
  const bool is_array =
      given.type.dtype == kI64 && given.data != y.data &&
      reinterpret_cast<uintptr_t>(given.data) % alignof(int64_t) == 0 &&
      NormalizeStrides(dims, given.strides) == RowMajorStrides(dims);
  const Dims copy = is_array ? Dims() : ReadAll(given);
  const Indices indices(
      is_array ? static_cast<const int64_t*>(given.data) : copy.data(),
      Product(dims));
  Dims shared = y.type.dims;
  std::fill(shared.begin() + op.axis, shared.end(), 0);
  ForEachSlab(y, shared, call.pool, [&](auto cut) {
    const TensorView& table = cut(y);
    const TensorView& list = cut(call.in[2]);
    CopyUnlessInPlace(cut(call.in[0]), table, call.pool);
    const Lookup lookup(op.axis, table, list);
    if (!op.adds) return lookup.Assign(indices, call.pool);
    if (AccumulatorType(y.type.dtype) == y.type.dtype)
      return lookup.Add(indices, call.pool);
    AddWidely(op.axis, table, list, {indices.begin(), indices.end()},
              call.pool);
  });
}

void Run(const DynamicUpdateSliceOp&, const Call& call) {
  const TensorView& updates = call.in[2];
  const TensorView& y = call.out[0];
  Dims start = ReadAll(call.in[1]);
  Dims skipped(start.size());
  Dims dims = updates.type.dims;
  for (size_t i = 0; i < start.size(); ++i) {
    start[i] = std::clamp(start[i], -dims[i], y.type.dims[i]);
    skipped[i] = std::max<int64_t>(-start[i], 0);
    dims[i] = std::min(dims[i], y.type.dims[i] - start[i]) - skipped[i];
    start[i] += skipped[i];
  }
  CopyUnlessInPlace(call.in[0], y, call.pool);
  if (Product(dims) == 0) return;
  CopyElements(Part(updates, dims, OffsetOf(skipped, updates.strides)),
               Part(y, dims, OffsetOf(start, y.strides)), &call.pool);
}

}  // namespace sednn::host
