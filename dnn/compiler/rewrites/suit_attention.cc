#include <algorithm>

#include "dnn/compiler/rewrites.h"
#include "dnn/compiler/rewrites/batch_parts.h"
#include "dnn/graph/rewriter.h"
#include "dnn/graph/strides.h"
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

// Dropout, offsets and the functions depend on a sample's place in the batch.
bool ShouldSplit(const AttentionOp& op) {
  return op.sizes.batch > kMaxSamples &&
         op.sizes.batch <= kMaxSamples * kMaxParts && !op.has("state") &&
         !op.is_packed() && !op.is_paged() && !op.score_mod && !op.mask_mod &&
         !op.is_fp8();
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

}  // namespace

absl::StatusOr<Graph> SuitAttention(const Graph& graph, const CompileOptions&) {
  return RewriteNodes(
      graph, [&](const Node& node, const auto& operands) -> std::vector<Value> {
        const auto* op = node.op.As<AttentionOp>();
        if (op == nullptr) return {};
        ByName<Value> in = node.op.Named(operands);
        // Padding would copy a paged cache whole.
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
        return op->ResultsInOrder(results);
      });
}

}  // namespace sednn
