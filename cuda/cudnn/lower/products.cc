// Convolutions and products.
#include "cuda/cudnn/guards/nan_repair.h"
#include "cuda/cudnn/guards/operand_guards.h"
#include "cuda/cudnn/lower/lowering.h"
#include "dnn/compiler/engine.h"
#include "dnn/graph/strides.h"
#include "dnn/ops/scale_tiles.h"
#include "support/math.h"

namespace sednn::gpu::cudnn {
namespace {

cudnnDataType_t ComputeTypeOf(DType operand) {
  return ToCudnnType(operand == kI8 ? kI32 : AccumulatorType(operand));
}

// Alpha 1 and beta 0, in a type that the attributes' table cannot know.
template <typename T, Kind K>
void SetUnscaled(const Descriptor<K>& operation, Attribute<K, float> alpha,
                 Attribute<K, float> beta) {
  operation.Set(Attribute<K, T>{alpha.id, alpha.name}, 1)
      .Set(Attribute<K, T>{beta.id, beta.name}, 0);
}

// cuDNN follows offsets out of bounds, and computes the rows before the first.
[[maybe_unused]] TensorDesc OrderedOffsets(const Node& node,
                                           OperationGraph& graph) {
  const Piece& piece = graph.piece();
  const int given = piece.OperandOf(node.operands[2]);
  const int result = piece.OperandOf(node.results[0]);
  if (given == kNone || result == kNone ||
      piece.port(given).role == Role::kScalar ||
      piece.port(given).strides !=
          RowMajorStrides(piece.port(given).type.dims)) {
    graph.Fail(Decline("needs dense offsets and its result in device memory"));
    return {};
  }
  const Port& y = piece.port(result);
  const int groups = static_cast<int>(piece.port(given).type.elements());
  const int64_t unclaimed = graph.Reserve(sizeof(int32_t));
  const auto order = [=, rows = y.type.dims[0], ordered = graph.scratch_size()](
                         absl::Span<void* const> operands, void* workspace) {
    char* const scratch = static_cast<char*>(workspace);
    return KernelArgs::Of(groups, rows, operands[given], scratch + ordered,
                          scratch + unclaimed);
  };
  graph.AddGuard({OrderOffsetsKernel(), {.threads_per_block = 32}, order});
  const MatrixRows shape = {static_cast<int>(y.type.dims[1]), y.strides[0],
                            y.strides[1]};
  const auto clear = [=](absl::Span<void* const> operands, void* workspace) {
    return KernelArgs::Of(shape, static_cast<char*>(workspace) + unclaimed,
                          operands[result]);
  };
  graph.AddGuard({ClearRowsKernel(),
                  {.blocks = 64, .threads_per_block = 256},
                  clear,
                  /*follows=*/true});
  return graph.Scratch(kI32, {groups, 1, 1}, RowMajorOrder(3));
}

}  // namespace

absl::Status Lower(const ConvOp& op, const Node& node, Tensors& t) {
  const DType dtype = t.type(node.operands[0]).dtype;
  const ValueId result = node.results[0];
  if (op.pass != ConvOp::kForward && dtype != t.type(result).dtype) {
    return Decline("takes gradients in one type throughout");
  }
  const ConvDesc settings;
  settings.Set(kConvType, ComputeTypeOf(dtype))
      .Set(kConvMode, op.flip ? CUDNN_CONVOLUTION : CUDNN_CROSS_CORRELATION)
      .Set(kConvRank, std::ssize(op.stride))
      .SetAll(kConvStrides, op.stride)
      .SetAll(kConvDilations, op.dilation)
      .SetAll(kConvBefore, op.padding)
      .SetAll(kConvAfter, op.padding_after);
  const TensorDesc first = t.In(node.operands[0]);
  const TensorDesc second = t.In(node.operands[1]);
  const ConvTensors<TensorDesc> tensors =
      op.Roles(first, second, t.Out(result));
  // With floats for these, an i32 result is garbage.
  const bool stores_i32 = t.type(result).dtype == kI32 &&
                          t.graph().piece().OperandOf(result) != kNone;
  const auto add = [&]<Kind K>(Attribute<K, ConvDesc> conv, auto x, auto w,
                               auto y, auto alpha, auto beta) {
    const Descriptor<K> operation;
    (dtype == kF64 ? SetUnscaled<double, K>
     : stores_i32  ? SetUnscaled<int32_t, K>
                   : SetUnscaled<float, K>)(operation, alpha, beta);
    t.graph().Add(operation.Set(conv, settings)
                      .Set(x, tensors.x)
                      .Set(w, tensors.w)
                      .Set(y, tensors.y));
  };
  if (op.pass == ConvOp::kForward) {
    add(kConvOpSettings, kConvOpX, kConvOpW, kConvOpY, kConvOpAlpha,
        kConvOpBeta);
  } else if (op.pass == ConvOp::kDgrad) {
    add(kDgradOpSettings, kDgradOpX, kDgradOpW, kDgradOpY, kDgradOpAlpha,
        kDgradOpBeta);
  } else {
    add(kWgradOpSettings, kWgradOpX, kWgradOpW, kWgradOpY, kWgradOpAlpha,
        kWgradOpBeta);
  }
  return absl::OkStatus();
}

void AddNanRepair(OperationGraph& graph) {
  const Piece& piece = graph.piece();
  const Node& node = piece.Head();
  const ConvOp& op = *node.op.As<ConvOp>();
  const int source = piece.OperandOf(node.operands[0]);
  const int filter = piece.OperandOf(node.operands[1]);
  const int result = piece.OperandOf(node.results[0]);
  const auto narrow = [](const Dims& from, int* to) {
    for (const int64_t number : from) *to++ = static_cast<int>(number);
  };
  const DType dtype = piece.port(result).type.dtype;
  RepairedConv conv = {.element = dtype == kF16    ? RepairedConv::kF16
                                  : dtype == kBF16 ? RepairedConv::kBF16
                                                   : RepairedConv::kF32,
                       .backward = op.pass == ConvOp::kDgrad,
                       .flip = op.flip,
                       .groups = static_cast<int>(op.groups)};
  narrow(op.stride, conv.stride);
  narrow(op.padding, conv.padding);
  narrow(op.dilation, conv.dilation);
  for (const auto& [port, tensor] : {std::pair(source, &conv.source),
                                     {filter, &conv.filter},
                                     {result, &conv.result}}) {
    narrow(piece.port(port).type.dims, tensor->dims);
    narrow(piece.port(port).strides, tensor->strides);
  }
  const int64_t blocks =
      CeilDiv(piece.port(result).type.bytes(), RepairedConv::kBytesPerBlock);
  const auto arguments = [=](absl::Span<void* const> operands, void*) {
    return KernelArgs::Of(conv, operands[source], operands[filter],
                          operands[result]);
  };
  graph.AddGuard({NanRepairKernel(conv.element),
                  {blocks, RepairedConv::kThreads},
                  arguments,
                  /*follows=*/true});
}

absl::Status Lower(const MatmulOp&, const Node& node, Tensors& t) {
  const auto batch = [&](ValueId id) { return t.Framed(t.type(id).dims)[0]; };
  const int64_t all = batch(node.results[0]);
  if (batch(node.operands[0]) != all ||
      (batch(node.operands[1]) != all && batch(node.operands[1]) != 1)) {
    return Decline("broadcasts only the whole batch of b");
  }
  const TensorDesc a = t.Matrix(node.operands[0]);
  const TensorDesc b = t.Matrix(node.operands[1]);
  t.graph().Matmul(a, b, t.Out(node.results[0]),
                   ComputeTypeOf(t.type(node.operands[0]).dtype));
  return absl::OkStatus();
}

absl::Status Lower(const GroupedMatmulOp&, const Node& node, Tensors& t) {
#if CUDNN_VERSION >= 91500
  if (LoadedCudnnVersion() < 91900)
    return Decline("takes grouped products from 9.19 on");
  const ValueId offsets = node.operands[2];
  const int64_t experts = t.type(node.operands[1]).dims[0];
  const DType dtype = t.type(node.results[0]).dtype;
  if (t.type(offsets) != TensorType{kI32, {experts}} || BitWidth(dtype) != 16 ||
      t.type(node.operands[0]).dtype != dtype) {
    return Decline("needs one 16-bit type, and an i32 offset per expert");
  }
  // Its gather mode makes illegal accesses, so a gather is a step of its own.
  t.graph().Add(
      GroupedOpDesc()
          .Set(kGroupedOpMode, CUDNN_MOE_GROUPED_MATMUL_MODE_NONE)
          .Set(kGroupedOpType, CUDNN_DATA_FLOAT)
          .Set(kGroupedOpTokens, t.In(node.operands[0]))
          .Set(kGroupedOpWeights, t.Matrix(node.operands[1]))
          .Set(kGroupedOpOffsets, t.graph().piece().strict_numerics
                                      ? OrderedOffsets(node, t.graph())
                                      : t.In(offsets, {experts, 1, 1}))
          .Set(kGroupedOpY, t.Out(node.results[0])));
  return absl::OkStatus();
#else
  return Decline("was built against headers without grouped products");
#endif
}

absl::Status Lower(const BlockDequantizeOp& op, const Node& node, Tensors& t) {
  const ValueId scale = node.operands[1];
  const TensorType& x = t.type(node.operands[0]);
  const Piece& piece = t.graph().piece();
  if (!piece.Head().op.As<MatmulOp>() ||
      piece.OperandOf(node.results[0]) != kNone ||
      piece.OperandOf(scale) == kNone) {
    return Decline("dequantizes only into a product, with scales in memory");
  }
  const DType scale_type = t.type(scale).dtype;
  if (!op.tiled && !(x.dtype == kF8E4M3 && scale_type == kF32) &&
      !(x.dtype == kI4 && scale_type == op.type)) {
    return Decline(
        "dequantizes f8e4m3 by f32, i4 by the result's type, or by tiled "
        "scales");
  }
  const Dims block(op.block.end() - 2, op.block.end());
  if (Product(block) != Product(op.block) || x.dims.back() % block[1] != 0 ||
      x.dims.end()[-2] % block[0] != 0) {
    return Decline("needs whole blocks, within each matrix");
  }
  TensorDesc scales;
  if (op.tiled) {  // Described as the matrix that the tiles pad it to.
    const Dims padded = PaddedScaleDims(t.type(scale).dims);
    const Dims order = block[1] == 1 ? Dims{0, 2, 1} : Dims{0, 1, 2};
    const Dims dims = Permute(
        Dims{t.Framed(x.dims)[0], padded.end()[-2], padded.back()}, order);
    scales = t.graph()
                 .Port(scale, dims, DenseStrides(dims, order), order)
                 .Set(kTensorReordering, CUDNN_TENSOR_REORDERING_F8_128x4);
  } else {
    scales = t.Matrix(scale);
  }
  t.graph().Add(DequantizeOpDesc()
                    .Set(kDequantizeOpType, x.dtype == kI4
                                                ? ToCudnnType(op.type)
                                                : CUDNN_DATA_FLOAT)
                    .SetAll(kDequantizeOpBlock,
                            std::vector<int32_t>(block.begin(), block.end()))
                    .Set(kDequantizeOpX, t.Matrix(node.operands[0]))
                    .Set(kDequantizeOpScale, scales)
                    .Set(kDequantizeOpY, t.Out(node.results[0])));
  return absl::OkStatus();
}

}  // namespace sednn::gpu::cudnn
