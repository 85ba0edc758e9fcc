#pragma once

#include <functional>

#include "cuda/codegen/attention/gradient_sums.h"
#include "cuda/codegen/emitter.h"
#include "dnn/ops/attention/terms.h"

namespace sednn::gpu {

// Computes a small tensor from attention's operands.
using AttentionTerm = std::function<Value(const AttentionTerms&)>;

// Writes the problem of cuda/device/attention/problem.cuh, for one kernel of a
// piece that is an attention op alone.
class AttentionWriter {
 public:
  static constexpr int kThreads = 128;

  // What the kernel does by itself, and `Score` and `Kept` therefore leave out.
  struct LeftOut {
    bool bias;
    bool masks;  // `mask` and mask_mod.
    bool philox16;
  };

  // `more` can then be evaluated, as `more(i)`.
  static absl::StatusOr<std::unique_ptr<AttentionWriter>> Create(
      const Piece& piece, const std::vector<AttentionTerm>& more = {},
      LeftOut left_out = {});

  Emitter& emitter() { return e_; }
  ValueId more(size_t i) const { return more_[i]; }

  // The samples, the sink, the scales, the amaxes, and every tensor's `Rows`.
  void DeclareOperands();
  // The `Rows` of a number per query, in the workspace.
  void DeclareDelta() { DeclareRows("delta"); }
  // `Score`, `Slope`, `Kept` and `InBlock`.
  void DeclareScores();
  // `Visible`, of `mask` and mask_mod.
  void DeclareVisible();
  // `Seed` and `Offset`, and `PageOfK` and `PageOfV`, where the op has them.
  void DeclareStateAndPages();
  // `kPartials` and `Partials`, for these sums.
  void DeclarePartials(const GradientSums& sums);
  // The dims along which the masks differ, of rank 4.
  Dims MaskDims() const;
  // Whether the derivative of score_mod is anything but 1.
  bool HasSlope() const;
  // `StoreGradient`, for an element of a result. `dims` may have leading 1s.
  void DeclareStore(std::string_view result, const Dims& dims);

  // `kernel` is a template of cuda/device/attention/`header`.
  absl::StatusOr<KernelSource> Finish(std::string_view header,
                                      std::string_view kernel,
                                      LaunchDimensions dimensions,
                                      int64_t workspace_size);

 private:
  // A place where an operand that has a gradient is read.
  struct Read {
    std::string_view operand;
    ValueId position;
    ValueId partial;
  };

  AttentionWriter(Piece piece, ByName<ValueId> terms, std::vector<Read> reads,
                  std::vector<ValueId> more);

  void DeclareConstants();
  void DeclareSample();
  void DeclareRows(std::string_view name);
  std::string RowAddress(std::string_view name, const Dims& dims,
                         const Dims& strides, std::string_view base);

  Piece piece_;  // With the terms as extra nodes.
  ByName<ValueId> terms_;
  std::vector<Read> reads_;
  std::vector<ValueId> more_;
  const AttentionOp& op_;
  Emitter e_;
};

const AttentionOp& AttentionOf(const Piece& piece);
// The position among the piece's ports of an operand or a result, or kNone for
// one that is absent, unused or constant.
int AttentionPort(const Piece& piece, std::string_view name);
// The method of the problem that gives a tensor's `Rows`.
std::string_view RowsName(std::string_view tensor);

// A backward's workspace starts with each query's do·o, laid out as lse.
int64_t DeltaBytes(const AttentionOp& op);
// The kernel that gives dsink from those.
absl::StatusOr<KernelSource> EmitSinkGradient(const Piece& piece);

// What tiles are held as. f16 holds every FP8 number exactly.
inline DType ElementType(const AttentionOp& op) {
  return op.is_fp8() ? kF16 : op.dtype();
}

}  // namespace sednn::gpu
