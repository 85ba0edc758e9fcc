// The forward-backward recursion over labels with a blank around each, in logs
// and in f64: in f32, a long sequence would lose most digits of its gradient.
#include "dnn/ops/sequence/ctc.h"

#include <cmath>

#include "dnn/ops/checks.h"
#include "dnn/ops/matmul.h"
#include "dnn/ops/pointwise.h"
#include "dnn/ops/reduce.h"
#include "dnn/ops/sequence/unroll.h"
#include "dnn/ops/shape.h"
#include "support/status.h"

namespace sednn {
namespace {

enum Slot : uint8_t { kLogits, kLabels, kInputLengths, kLabelLengths };

Value Both(Value a, Value b) { return Pointwise("logical_and", {a, b}); }
Value Equal(const Operand& a, const Operand& b) {
  return Pointwise("cmp_eq", {a, b});
}
Value Less(const Operand& a, const Operand& b) {
  return Pointwise("cmp_lt", {a, b});
}
Value Unequal(const Operand& a, const Operand& b) {
  return Pointwise("cmp_neq", {a, b});
}
// Whether x lies in [0, end).
Value Below(Value x, int64_t end) { return Both(Less(-1, x), Less(x, end)); }

Value LogSum(Value a, Value b, Value c) {
  const Value most = Pointwise("max", {a, Pointwise("max", {b, c})});
  const Value shift = Select(Equal(most, -INFINITY), 0, most);
  return shift + Log(Exp(a - shift) + Exp(b - shift) + Exp(c - shift));
}

// x [N, places], moved to later places, or for a negative count to earlier
// ones.
Value Moved(Value x, int64_t count, double fill) {
  if (x.dims().empty()) return x;  // The builder has failed.
  const int64_t before = std::max<int64_t>(count, 0);
  const int64_t after = std::max<int64_t>(-count, 0);
  return Columns(Pad(x, {{0, before}, {0, after}, fill}), after, x.dims()[1]);
}

}  // namespace

const OpInfo& CtcLossOp::Info() {
  static const OpInfo info = {
      "ctc_loss",
      OpKind::kAnchor,
      {{"logits"},
       {"labels", OperandSpec::kControl},
       {"input_lengths", OperandSpec::kControl},
       {"label_lengths", OperandSpec::kControl}},
      "-log P(labels) for each sample, from logits [T, N, classes] and labels "
      "[N, longest], and its gradient in the logits. Both are 0 where no "
      "alignment exists, and NaN for a sample with a length out of range, or a "
      "label that is the blank or no class.",
      {"loss", "grad"}};
  return info;
}

absl::StatusOr<Types> CtcLossOp::Infer(const OperandTypes& in) {
  const TensorType& logits = in[kLogits];
  RETURN_IF_ERROR(CheckFloat("logits", logits));
  if (logits.rank() != 3)
    return Invalid("logits must be [steps, batch, classes], got %v", logits);
  const int64_t batch = logits.dims[1];
  if (blank < 0 || blank >= logits.dims[2])
    return Invalid("blank must be one of the %d classes, got %d",
                   logits.dims[2], blank);
  if (in[kLabels].rank() != 2 || in[kLabels].dims[0] != batch)
    return Invalid("labels must be [%d, longest], got %v", batch, in[kLabels]);
  for (const Slot slot : {kLabels, kInputLengths, kLabelLengths}) {
    RETURN_IF_ERROR(CheckInteger(Info().operands[slot].name, in[slot]));
    if (slot != kLabels)
      RETURN_IF_ERROR(CheckDims(Info().operands[slot].name, in[slot], {batch}));
  }
  RETURN_IF_ERROR(CheckUnrollable(static_cast<double>(logits.dims[0])));
  return Types{{logits.dtype, {batch}}, logits};
}

std::optional<Range> CtcLossOp::ValidRange(int slot,
                                           const OperandTypes& in) const {
  if (slot == kLogits) return std::nullopt;
  const int64_t most[] = {0, (blank == 0 ? in[kLogits].dims[2] : blank) - 1,
                          in[kLogits].dims[0], in[kLabels].dims[1]};
  const bool skips_blank = slot == kLabels && blank == 0 && most[slot] > 0;
  return Range{skips_blank ? 1.0 : 0.0, static_cast<double>(most[slot])};
}

std::vector<Value> CtcLossOp::Decompose(const std::vector<Value>& in) const {
  GraphBuilder& builder = *in[0].builder();
  const auto [steps, batch, classes] = std::tuple(
      in[kLogits].dims()[0], in[kLogits].dims()[1], in[kLogits].dims()[2]);
  const int64_t longest = in[kLabels].dims()[1];
  const int64_t places = 2 * longest + 1;

  const Value place = Iota(builder, {{batch, places}, 1, kI64});
  const Value count = Reshape(Convert(in[kLabelLengths], kI64), {batch, 1});
  const Value last = 2 * count;
  const Value label = Gather(Convert(in[kLabels], kI64),
                             Iota(builder, {{places}, 0, kI64}) / 2, 1);
  const Value is_label =
      Both(Equal(Pointwise("mod", {place, 2}), 1), Less(place, last));
  const Value symbol = Select(is_label, label, blank);
  const Value may_skip = Both(Equal(Pointwise("mod", {place, 2}), 1),
                              Unequal(symbol, Moved(symbol, 2, -1)));
  const Value known =
      Both(Below(symbol, classes), Unequal(is_label, Equal(symbol, blank)));
  const Value valid =
      Both(Both(Below(count, longest + 1),
                Below(Reshape(Convert(in[kInputLengths], kI64), {batch, 1}),
                      steps + 1)),
           Equal(ReduceMin(Convert(known, kI32), {{1}, true}), 1));

  const Value within = WithinLengths(in[kInputLengths], steps);
  const Value logits = Select(within, Convert(in[kLogits], kF64), 0);
  const SoftmaxParts softmax = ExpandSoftmax(logits, 2);
  const Value sample = Iota(builder, {{batch, 1}, 0, kI64});
  const Value picked = Gather(Reshape(logits, {steps, batch * classes}),
                              sample * classes + symbol, 1);
  const Value emitted = picked - softmax.log_sum_exp;
  const auto certain_where = [&](Value condition) {
    return Select(condition, Constant(builder, 0, kF64), -INFINITY);
  };

  // Of the paths up to a step, with what it emits.
  Value alpha = certain_where(Equal(place, 0));
  std::vector<Value> alphas;
  for (int64_t t = 0; t < steps; ++t) {
    const Value reached =
        LogSum(alpha, Moved(alpha, 1, -INFINITY),
               Select(may_skip, Moved(alpha, 2, -INFINITY), -INFINITY));
    alpha = alphas.emplace_back(
        Select(AtTime(within, t), reached + AtTime(emitted, t), alpha));
  }
  // Of the paths after a step.
  Value beta =
      certain_where(Both(Less(last - 2, place), Less(place, last + 1)));
  const Value likelihood = ExpandSoftmax(alpha + beta, 1).log_sum_exp;
  std::vector<Value> betas(steps);
  for (int64_t t = steps - 1; t >= 0; --t) {
    betas[t] = beta;
    const Value ahead = beta + AtTime(emitted, t);
    beta =
        Select(AtTime(within, t),
               LogSum(ahead, Moved(ahead, -1, -INFINITY),
                      Moved(Select(may_skip, ahead, -INFINITY), -2, -INFINITY)),
               beta);
  }

  const Value possible = Unequal(likelihood, -INFINITY);
  const Value visits = Exp(StackOverTime(alphas, alpha) +
                           StackOverTime(betas, alpha) - likelihood);
  const Value is_class = Convert(Equal(Reshape(symbol, {batch, places, 1}),
                                       Iota(builder, {{classes}, 0, kI64})),
                                 kF64);
  const Value expected =
      Transpose(Matmul(Transpose(visits, {1, 0, 2}), is_class), {1, 0, 2});
  const auto result = [&](Value where, Value x) {
    return Convert(Select(valid, Select(where, x, 0), NAN),
                   in[kLogits].dtype());
  };
  return {Reshape(result(possible, -likelihood), {batch}),
          result(Both(within, possible), softmax.probabilities - expected)};
}

}  // namespace sednn
