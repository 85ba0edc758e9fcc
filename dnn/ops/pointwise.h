// Ops that work element by element, with NumPy broadcasting. NaN propagates.
// Integers compute in 64 bits, wrapping there, and then saturate to their type.
#pragma once

#include <optional>
#include <string_view>

#include "absl/types/span.h"
#include "dnn/ops/constant.h"
#include "dnn/ops/formula.h"

namespace sednn {

struct PointwiseMode {
  enum Typing : uint8_t {
    kArithmetic,  // Numbers to numbers of the same type.
    kComparison,  // Any one type to bool.
    kLogic,       // bool to bool.
    kChoice,      // Any one type to itself, after an optional bool.
  };

  OpInfo info;
  Typing typing;
  Formula real;                  // For floats.
  Formula integer;               // For integers and bool, if it takes them.
  int positive_operand = kNone;  // One that test data keeps above zero.
};

absl::Span<const PointwiseMode> PointwiseModes();

struct PointwiseOp {
  const PointwiseMode* mode;

  const OpInfo& Info() const { return mode->info; }
  absl::StatusOr<Types> Infer(const OperandTypes& in);
  std::optional<Range> ValidRange(int operand, const OperandTypes& in) const;

  // For data of `dtype`: the type of the last operand.
  const Formula& FormulaFor(DType dtype) const {
    return IsFloat(dtype) ? mode->real : mode->integer;
  }
};

// Rounds to nearest even. To an integer it saturates, and NaN gives 0.
struct ConvertOp {
  DType to = kF32;

  static const OpInfo& Info();
  std::vector<Field> Fields() { return {{"to", &to, true}}; }
  absl::StatusOr<Types> Infer(const OperandTypes& in);
};

// Adds no node if `x` has that type already.
Value Convert(Value x, DType to);

// Applies a mode by its name in the text form.
Value Pointwise(std::string_view mode, std::vector<Operand> operands);

inline Value operator+(Operand a, Operand b) {
  return Pointwise("add", {a, b});
}
inline Value operator-(Operand a, Operand b) {
  return Pointwise("sub", {a, b});
}
inline Value operator*(Operand a, Operand b) {
  return Pointwise("mul", {a, b});
}
inline Value operator/(Operand a, Operand b) {
  return Pointwise("div", {a, b});
}
inline Value operator-(Value x) { return Pointwise("neg", {x}); }
inline Value Exp(Value x) { return Pointwise("exp", {x}); }
inline Value Log(Value x) { return Pointwise("log", {x}); }
inline Value Rsqrt(Value x) { return Pointwise("rsqrt", {x}); }
inline Value Relu(Value x) { return Pointwise("relu", {x}); }
inline Value Gelu(Value x) { return Pointwise("gelu", {x}); }
inline Value Swish(Value x) { return Pointwise("swish", {x}); }
inline Value Select(Value condition, Operand if_true, Operand if_false) {
  return Pointwise("select", {condition, if_true, if_false});
}

}  // namespace sednn
