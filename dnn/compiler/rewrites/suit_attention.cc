#include <algorithm>
#include <cmath>

#include "dnn/compiler/piece/piece.h"
#include "dnn/compiler/rewrites.h"
#include "dnn/compiler/rewrites/batch_parts.h"
#include "dnn/graph/rewriter.h"
#include "dnn/graph/strides.h"
#include "dnn/ops/attention/decomposition.h"
#include "dnn/ops/checks.h"
#include "dnn/ops/ops.h"
#include "support/math.h"

namespace sednn {
namespace {

ByName<Value> Reapply(const AttentionOp& op, const ByName<Value>& in) {
  return ApplyByName(op, {in.begin(), in.end()});
}

bool HasRows(std::string_view name) {
  constexpr std::string_view kNames[] = {"q",  "k",  "v",  "o",
                                         "do", "dq", "dk", "dv"};
  return std::ranges::count(kNames, name) > 0;
}

bool HasSamples(const TensorType& type, std::string_view name) {
  return name == "sink" || name == "dsink" ? false
         : name.ends_with("_lengths")
             ? type.elements() > 1
             : name == "lse" || name == "max" || name == "sum" ||
                   (type.rank() == 4 && type.dims[0] > 1);
}

// Dropout, offsets and score_mod depend on a sample's place in the batch.
bool ShouldSplit(const AttentionOp& op) {
  return op.sizes.batch > kMaxSamples &&
         op.sizes.batch <= kMaxSamples * kMaxParts && !op.has("state") &&
         !op.is_packed() && !op.is_paged() && !op.score_mod && !op.is_fp8();
}

ByName<Value> InParts(const AttentionOp& op, const ByName<Value>& in,
                      const ByName<TensorType>& results) {
  if (!ShouldSplit(op)) return Reapply(op, in);
  const int64_t batch = op.sizes.batch;
  // A multiple of 16 keeps each part aligned.
  const int64_t share =
      RoundUp(CeilDiv(batch, CeilDiv(batch, kMaxSamples / 16 * 16)), 16);
  ByName<std::vector<Value>> parts;
  for (int64_t first = 0; first < batch; first += share) {
    ByName<Value> part = in;
    for (auto& [name, x] : part) {
      if (HasSamples(x.type(), name))
        x = Samples(x, first, std::min(share, batch - first));
    }
    for (const auto& [name, y] : Reapply(op, part)) parts[name].push_back(y);
  }
  ByName<Value> whole;
  for (const auto& [name, values] : parts) {
    whole[name] = HasSamples(results.at(name), name) ? Concatenate(values, 0)
                                                     : Sum(values);
  }
  return whole;
}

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
         !op.has("state") && options.Allows("cudnn") &&
         !(options.strict_numerics && op.has_lengths()) &&
         bytes <= static_cast<double>(options.workspace_limit < 0
                                          ? kDefaultLimit
                                          : options.workspace_limit);
}

// Only where the bias is no larger than what the caller holds already.
bool MaskBecomesBias(const Graph& graph, const Node& node,
                     const AttentionOp& op, const CompileOptions& options) {
  if (!op.has("mask") || op.is_fp8() || op.dtype() == kF64 ||
      !options.Allows("cudnn"))
    return false;
  const TensorType& mask = op.operand_types.at("mask");
  const TensorType bias = op.has("bias") ? op.operand_types.at("bias")
                                         : TensorType{op.dtype(), mask.dims};
  const Node* source = graph.producer(node.operand("mask"));
  return BroadcastDims(mask.dims, bias.dims).value_or(Dims()) == bias.dims &&
         (source == nullptr || !source->op.As<BroadcastOp>()) &&
         (options.workspace_limit < 0 ||
          bias.bytes() <= options.workspace_limit);
}

// cuDNN's amaxes pass over a NaN. So each takes it from a result that has one
// whenever it should.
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

absl::StatusOr<Graph> SuitAttention(const Graph& graph,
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
        // A pool is never copied.
        const int64_t multiple = op->is_paged() || op->dtype() == kF64 ? 1
                                 : op->is_fp8()                        ? 16
                                                                       : 8;
        for (auto& [name, x] : in) {
          if (HasRows(name) && x.dims()[3] % multiple != 0) {
            x = Pad(x,
                    {.after = {0, 0, 0,
                               RoundUp(x.dims()[3], multiple) - x.dims()[3]}});
          }
        }
        const ByName<TensorType> types =
            op->NamedResults(graph.types(node.results));
        ByName<Value> results = InParts(*op, in, types);
        for (auto& [name, y] : results) {
          if (HasRows(name) && y.dims() != types.at(name).dims)
            y = Slice(y, {.end = types.at(name).dims});
        }
        if (options.strict_numerics && options.Allows("cudnn"))
          RestoreNanInAmaxes(results);
        return op->ResultsInOrder(results);
      });
}

}  // namespace sednn
