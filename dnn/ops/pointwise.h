// Ops that work element by element.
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
  Formula real;     // For floats.
  Formula integer;  // For integers and bool, if it takes them.
  // The attributes that its formula knows as p, q and r, with their defaults.
  std::vector<std::pair<std::string_view, double>> parameters;
  bool jumps = false;  // Whether it is discontinuous.
};

absl::Span<const PointwiseMode> PointwiseModes();
// Null if there is none.
const PointwiseMode* FindPointwiseMode(std::string_view name);

struct PointwiseOp {
  explicit PointwiseOp(const PointwiseMode* mode);

  const PointwiseMode* mode;
  Formula::Parameters parameters = {};

  const OpInfo& Info() const { return mode->info; }
  std::vector<Field> Fields();
  bool HasDefaultParameters() const {
    return parameters == PointwiseOp(mode).parameters;
  }
  absl::StatusOr<Types> Infer(const OperandTypes& in);

  // For data of `dtype`: the type of the last operand.
  const Formula& FormulaFor(DType dtype) const {
    return IsFloat(dtype) ? mode->real : mode->integer;
  }
};

struct ConvertOp {
  DType to = kF32;

  static const OpInfo& Info();
  std::vector<Field> Fields() { return {{"to", &to, Field::kRequired}}; }
  absl::StatusOr<Types> Infer(const OperandTypes& in);
};

std::vector<Op> PointwiseOps();

// The name of an op, marked if it is an activation with changed parameters, so
// that whoever looks for "relu" finds only the plain one.
std::string_view PlainName(const Op& op);

// Adds no node if `x` has that type already.
Value Convert(Value x, DType to);
inline Value Widen(Value x) { return Convert(x, AccumulatorType(x.dtype())); }

// Applies a mode by its name in the text form.
Value Pointwise(std::string_view mode, std::vector<Operand> operands,
                absl::Span<const Attribute> parameters = {});

inline Value operator+(const Operand& a, const Operand& b) {
  return Pointwise("add", {a, b});
}
inline Value operator-(const Operand& a, const Operand& b) {
  return Pointwise("sub", {a, b});
}
inline Value operator*(const Operand& a, const Operand& b) {
  return Pointwise("mul", {a, b});
}
inline Value operator/(const Operand& a, const Operand& b) {
  return Pointwise("div", {a, b});
}
inline Value operator-(Value x) { return Pointwise("neg", {x}); }
inline Value Exp(Value x) { return Pointwise("exp", {x}); }
inline Value Log(Value x) { return Pointwise("log", {x}); }
inline Value Rsqrt(Value x) { return Pointwise("rsqrt", {x}); }
inline Value Relu(Value x) { return Pointwise("relu", {x}); }
inline Value Gelu(Value x) { return Pointwise("gelu", {x}); }
inline Value Swish(Value x) { return Pointwise("swish", {x}); }
inline Value Select(Value condition, const Operand& if_true,
                    const Operand& if_false) {
  return Pointwise("select", {condition, if_true, if_false});
}

}  // namespace sednn
