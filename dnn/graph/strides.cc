#include "dnn/graph/strides.h"

#include <algorithm>
#include <numeric>
#include <ranges>

#include "support/status.h"

namespace sednn {

Dims RowMajorOrder(int rank) {
  Dims order(rank);
  std::iota(order.begin(), order.end(), 0);
  return order;
}

Dims ChannelsLastOrder(int rank) {
  Dims order = RowMajorOrder(rank);
  if (rank > 2) std::rotate(order.begin() + 1, order.begin() + 2, order.end());
  return order;
}

Dims OrderOf(const Dims& dims, const Dims& strides) {
  Dims order = RowMajorOrder(static_cast<int>(dims.size()));
  const auto moves = [&](int64_t axis) {
    return dims[axis] > 1 && strides[axis] > 0;
  };
  Dims sorted;
  std::ranges::copy_if(order, std::back_inserter(sorted), moves);
  std::ranges::stable_sort(
      sorted, [&](int64_t a, int64_t b) { return strides[a] > strides[b]; });
  auto next = sorted.begin();
  for (int64_t& axis : order) {
    if (moves(axis)) axis = *next++;
  }
  return order;
}

Dims DenseStrides(const Dims& dims, const Dims& order) {
  Dims strides(dims.size());
  int64_t stride = 1;
  for (const int64_t axis : std::views::reverse(order)) {
    strides[axis] = stride;
    stride *= dims[axis];
  }
  return NormalizeStrides(dims, std::move(strides));
}

Dims RowMajorStrides(const Dims& dims) {
  return DenseStrides(dims, RowMajorOrder(static_cast<int>(dims.size())));
}

Dims ChannelsLastStrides(const Dims& dims) {
  return DenseStrides(dims, ChannelsLastOrder(static_cast<int>(dims.size())));
}

Dims NormalizeStrides(const Dims& dims, Dims strides) {
  const bool empty = Product(dims) == 0;
  for (size_t axis = 0; axis < dims.size(); ++axis) {
    if (empty || dims[axis] == 1) strides[axis] = 0;
  }
  return strides;
}

int64_t SpanBytes(const TensorType& type, const Dims& strides) {
  if (type.elements() == 0) return 0;
  int64_t span = 1;
  for (int axis = 0; axis < type.rank(); ++axis) {
    span += (type.dims[axis] - 1) * strides[axis];
  }
  return BytesOf(type.dtype, span);
}

absl::Status ValidateStrides(const TensorType& type, const Dims& strides,
                             bool written) {
  const auto broken = [&](std::string_view rule) {
    return Invalid("strides%s of %v %s", ToString(strides), type, rule);
  };
  if (strides.size() != type.dims.size()) {
    return broken("must have one entry per axis");
  }
  if (std::ranges::any_of(strides, [](int64_t s) { return s < 0; })) {
    return broken("must not be negative");
  }
  if (type.elements() == 0) return absl::OkStatus();
  const Dims order = OrderOf(type.dims, strides);
  int64_t reach = 1;
  for (const int64_t axis : std::views::reverse(order)) {
    const int64_t steps = type.dims[axis] - 1;
    if (steps == 0) continue;
    if (strides[axis] > (kMaxElements - reach) / steps) {
      return broken("reach past the limit of 2^48 elements");
    }
    if (written && strides[axis] < reach) {
      return broken("overlap: each must step over all the smaller ones");
    }
    reach += steps * strides[axis];
  }
  return absl::OkStatus();
}

std::optional<Dims> ReshapeStrides(const Dims& dims, const Dims& strides,
                                   const Dims& to) {
  Dims result(to.size());
  if (Product(dims) == 0) return result;
  // From the inside out, hands each new axis its share of a contiguous run.
  int source = static_cast<int>(dims.size());
  int64_t run = 1;
  int64_t stride = 0;
  for (int axis = static_cast<int>(to.size()) - 1; axis >= 0; --axis) {
    if (to[axis] == 1) continue;
    while (run % to[axis] != 0) {
      if (dims[--source] == 1) continue;
      if (run == 1) stride = strides[source];
      if (strides[source] != stride * run) return std::nullopt;
      run *= dims[source];
    }
    result[axis] = stride;
    stride *= to[axis];
    run /= to[axis];
  }
  return result;
}

std::optional<Dims> SplitAxes(const Dims& dims, const Dims& to) {
  Dims owners;
  int64_t axis = 0;
  int64_t left = dims[0];
  for (const int64_t size : to) {
    while (left == 1 && size > 1) left = dims[++axis];
    if (left % size != 0) return std::nullopt;
    left /= size;
    owners.push_back(axis);
  }
  return owners;
}

Dims DimsAtRank(Dims dims, size_t rank) {
  dims.insert(dims.begin(), rank - dims.size(), 1);
  return dims;
}

Dims BroadcastStrides(const Dims& dims, const Dims& strides, int rank) {
  Dims result = NormalizeStrides(dims, strides);
  result.insert(result.begin(), rank - dims.size(), 0);
  return result;
}

Dims InversePermutation(const Dims& order) {
  Dims inverse(order.size());
  for (int i = 0; i < std::ssize(order); ++i) inverse[order[i]] = i;
  return inverse;
}

}  // namespace sednn
