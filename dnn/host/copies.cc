// The ops that copy whole tensors into a larger one.
#include "dnn/host/slabs.h"

namespace sednn::host {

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
