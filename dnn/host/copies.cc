// The ops that copy whole tensors into a larger one.
#include "dnn/host/kernels.h"

namespace sednn::host {

void Run(const ConcatenateOp& op, const Call& call) {
  const TensorView& out = call.out[0];
  int64_t start = 0;
  for (const TensorView& part : call.in) {
    CopyElements(part, Part(out, part.type.dims, start * out.strides[op.axis]),
                 &call.pool);
    start += part.type.dims[op.axis];
  }
}

void Run(const PadOp& op, const Call& call) {
  const TensorView& x = call.in[0];
  const TensorView& out = call.out[0];
  FillWith(op.value, out, &call.pool);
  CopyElements(x, Part(out, x.type.dims, OffsetOf(op.before, out.strides)),
               &call.pool);
}

}  // namespace sednn::host
