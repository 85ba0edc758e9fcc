#pragma once

#include <functional>

#include "dnn/graph/strides.h"
#include "dnn/host/blocks.h"

namespace sednn::host {

// Calls `write(cut)` for slabs of `out`, which stay in the cache during its
// passes. `cut` gives a tensor's part of the slab. It cuts only an axis on
// which `shared` has the size that `out` has.
template <typename Write>
void ForEachSlab(const TensorView& out, const Dims& shared,
                 const ThreadPool& pool, Write write) {
  const Dims& dims = out.type.dims;
  const Dims order = OrderOf(dims, out.strides);
  const auto outermost =
      std::ranges::find_if(order, [&](int64_t axis) { return dims[axis] > 1; });
  if (outermost == order.end() || shared[*outermost] != dims[*outermost] ||
      IsPacked(out.type.dtype))
    return write(std::identity());
  const int64_t axis = *outermost;
  const int64_t slabs = std::min(
      dims[axis], CeilDiv(out.type.elements(), StridedLoop::kElementsPerTask));
  pool.ParallelFor(slabs, [&](int64_t slab) {
    const Span own = Share(slab, slabs, dims[axis]);
    write([&](const TensorView& tensor) {
      Dims part = tensor.type.dims;
      part[axis] = own.size;
      return Part(tensor, part, own.start * tensor.strides[axis]);
    });
  });
}

}  // namespace sednn::host
