// The ops that copy whole tensors into a larger one.
#include <functional>

#include "dnn/graph/strides.h"
#include "dnn/host/blocks.h"

namespace sednn::host {
namespace {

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

}  // namespace

void Run(const ConcatenateOp& op, const Call& call) {
  const TensorView& out = call.out[0];
  Dims shared = out.type.dims;
  shared[op.axis] = 0;
  ForEachSlab(out, shared, call.pool, [&](auto cut) {
    int64_t start = 0;
    for (const TensorView& part : call.in) {
      CopyElements(cut(part),
                   cut(Part(out, part.type.dims, start * out.strides[op.axis])),
                   &call.pool);
      start += part.type.dims[op.axis];
    }
  });
}

void Run(const PadOp& op, const Call& call) {
  const TensorView& x = call.in[0];
  const TensorView& out = call.out[0];
  const TensorView inside =
      Part(out, x.type.dims, OffsetOf(op.before, out.strides));
  ForEachSlab(out, x.type.dims, call.pool, [&](auto cut) {
    FillWith(op.value, cut(out), &call.pool);
    CopyElements(cut(x), cut(inside), &call.pool);
  });
}

}  // namespace sednn::host
