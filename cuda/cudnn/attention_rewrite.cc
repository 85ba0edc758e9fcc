#include "cuda/cudnn/attention_rewrite.h"

#include <algorithm>
#include <cmath>

#include "dnn/graph/rewriter.h"
#include "dnn/graph/strides.h"
#include "dnn/ops/attention/decomposition.h"
#include "dnn/ops/checks.h"
#include "dnn/ops/ops.h"

namespace sednn::gpu::cudnn {
namespace {

// Past a head size of 256 a tile no longer fits on chip, and plain products are
// faster than any tiled kernel, if all scores fit in the workspace.
bool PrefersProducts(const AttentionOp& op, const CompileOptions& options) {
  constexpr double kBytesPerScore = 16;
  constexpr int64_t kDefaultLimit = int64_t{2} << 30;
  const AttentionSizes& s = op.sizes;
  double bytes = kBytesPerScore;
  for (const int64_t size : s.scores()) bytes *= static_cast<double>(size);
  return BitWidth(op.dtype()) == 16 &&
         std::max(s.head_size, s.value_size) > 256 &&
         std::min(s.queries, s.keys) >= 256 && !op.is_packed() &&
         !op.is_paged() && !op.window && !op.has("block_mask") &&
         !op.mask_mod && !op.aux_gradients && !op.has("state") &&
         !(options.strict_numerics && op.has_lengths()) &&
         bytes <= static_cast<double>(options.workspace_limit < 0
                                          ? kDefaultLimit
                                          : options.workspace_limit);
}

// cuDNN takes a bias but no boolean mask. The mask is converted only where the
// bias has no more elements than a tensor that the caller holds already.
bool MaskBecomesBias(const Graph& graph, const Node& node,
                     const AttentionOp& op, const CompileOptions& options) {
  if (!op.has("mask") || op.is_fp8() || op.dtype() == kF64) return false;
  const TensorType& mask = op.operand_types.at("mask");
  const TensorType bias = op.has("bias") ? op.operand_types.at("bias")
                                         : TensorType{op.dtype(), mask.dims};
  const Node* source = graph.producer(node.operand("mask"));
  return BroadcastDims(mask.dims, bias.dims).value_or(Dims()) == bias.dims &&
         (source == nullptr || !source->op.As<BroadcastOp>()) &&
         (options.workspace_limit < 0 ||
          bias.bytes() <= options.workspace_limit);
}

// cuDNN's amaxes ignore a NaN. Each has a witness, a result that holds a NaN
// whenever the amax should be one, and takes the NaN from there.
void RestoreNanInAmaxes(ByName<Value>& results) {
  constexpr std::pair<std::string_view, std::string_view> kWitnesses[] = {
      {"amax_s", "lse"}, {"amax_o", "o"},   {"amax_dp", "dq"},
      {"amax_dq", "dq"}, {"amax_dk", "dk"}, {"amax_dv", "dv"}};
  for (const auto& [amax, witness] : kWitnesses) {
    if (!results.contains(amax)) continue;
    const Value x = Convert(results.at(witness), kF32);
    const Value largest = ReduceAmax(x, {RowMajorOrder(x.type().rank())});
    results[amax] = Select(Pointwise("cmp_neq", {largest, largest}), largest,
                           results[amax]);
  }
}

}  // namespace

absl::StatusOr<Graph> RewriteAttention(const Graph& graph,
                                       const CompileOptions& options) {
  return RewriteNodes(
      graph, [&](const Node& node, const auto& operands) -> std::vector<Value> {
        const auto* op = node.op.As<AttentionOp>();
        if (op == nullptr) return {};
        ByName<Value> in = node.op.Named(operands);
        if (PrefersProducts(*op, options))
          return op->ResultsInOrder(AttentionAsProducts(*op, in));
        if (MaskBecomesBias(graph, node, *op, options)) {
          const Value mask = in.extract("mask").mapped();
          const DType dtype =
              op->has("bias") ? in["bias"].dtype() : op->dtype();
          const Value hidden =
              Select(mask, Constant(*mask.builder(), 0, dtype), -INFINITY);
          in["bias"] = op->has("bias") ? in["bias"] + hidden : hidden;
        }
        ByName<Value> results = ApplyByName(*op, {in.begin(), in.end()});
        if (options.strict_numerics) RestoreNanInAmaxes(results);
        return op->ResultsInOrder(results);
      });
}

}  // namespace sednn::gpu::cudnn
