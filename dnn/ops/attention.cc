#include "dnn/ops/attention.h"

#include <algorithm>
#include <cmath>

#include "dnn/ops/checks.h"
#include "dnn/ops/matmul.h"
#include "dnn/ops/pointwise.h"
#include "dnn/ops/reduce.h"
#include "dnn/ops/shape.h"
#include "support/status.h"

namespace sednn {
namespace {

// The first rule that the dims break, or nothing.
std::string BrokenRule(const Dims& q, const Dims& k, const Dims& v) {
  if (q.size() != 4 || k.size() != 4 || v.size() != 4) {
    return "q, k and v must have rank 4";
  }
  if (k[0] != q[0] || v[0] != q[0])
    return "q, k and v must have one batch size";
  for (const int64_t heads : {k[1], v[1]}) {
    if (heads == 0 || q[1] % heads != 0) {
      return absl::StrFormat(
          "q has %d heads, which is not a multiple of %s's %d", q[1],
          heads == k[1] ? "k" : "v", heads);
    }
  }
  if (k[2] != v[2]) return "k and v must have one length";
  if (k[3] != q[3]) return "q and k must have one head size";
  return "";
}

// Gives every query head its own copy of the head that it reads.
Value RepeatHeads(Value x, int64_t heads) {
  const Dims& d = x.dims();
  if (d[1] == heads) return x;
  const Value repeated = Broadcast(Reshape(x, {d[0], d[1], 1, d[2], d[3]}),
                                   {d[0], d[1], heads / d[1], d[2], d[3]});
  return Reshape(repeated, {d[0], heads, d[2], d[3]});
}

}  // namespace

const OpInfo& AttentionOp::Info() {
  static const OpInfo info = {
      "attention",
      OpKind::kAnchor,
      {{"q"}, {"k"}, {"v"}, {"scale", OperandSpec::kParameter}},
      "softmax(scale q kᵀ) v, for q [B, H, Sq, D], k [B, Hk, Skv, D] and v [B, "
      "Hv, Skv, Dv]. Hk and Hv divide H, and query head h reads head h / (H / "
      "Hk). The default scale is 1 / √D. Under `causal`, query i sees keys j ≤ "
      "i. lse [B, H, Sq] is the natural log of each row's sum of exponentials. "
      "A row with no visible key gives o = 0 and lse = -inf.",
      {"o", "lse"}};
  return info;
}

absl::StatusOr<Types> AttentionOp::Infer(const OperandTypes& in) {
  const TensorType& q = in[0];
  const TensorType& k = in[1];
  const TensorType& v = in[2];
  RETURN_IF_ERROR(CheckFloat("q", q));
  RETURN_IF_ERROR(CheckSameDType(q, k));
  RETURN_IF_ERROR(CheckSameDType(q, v));
  if (const std::string rule = BrokenRule(q.dims, k.dims, v.dims);
      !rule.empty()) {
    return Invalid(
        "%s; q is %v, k is %v and v is %v. Axes must be in the order [batch, "
        "heads, length, head size]",
        rule, q, k, v);
  }
  return Types{{q.dtype, {q.dims[0], q.dims[1], q.dims[2], v.dims[3]}},
               {AccumulatorType(q.dtype), {q.dims[0], q.dims[1], q.dims[2]}}};
}

std::vector<Value> AttentionOp::Decompose(const std::vector<Value>& in) const {
  const Dims& dims = in[0].dims();
  const DType wide = AccumulatorType(in[0].dtype());
  const Value q = Convert(in[0], wide);
  const Value k = RepeatHeads(Convert(in[1], wide), dims[1]);
  const Value v = RepeatHeads(Convert(in[2], wide), dims[1]);

  Value scores = Matmul(q, Transpose(k, {0, 1, 3, 2}));
  scores = scores * Convert(in[3], wide);
  if (causal) {
    const Value row = Iota(*q.builder(), {{dims[2], 1}, 0, kI64});
    const Value column = Iota(*q.builder(), {{in[1].dims()[2]}, 0, kI64});
    scores = Select(Pointwise("cmp_ge", {row, column}), scores, -INFINITY);
  }
  const auto [probabilities, lse] = ExpandSoftmax(scores, -1);
  return {Convert(Matmul(probabilities, v), in[0].dtype()),
          Reshape(lse, {dims[0], dims[1], dims[2]})};
}

double AttentionOp::Flops(const OperandTypes& in, const Types&) const {
  const Dims& q = in[0].dims;
  const Dims& v = in[2].dims;
  const auto queries = static_cast<double>(q[2]);
  const auto keys = static_cast<double>(causal ? std::min(q[2], v[2]) : v[2]);
  const double pairs = queries * keys - (causal ? keys * (keys - 1) / 2 : 0);
  return 2 * pairs * static_cast<double>(q[0] * q[1]) *
         static_cast<double>(q[3] + v[3]);
}

std::optional<Range> AttentionOp::ValidRange(int operand,
                                             const OperandTypes& in) const {
  if (operand != 3) return std::nullopt;
  return Range{DefaultParameter(in) / 2, DefaultParameter(in) * 2};
}

double AttentionOp::DefaultParameter(const OperandTypes& in) const {
  const int64_t size = in[0].rank() == 0 ? 1 : in[0].dims.back();
  return 1 / std::sqrt(static_cast<double>(std::max<int64_t>(size, 1)));
}

std::vector<Op> AttentionOps() { return {AttentionOp{}}; }

Value Attention(Value q, Value k, Value v, AttentionOptions options) {
  return Apply(AttentionOp{options.causal}, {q, k, v, options.scale})[0];
}

}  // namespace sednn
