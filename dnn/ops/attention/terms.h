#pragma once

#include "dnn/ops/attention/attention.h"

namespace sednn {

// The parts of attention as primitive ops. Its decomposition is made of them,
// and generated kernels evaluate them an element at a time. Floats have the
// accumulator type, and what belongs to a score broadcasts to all of them.
class AttentionTerms {
 public:
  // `op` must outlive this.
  AttentionTerms(const AttentionOp& op, ByName<Value> operands);

  Value operator[](std::string_view operand) const { return in_.at(operand); }
  const ByName<Value>& operands() const { return in_; }
  GraphBuilder& builder() const { return *in_.at("q").builder(); }
  DType wide() const { return AccumulatorType(op_.dtype()); }

  // The operand as a float, or `otherwise` if it is absent.
  Value Number(std::string_view operand, double otherwise = 1) const;
  // The positions along an axis of the scores.
  Value Position(int axis, DType dtype = kI64) const;

  // Each is i64[B], and within the tensors whatever the operands hold.
  struct Extents {
    Value start;  // The sample's first row in a packed tensor.
    Value room;   // The rows up to the next sample.
    Value length;
  };
  Extents Queries() const;
  Extents Keys() const;

  // From q kᵀ: the scales, score_mod, ALiBi, and unless the caller sees to
  // them, the bias and the mask. The derivatives are those of score_mod alone.
  ModifiedScore Scores(Value product, bool adds_bias = true,
                       bool adds_mask = true) const;
  // What mask_mod gives, or true.
  Value MaskMod() const;
  // The row-major position in its operand of what is read, or -1. An i64.
  Value PositionOf(const AuxRead& read) const;
  // [H].
  Value AlibiSlopes() const;

  // As a bool, from `state`.
  Value DrawKeep() const;
  Value NextState() const;
  // What dropout multiplies a probability by.
  Value DropoutFactor() const;
  // The first bits of Philox at `position`, for `state`.
  Value RandomBits(Operand position) const;

 private:
  ByName<Value> FunctionInputs(Value score) const;
  Extents ExtentsOf(std::string_view lengths, std::string_view offsets,
                    std::string_view packed, int64_t most) const;

  const AttentionOp& op_;
  ByName<Value> in_;
};

}  // namespace sednn
