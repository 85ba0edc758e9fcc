// A thread takes consecutive elements of the outputs, and computes all that
// they need.
#include "cuda/codegen/rows.h"
#include "cuda/codegen/schemes.h"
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

absl::StatusOr<KernelSource> EmitLoop(const Piece& piece, int lanes,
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
  Emitter e(piece, lanes);
  const Index index = ThreadPerElement(e, dims, last.strides);
  for (const Port& output : piece.graph.outputs()) {
    if (output.type.dims != dims) return Decline("the outputs differ in shape");
    e.Store(output, index, lane_by_lane);
  }
  return e.Finish(ThreadsFor(elements / lanes));
}

}  // namespace sednn::gpu
