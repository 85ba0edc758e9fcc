// A thread takes consecutive elements of the outputs, and computes all that
// they need. With several slabs it has more loads in flight, and reads once
// what they share by broadcasting.
#include <algorithm>

#include "cuda/codegen/loops/rows.h"
#include "cuda/codegen/scheme.h"
#include "dnn/compiler/engine.h"
#include "dnn/graph/strides.h"
#include "support/math.h"

namespace sednn::gpu {
namespace {

constexpr int kLoopThreads = 128;

}  // namespace

LaunchDimensions ThreadsFor(int64_t threads) {
  return {CeilDiv(threads, kLoopThreads), kLoopThreads};
}

Index ThreadPerElement(Emitter& e, const Dims& dims, const Dims& strides) {
  const int64_t threads = Product(dims) / e.lanes();
  e.RequireUniform(Product(dims) % e.lanes() == 0);
  e.Line("const Int thread = Int(blockIdx.x) * ", kLoopThreads,
         " + threadIdx.x;");
  e.Line("if (thread >= ", e.Size(threads), ") return;");
  return e.Split(e.Existing("thread", threads) * e.lanes() + e.lane(), dims,
                 OrderOf(dims, strides));
}

absl::StatusOr<KernelSource> EmitLoop(const Piece& piece, int lanes, int slabs,
                                      bool lane_by_lane) {
  const Port& last = piece.graph.outputs().back();
  const Dims& dims = last.type.dims;
  const int64_t elements = last.type.elements();
  if (elements % lanes != 0) {
    return Decline("the output does not divide into %d lanes", lanes);
  }
  for (const Node* node : Reductions(piece)) {
    if (piece.graph.type(node->results[0]).elements() < elements) {
      return Decline("every element would repeat a reduction");
    }
  }
  for (const Port& output : piece.graph.outputs()) {
    if (output.type.dims != dims) return Decline("the outputs differ in shape");
  }
  Emitter e(piece, lanes);
  Dims slab = dims;
  int64_t cut = 0;
  if (slabs > 1) {
    const Dims order = OrderOf(dims, last.strides);
    const auto outermost = std::ranges::find_if(
        order, [&](int64_t axis) { return dims[axis] % slabs == 0; });
    if (outermost == order.end()) return Decline("no axis has %d slabs", slabs);
    cut = *outermost;
    slab[cut] /= slabs;
    e.SpendRegisters();
  }
  std::vector<Index> indices(slabs, ThreadPerElement(e, slab, last.strides));
  for (int i = 1; i < slabs; ++i)
    indices[i][cut] = indices[i][cut] + i * slab[cut];
  for (const Index& index : indices) {
    for (const Port& output : piece.graph.outputs())
      e.Store(output, index, lane_by_lane);
  }
  return e.Finish(ThreadsFor(elements / slabs / lanes));
}

}  // namespace sednn::gpu
