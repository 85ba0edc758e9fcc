#pragma once

#include "dnn/compiler/rewrites/attention/recognize.h"
#include "dnn/compiler/rewrites/attention/score_terms.h"

namespace sednn::spelled {

// Adds the ops that stand for one spelled-out attention to a rewriter's graph,
// which must hold the operands by then.
class Fuser {
 public:
  // Adds the forward. The first two must outlive this.
  Fuser(Rewriter& rewriter, const AttentionMatch& match,
        const RecognitionOptions& options);

  // What stands for one of the match's results. The first gradient adds the
  // backward.
  Value ValueOf(const Result& result);

 private:
  Value Operand(std::string_view name, const Source& source) const;
  void SetDropout(const Source& keep);
  Value NanRows() const;
  void AddBackward();
  // The op's own result, with the extents that it has in the frame.
  std::pair<Value, Dims> Unscaled(const Result& result);

  Rewriter& rewriter_;
  const AttentionMatch& match_;
  ScoreTerms terms_;
  AttentionOptions options_;
  double scale_;
  Value q_;
  Value k_;
  Value v_;
  ByName<Value> forward_;
  ByName<Value> backward_;
  Value nan_rows_;  // [B, H, Sq, 1], if the graph can have any.
};

}  // namespace sednn::spelled
