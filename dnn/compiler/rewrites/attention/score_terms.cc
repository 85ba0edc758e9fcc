#include "dnn/compiler/rewrites/attention/score_terms.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/str_cat.h"
#include "dnn/compiler/rewrites/attention/band.h"
#include "dnn/compiler/rewrites/attention/hidden_rows.h"
#include "dnn/ops/checks.h"
#include "dnn/ops/pointwise.h"
#include "dnn/ops/reduce.h"

namespace sednn::spelled {
namespace {

bool VariesByHead(Value x) { return x.dims().size() == 4 && x.dims()[1] > 1; }

Dims Joint(const Dims& a, const Dims& b) {
  return BroadcastDims(a, b).value_or(Dims());
}

}  // namespace

Value PerScore(Rewriter& rewriter, const Dims& frame, const Source& source) {
  Value x = rewriter[source.id];
  if (IsBoolean(x.dtype())) x = Convert(x, kBool);
  if (source.negated) x = Pointwise("logical_not", {x});
  if (source.factor != 1) x = Widen(x) * source.factor;
  return Arrange(x, source.place, frame,
                 ScoreExtents(frame, source.place).value_or(Dims()));
}

ScoreTerms::ScoreTerms(Rewriter& rewriter, const AttentionMatch& match,
                       bool on_gpu)
    : rewriter_(rewriter),
      match_(match),
      dtype_(rewriter[match.uses.v.id].dtype()),
      rounds_huge_numbers_(on_gpu && dtype_ != kF64) {
  const std::vector<ScoreTerm>& terms = match.scores.terms;
  std::vector<Step> biases;
  for (size_t i = TakeLoneFill() ? terms.size() : 0; i < terms.size(); ++i) {
    if (i < match.scores.OrderedTerms()) {
      steps_.push_back(StepOf(i));
      can_hide_rows_ |= terms[i].bias || terms[i].is_mask();
    } else if (const auto& visible = terms[i].visible;
               visible && terms[i].is_mask()) {
      masks_.push_back(*visible);
      if (TakeAsBand(terms[i])) continue;
      AddMask(*visible);
      can_hide_rows_ = true;
    } else {
      biases.push_back(StepOf(i));
      can_hide_rows_ |= !terms[i].visible || terms.size() > 1;
    }
  }
  const std::vector<Step> sums = SumBiases(biases);
  steps_.insert(steps_.end(), sums.rbegin(), sums.rend());
  SetOperands(!sums.empty());
}

// No score that a program means to use comes near such a number.
bool ScoreTerms::IsVeryNegative(double fill) const {
  return fill <= -HugeFor(kF32) ||
         (dtype_ == kF16 && fill <= -FormatOf(kF16).largest);
}

bool ScoreTerms::TakeAsBand(const ScoreTerm& term) {
  if (!term.visible || options_.causal || options_.lookahead) return false;
  const Dims& frame = match_.frame;
  const auto ahead = LookaheadOf(rewriter_.source(), *term.visible, frame);
  if (!ahead) return false;
  options_.bottom_right = *ahead > 0 && *ahead == frame[3] - frame[2];
  options_.causal = *ahead == 0 || options_.bottom_right;
  if (!options_.causal) options_.lookahead = ahead;
  return true;
}

bool ScoreTerms::TakeLoneFill() {
  const std::vector<ScoreTerm>& terms = match_.scores.terms;
  if (terms.empty() || !terms[0].visible || terms[0].is_mask() ||
      !IsVeryNegative(terms[0].fill)) {
    return false;
  }
  // The band leaves every row a key.
  if (terms.size() == 1 && TakeAsBand(terms[0])) return true;
  if (std::ranges::any_of(terms, [&](const ScoreTerm& term) {
        return term.bias || term.fill != terms[0].fill;
      })) {
    return false;
  }
  for (const ScoreTerm& term : terms) {
    if (term.visible) AddMask(*term.visible);
  }
  const Value seen = ReduceMax(Convert(options_.mask, kU8), {{-1}, true});
  averaged_rows_ = Pointwise("cmp_eq", {seen, 0});
  options_.mask = Pointwise("logical_or", {options_.mask, averaged_rows_});
  return true;
}

void ScoreTerms::AddMask(const Source& visible) {
  const Value mask = PerScore(rewriter_, match_.frame, visible);
  options_.mask =
      options_.mask ? Pointwise("logical_and", {options_.mask, mask}) : mask;
}

ScoreTerms::Step ScoreTerms::StepOf(size_t term) const {
  const ScoreTerm& own = match_.scores.terms[term];
  if (!own.bias && own.visible)
    return {PerScore(rewriter_, match_.frame, *own.visible), own.fill};
  return {PerScore(rewriter_, match_.frame, own.bias.value_or(Source())),
          0,
          {term}};
}

// The first sum holds the biases that vary by head, which are the learned ones.
std::vector<ScoreTerms::Step> ScoreTerms::SumBiases(
    std::vector<Step> biases) const {
  std::ranges::stable_partition(biases, VariesByHead, &Step::operand);
  std::vector<Step> sums;
  for (const Step& bias : biases) {
    const auto sum = std::ranges::find_if(sums, [&](const Step& other) {
      const Dims joint = Joint(other.operand.dims(), bias.operand.dims());
      return joint != match_.frame || joint == other.operand.dims() ||
             joint == bias.operand.dims();
    });
    if (sum == sums.end()) {
      sums.push_back(bias);
      continue;
    }
    const DType wide = AccumulatorType(dtype_);
    sum->operand = Convert(sum->operand, wide) + Convert(bias.operand, wide);
    sum->terms.push_back(bias.terms[0]);
  }
  return sums;
}

void ScoreTerms::SetOperands(bool has_bias) {
  for (Step& step : steps_) {
    if (!rounds_huge_numbers_) break;
    step.fill = WithExactProducts(step.fill);
    if (!step.terms.empty() && step.operand.dtype() != kF16)
      step.operand = WithExactProducts(step.operand);
  }
  if (has_bias) {
    options_.bias = steps_.back().operand;
    for (const size_t term : steps_.back().terms) gradients_[term] = "dbias";
  }
  // The aux operands that get gradients must come first.
  const auto learns = [&](size_t step) {
    return std::ranges::any_of(match_.uses.results, [&](const Result& result) {
      return result.name == "dbias" &&
             std::ranges::count(steps_[step].terms, result.term) > 0;
    });
  };
  std::vector<size_t> order;
  while (order.size() + has_bias < steps_.size()) order.push_back(order.size());
  std::ranges::stable_partition(order, learns);
  options_.aux_gradients = std::ranges::count_if(order, learns);
  for (size_t aux = 0; aux < order.size(); ++aux) {
    options_.aux[aux] = steps_[order[aux]].operand;
    for (const size_t term : steps_[order[aux]].terms)
      gradients_[term] = absl::StrCat("d", kAuxOperands[aux]);
  }

  const std::optional<double> cap = match_.scores.cap;
  if (!cap && order.empty()) return;
  const auto mod = MakeScoreMod([&](const ScoreInputs& in) {
    Value score = cap ? Pointwise("tanh", {in.score / *cap}) * *cap : in.score;
    for (size_t i = 0; i < order.size(); ++i) {
      const Value aux = in.aux[std::ranges::find(order, i) - order.begin()];
      score = steps_[i].terms.empty() ? Select(Pointwise("cmp_neq", {aux, 0}),
                                               score, steps_[i].fill)
                                      : score + aux;
    }
    return score;
  });
  rewriter_.builder().Fail(mod.status());
  if (mod.ok()) options_.score_mod = *mod;
}

Value ScoreTerms::Shares(absl::FunctionRef<Value()> by_forward) const {
  std::vector<Step> steps = steps_;
  for (const Source& mask : masks_)
    steps.push_back({PerScore(rewriter_, match_.frame, mask), -INFINITY});
  Dims joint;
  for (const Step& step : steps) joint = Joint(joint, step.operand.dims());
  const auto is_whole = [&](const Step& step) {
    return step.operand.dims() == match_.frame;
  };
  const DType wide = AccumulatorType(dtype_);
  Value levels = Constant(rewriter_.builder(), 0, wide, {match_.frame[3]});
  bool can_be_huge = false;
  for (const Step& step : steps) {
    if (step.terms.empty()) {
      levels = Select(step.operand, levels, step.fill);
      can_be_huge |= step.fill <= -HugeFor(wide) && step.fill > -INFINITY;
    } else {
      levels = levels + Convert(step.operand, wide);
      can_be_huge |= step.operand.dtype() != kF16;
    }
  }
  if (!can_be_huge) return {};
  return joint == match_.frame && std::ranges::none_of(steps, is_whole)
             ? by_forward()
             : RowShares(levels);
}

}  // namespace sednn::spelled
