// XLA's builder of a product of block-scaled operands.
#include "dnn/calls/build_graph.h"
#include "dnn/graph_builders.h"
#include "dnn/ops/ops.h"
#include "dnn/ops/scale_tiles.h"
#include "support/math.h"
#include "support/status.h"

namespace sednn::dnn {
namespace {

// An operand of the product, in floats. In memory, both are [..., rows, k].
Value Dequantized(Translator& t, const std::string& name,
                  const TensorDescriptor& data, const TensorDescriptor& scale,
                  int block, bool is_rhs) {
  const int position = is_rhs ? 1 : 0;
  t.Check(WithContext(name, data.status()));
  t.Check(WithContext(name + " scale", scale.status()));
  if (data.ndims() != 2 && data.ndims() != 3)
    t.Check(Invalid("%s must have rank 2 or 3, got %d", name, data.ndims()));
  const Value x = t.Input(
      name, {data.type(), data.GetPhysicalDimensionsMajorToMinor()}, position);
  if (!t.status().ok()) return x;
  Dims exact = x.dims();
  exact.back() = CeilDiv(exact.back(), block);
  const Dims tiled = ScaleTileDims(exact);
  const Dims padded = PaddedScaleDims(tiled);
  if (const Dims given = scale.GetPhysicalDimensionsMajorToMinor();
      given != exact && given != padded) {
    t.Check(Invalid("the scale of %s must be %s or %s in memory, got %s", name,
                    ToString(exact), ToString(padded), ToString(given)));
  }
  const Value scales =
      t.Input(name + " scale", {scale.type(), tiled}, position + 2);
  if (!is_rhs)
    return Apply(BlockDequantizeOp{{1, block}, kF32, /*tiled=*/true},
                 {x, scales})[0];
  const Value transposed =
      Transpose(x, data.ndims() == 2 ? Dims{1, 0} : Dims{0, 2, 1});
  return Apply(BlockDequantizeOp{{block, 1}, kF32, /*tiled=*/true},
               {transposed, scales})[0];
}

}  // namespace

absl::StatusOr<DnnGraph> GetCudnnBlockScaledDotOperationGraph(
    DnnSupport& dnn_support, const TensorDescriptor& lhs_data,
    const TensorDescriptor& lhs_scale, const TensorDescriptor& rhs_data,
    const TensorDescriptor& rhs_scale, DataType result_type, int block_size,
    bool has_global_scale) {
  if (block_size < 1)
    return Invalid("block_size must be positive, got %d", block_size);
  if (result_type != DataType::kFloat && result_type != DataType::kHalf &&
      result_type != DataType::kBF16)
    return Invalid("the result must be float, half or bf16");
  Translator t("block-scaled dot");
  const Value a =
      Dequantized(t, "lhs", lhs_data, lhs_scale, block_size, /*is_rhs=*/false);
  Value product = Matmul(a, Dequantized(t, "rhs", rhs_data, rhs_scale,
                                        block_size, /*is_rhs=*/true));
  if (has_global_scale)
    product =
        product * Widen(t.Input("global scale", {result_type, Dims{}}, 4));
  t.Output("result", product, {result_type, product.dims()},
           has_global_scale ? 5 : 4);
  return BuildGraph(dnn_support, std::move(t));
}

}  // namespace sednn::dnn
