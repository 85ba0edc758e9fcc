#pragma once

#include <functional>

#include "cuda/codegen/emitter.h"
#include "dnn/ops/attention/terms.h"

namespace sednn::gpu {

// Computes a small tensor from attention's operands.
using AttentionTerm = std::function<Value(const AttentionTerms&)>;

// Writes one kernel for a piece that is an attention op alone. It declares what
// the text of attention_source.h uses.
class AttentionWriter {
 public:
  static constexpr int kThreads = 128;

  // `more` can then be evaluated, as `more(i)`.
  static absl::StatusOr<std::unique_ptr<AttentionWriter>> Create(
      const Piece& piece, const std::vector<AttentionTerm>& more = {});

  Emitter& emitter() { return e_; }
  ValueId more(size_t i) const { return more_[i]; }

  // `sample`, `sink`, the scales, the amaxes, and the `Rows` of every tensor.
  void DeclareOperands();
  // The `Rows` of a number per query, in the workspace.
  void DeclareDelta() { DeclareRows("delta"); }
  // `score`, `slope`, `kept` and `in_block`.
  void DeclareScores();
  // A lambda that stores an element of a result. `dims` may have leading 1s.
  void DeclareStore(std::string_view result, const Dims& dims);

  // `definitions` follow the constants that all kernels have.
  absl::StatusOr<KernelSource> Finish(int64_t blocks,
                                      std::string_view definitions,
                                      int64_t workspace_size) const;

 private:
  AttentionWriter(Piece piece, ByName<ValueId> terms,
                  std::vector<ValueId> more);

  void DeclareSample();
  void DeclareRows(std::string_view name);
  std::string RowAddress(std::string_view name, const Dims& dims,
                         const Dims& strides, std::string_view base);

  Piece piece_;  // With the terms as extra nodes.
  ByName<ValueId> terms_;
  std::vector<ValueId> more_;
  const AttentionOp& op_;
  Emitter e_;
};

const AttentionOp& AttentionOf(const Piece& piece);
// The position among the piece's ports of an operand or a result, or kNone for
// one that is absent, unused or constant.
int AttentionPort(const Piece& piece, std::string_view name);
// What its `Rows` are called in the text.
std::string_view RowsName(std::string_view tensor);

// What tiles are held as. f16 holds every FP8 number exactly.
inline DType ElementType(const AttentionOp& op) {
  return op.is_fp8() ? kF16 : op.dtype();
}

}  // namespace sednn::gpu
