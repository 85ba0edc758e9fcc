#include "cuda/cudnn/attention_rewrite.h"

#include <algorithm>
#include <cmath>

#include "cuda/codegen/attention/hopper/operands.h"
#include "cuda/kernels/engines.h"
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

// The operand before it was broadcast, which attention does by itself.
Value Unbroadcast(const Graph& graph, const Node& node, std::string_view name,
                  Value x) {
  const Node* const source = graph.producer(node.operand(name));
  if (source == nullptr || !source->op.As<BroadcastOp>()) return x;
  const Dims dims =
      DimsAtRank(graph.type(source->operands[0]).dims, x.dims().size());
  return Slice(x, {.end = dims});
}

// Whether a kernel of sednn's takes the op with its mask.
bool SkipsHiddenKeys(const AttentionOp& op, const CompileOptions& options,
                     bool has_wgmma, bool gives_dbias) {
  if (options.Allows("kernel_decode") && CheckDecodeOp(op).ok()) return true;
  // Hopper's add up dbias in no fixed order.
  return has_wgmma && options.Allows("hopper") &&
         !(options.deterministic && gives_dbias) && hopper::CheckOp(op).ok() &&
         hopper::FillsTiles(op);
}

// cuDNN takes a bias but no boolean mask. The mask is converted only where the
// bias has no more elements than a tensor that the caller holds already.
bool MaskBecomesBias(const AttentionOp& op, const ByName<Value>& in,
                     const CompileOptions& options) {
  if (!op.has("mask") || op.is_fp8() || op.dtype() == kF64) return false;
  const Dims& mask = in.at("mask").dims();
  const TensorType bias =
      op.has("bias") ? in.at("bias").type() : TensorType{op.dtype(), mask};
  return BroadcastDims(mask, bias.dims).value_or(Dims()) == bias.dims &&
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
                                       const CompileOptions& options,
                                       bool has_wgmma) {
  return RewriteNodes(
      graph, [&](const Node& node, const auto& operands) -> std::vector<Value> {
        const auto* op = node.op.As<AttentionOp>();
        if (op == nullptr) return {};
        ByName<Value> in = node.op.Named(operands);
        if (PrefersProducts(*op, options))
          return op->ResultsInOrder(AttentionAsProducts(*op, in));
        const ByName<ValueId> given = op->NamedResults(node.results);
        if (op->has("mask"))
          in["mask"] = Unbroadcast(graph, node, "mask", in["mask"]);
        const Value whole_bias = op->has("bias") ? in["bias"] : Value();
        const bool unused_dbias =
            given.contains("dbias") && !graph.IsUsed(given.at("dbias"));
        if (whole_bias && (!op->backward || unused_dbias))
          in["bias"] = Unbroadcast(graph, node, "bias", whole_bias);
        const bool gives_dbias = given.contains("dbias") && !unused_dbias;
        if (!SkipsHiddenKeys(*op, options, has_wgmma, gives_dbias) &&
            MaskBecomesBias(*op, in, options)) {
          const Value mask = in.extract("mask").mapped();
          const DType dtype =
              op->has("bias") ? in["bias"].dtype() : op->dtype();
          const Value hidden =
              Select(mask, Constant(*mask.builder(), 0, dtype), -INFINITY);
          in["bias"] = op->has("bias") ? in["bias"] + hidden : hidden;
        }
        ByName<Value> results = ApplyByName(*op, {in.begin(), in.end()});
        if (unused_dbias) results["dbias"] = whole_bias;  // For its type.
        if (options.strict_numerics) RestoreNanInAmaxes(results);
        return op->ResultsInOrder(results);
      });
}

std::optional<Dims> StridesOfBias(const LayoutQuery& query) {
  const auto* const op = query.node.op.As<AttentionOp>();
  if (op == nullptr || query.operand == kNone ||
      query.node.op.spec(query.operand).name != "bias" || op->is_fp8() ||
      op->dtype() == kF64)
    return std::nullopt;
  const Dims& dims = op->operand_types.at("bias").dims;
  for (size_t axis = 0; axis < dims.size(); ++axis) {
    // A copy would take more memory than the caller's tensor.
    if (dims[axis] > 1 && query.strides[axis] == 0) return std::nullopt;
  }
  return RowMajorStrides(dims);
}

}  // namespace sednn::gpu::cudnn
