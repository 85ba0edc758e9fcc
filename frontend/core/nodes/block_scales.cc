#include "frontend/core/nodes/block_scales.h"

#include "dnn/compiler/piece/decline.h"
#include "dnn/ops/scale_tiles.h"
#include "frontend/core/nodes/kinds.h"
#include "support/math.h"

namespace sednn::frontend {
namespace {

bool IsTiled(const Spec& spec) {
  return spec.reordering_type == fe::TensorReordering_t::F8_128x4 &&
         !spec.is_virtual;
}

void RecordDequantize(Recording& r) {
  if (r.Flag("is_negative_scale"))
    r.node.attributes["is_negative_scale"] = true;
  r.Input("X", "input");
  r.Input("scale", "descale");
  r.node.attributes["block"] = r.List("block_size");
  r.Result("Y");
}

absl::Status TranslateDequantize(Translation& t, const NodeSpec& node) {
  if (IsTrue(node.attribute("is_negative_scale")))
    return Decline("sednn has no op for is_negative_scale");
  const Value x = t.ValueOf(node, "X");
  const DType dtype = t.TypeOf(node.output());
  const Value y =
      DequantizeBlocks(t, x, t.Input(node, "scale"),
                       DimsOf(node.attribute("block")).value_or(Dims()),
                       IsWorkingFloat(dtype) ? dtype : kF32);
  t.Define(node.output(), y, t.LayoutOf(t.Input(node, "X")));
  return absl::OkStatus();
}

void RecordQuantize(Recording& r) {
  r.Input("X", "input");
  r.node.attributes["block"] = r.RequiredInteger("block_size");
  r.node.attributes["axis"] = r.Integer("axis").value_or(-1);
  r.node.attributes["transpose"] = r.Flag("transpose");
  r.Result("Y");
  r.Result("scale");
}

absl::Status TranslateQuantize(Translation& t, const NodeSpec& node) {
  if (node.outputs.size() != 2) return Invalid("needs two results");
  const Spec& scale_spec = *node.outputs[1].second;
  const Value x = t.ValueOf(node, "X");
  int64_t axis = IntegerOf(node.attribute("axis")).value_or(-1);
  Keywords keywords;
  keywords.attributes = {
      {"block", IntegerOf(node.attribute("block")).value_or(0)},
      {"axis", axis},
      {"type", t.TypeOf(node.output())},
      {"scale_type", t.TypeOf(scale_spec)}};
  const std::vector<Value> results =
      CallOp(t.builder(), "block_quantize",
             {Converted(x, t.FloatType(node, {x.dtype()}))}, keywords);
  RETURN_IF_ERROR(t.status());
  const int rank = x.type().rank();
  if (axis < 0) axis += rank;
  Layout layout = t.LayoutOf(t.Input(node, "X"));
  if (IsTrue(node.attribute("transpose"))) {  // The axis becomes innermost.
    Dims order = MemoryOrder(x.dims(), layout(x.dims()));
    std::ranges::rotate(order, std::ranges::find(order, axis) + 1);
    layout = Like(x.dims(), StridesInOrder(x.dims(), order));
  }
  t.Define(node.output(), results[0], layout);
  if (!IsTiled(scale_spec)) {
    t.Define(scale_spec, results[1], layout);
    return absl::OkStatus();
  }
  if (rank < 2 || axis < rank - 2)
    return Decline("F8_128x4 needs blocks along one of the last two axes");
  t.Keep(scale_spec, results[1], layout);
  RETURN_IF_ERROR(t.status());
  const Value tiles = ToScaleTiles(results[1], axis - rank);
  t.Write(scale_spec, tiles, tiles.dims());
  return absl::OkStatus();
}

}  // namespace

Value DequantizeBlocks(Translation& t, Value x, const Spec& scale,
                       const Dims& block, DType dtype) {
  Keywords keywords;
  keywords.attributes = {{"block", block}, {"type", dtype}};
  if (!IsTiled(scale) || t.IsResult(scale)) {
    return CallOp(t.builder(), "block_dequantize", {x, t.ValueOf(scale)},
                  keywords)[0];
  }
  Dims blocks = x.dims();
  if (blocks.size() < 2 || block.empty() || std::ranges::min(block) < 1 ||
      std::ranges::max(block) > kMaxElements) {
    return t.Fail(Invalid("blocks of %s cannot tile %s", ToString(block),
                          ToString(blocks)));
  }
  const int axis = block.back() == 1 ? -2 : -1;
  int64_t& count = blocks[std::ssize(blocks) + axis];
  count = CeilDiv(count, std::ranges::max(block));
  const Value tiles =
      t.Read(scale, {t.TypeOf(scale), ScaleTileDims(blocks, axis)});
  keywords.attributes["tiled"] = true;
  return CallOp(t.builder(), "block_dequantize", {x, tiles}, keywords)[0];
}

std::vector<NodeKind> BlockScaleKinds() {
  return {{"block_scale_quantize", RecordQuantize, TranslateQuantize},
          {"block_scale_dequantize", RecordDequantize, TranslateDequantize}};
}

}  // namespace sednn::frontend
