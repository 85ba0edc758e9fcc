// Turns the biases and selects of a spelled-out attention into its options.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "dnn/compiler/rewrites/attention/match.h"
#include "dnn/graph/rewriter.h"
#include "dnn/ops/attention/attention.h"

namespace sednn::spelled {

// A bias or a mask in the new graph, as it broadcasts to the scores.
Value PerScore(Rewriter& rewriter, const Dims& frame, const Source& source);

// Each term takes the cheapest form that keeps its values:
//  - A mask of -inf becomes the band if it is causal, and else `mask`.
//  - So does a very negative fill that is alone. A row that it hides whole then
//    sees every key with q = 0, which averages the values.
//  - Biases are added up, unless that would make a tensor of all scores.
//  - `score_mod` does the rest, from aux operands.
class ScoreTerms {
 public:
  // Adds nodes to the rewriter's graph. The first two must outlive this.
  ScoreTerms(Rewriter& rewriter, const AttentionMatch& match, bool on_gpu);

  // The band, `bias`, `mask`, `score_mod` and the aux operands.
  const AttentionOptions& options() const { return options_; }
  // The rows whose q must be 0, if there can be any.
  Value averaged_rows() const { return averaged_rows_; }
  // Whether they can make all of a row -inf.
  bool can_hide_rows() const { return can_hide_rows_; }
  // The backward's result that is the gradient of a term's bias.
  const std::string& GradientOf(size_t term) const {
    return gradients_.at(term);
  }
  // See `RowShares`. None if no term can be huge. `by_forward` finds them where
  // only a tensor of all scores could hold the levels.
  Value Shares(absl::FunctionRef<Value()> by_forward) const;

 private:
  // Adds `operand`, or if that is a mask selects by it.
  struct Step {
    Value operand;
    double fill = 0;
    std::vector<size_t> terms;  // The biases that it sums.
  };

  bool IsVeryNegative(double fill) const;
  bool TakeAsBand(const ScoreTerm& term);
  bool TakeLoneFill();
  void AddMask(const Source& visible);
  Step StepOf(size_t term) const;
  std::vector<Step> SumBiases(std::vector<Step> biases) const;
  void SetOperands(bool has_bias);

  Rewriter& rewriter_;
  const AttentionMatch& match_;
  DType dtype_;
  bool rounds_huge_numbers_;
  AttentionOptions options_;
  Value averaged_rows_;
  bool can_hide_rows_ = false;
  std::vector<Step> steps_;  // Those of `score_mod`, then that of `bias`.
  std::vector<Source> masks_;
  std::map<size_t, std::string> gradients_;
};

}  // namespace sednn::spelled
