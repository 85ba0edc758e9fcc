#include <cmath>
#include <map>

#include "dnn/ops/pointwise.h"
#include "hlo/translate/families.h"
#include "support/status.h"

namespace sednn::hlo {
namespace {

// The op that means the same on each kind of type, where there is one.
struct Modes {
  size_t operands;
  std::string_view real;
  std::string_view integer;
  std::string_view boolean;
};

const Modes* ModesOf(std::string_view opcode) {
  static const auto& modes = *new std::map<std::string_view, Modes>{
      {"abs", {1, "abs"}},
      {"add", {2, "add", "add"}},
      {"and", {2, "", "bitwise_and", "logical_and"}},
      {"ceil", {1, "ceil"}},
      {"clamp", {3}},
      {"compare", {2}},
      {"convert", {1}},
      {"cosine", {1, "cos"}},
      {"divide", {2, "div"}},
      {"erf", {1, "erf"}},
      {"exponential", {1, "exp"}},
      {"exponential-minus-one", {1, "expm1"}},
      {"floor", {1, "floor"}},
      {"is-finite", {1}},
      {"log", {1, "log"}},
      {"log-plus-one", {1, "log1p"}},
      {"logistic", {1, "sigmoid"}},
      {"maximum", {2, "max", "max", "logical_or"}},
      {"minimum", {2, "min", "min", "logical_and"}},
      {"multiply", {2, "mul", "mul"}},
      {"negate", {1, "neg"}},
      {"not", {1, "", "", "logical_not"}},
      {"or", {2, "", "bitwise_or", "logical_or"}},
      {"power", {2, "pow"}},
      {"remainder", {2, "mod"}},
      {"round-nearest-even", {1, "round"}},
      {"rsqrt", {1, "rsqrt"}},
      {"select", {3, "select", "select", "select"}},
      {"sine", {1, "sin"}},
      {"sqrt", {1, "sqrt"}},
      {"subtract", {2, "sub", "sub"}},
      {"tan", {1, "tan"}},
      {"tanh", {1, "tanh"}},
      {"xor", {2, "", "bitwise_xor", "cmp_neq"}}};
  const auto found = modes.find(opcode);
  return found == modes.end() ? nullptr : &found->second;
}

Translation ElementwiseOf(Instructions operands,
                          std::function<Value(Translation::In)> apply) {
  return {.work = Work::kPointwise,
          .operands = std::move(operands),
          .emit = [apply = std::move(apply)](
                      GraphBuilder&, Translation::In in) { return apply(in); },
          .broadcasts = true};
}

Translation ByMode(std::string_view mode, Instructions operands) {
  return ElementwiseOf(std::move(operands), [mode](Translation::In in) {
    return Pointwise(mode, {in.begin(), in.end()});
  });
}

bool IsArithmetic(const Instruction& x) {
  return x.Is("add") || x.Is("subtract") || x.Is("multiply");
}

// A bound on the magnitude of integers that follow from positions and numbers.
double MagnitudeOf(const Instruction& x, int depth = 6) {
  if (const auto number = NumberIn(x)) return std::abs(number->real());
  if (x.Is("iota")) return static_cast<double>(x.type.elements());
  if (depth == 0 || x.operands.empty()) return INFINITY;
  const double first = MagnitudeOf(*x.operands[0], depth - 1);
  if (x.Is("broadcast") || x.Is("reshape")) return first;
  if (!IsArithmetic(x)) return INFINITY;
  const double second = MagnitudeOf(*x.operands.back(), depth - 1);
  return x.Is("multiply") ? first * second : first + second;
}

// XLA's integers wrap, where sednn's saturate unless they have 64 bits.
bool MayOverflow(const Instruction& x) {
  const DType dtype = x.type.dtype;
  return IsInteger(dtype) && dtype != kI64 && IsArithmetic(x) &&
         !(dtype == kI32 && MagnitudeOf(x) <= INT32_MAX);
}

Translated TranslateCompare(const Instruction& compare) {
  constexpr std::pair<std::string_view, std::string_view> kDirections[] = {
      {"EQ", "cmp_eq"}, {"NE", "cmp_neq"}, {"GT", "cmp_gt"},
      {"GE", "cmp_ge"}, {"LT", "cmp_lt"},  {"LE", "cmp_le"}};
  const InstructionProto& proto = *compare.proto;
  if (IsFloat(compare.operands[0]->type.dtype) &&
      (proto.comparison_type() == "TOTALORDER" ||
       proto.comparison_order().starts_with("TOTAL"))) {
    return Leave("it orders NaN and the two zeros");
  }
  for (const auto& [direction, mode] : kDirections) {
    if (direction == proto.comparison_direction())
      return ByMode(mode, compare.operands);
  }
  return Invalid("its direction is unknown");
}

Translated TranslateConvert(const Instruction& convert) {
  const DType from = convert.operands[0]->type.dtype;
  const DType to = convert.type.dtype;
  if (IsInteger(to) && from != kBool &&
      (IsFloat(from) || BitWidth(from) >= BitWidth(to))) {
    return Leave("XLA truncates or wraps where sednn rounds or saturates");
  }
  return ElementwiseOf(convert.operands,
                       [to](Translation::In in) { return Convert(in[0], to); });
}

}  // namespace

Translated TranslateElementwise(const Instruction& instruction) {
  const Instructions& operands = instruction.operands;
  const Modes* modes = ModesOf(instruction.proto->opcode());
  if (modes == nullptr) return Leave("the pass does not translate this op");
  if (!instruction.is_tensor) return Leave("sednn lacks its type");
  if (operands.size() != modes->operands)
    return Invalid("it needs %d operands", modes->operands);
  const auto& accuracy = instruction.proto->result_accuracy();
  if (accuracy.mode() != 0 || accuracy.has_tolerance())
    return Leave("it asks for an accuracy of its own");

  if (instruction.Is("compare")) return TranslateCompare(instruction);
  if (instruction.Is("convert")) return TranslateConvert(instruction);
  if (instruction.Is("clamp")) {
    return ElementwiseOf(operands, [](Translation::In in) {
      return Pointwise("min", {Pointwise("max", {in[0], in[1]}), in[2]});
    });
  }
  if (instruction.Is("is-finite")) {
    return ElementwiseOf(operands, [](Translation::In in) {
      return Pointwise("cmp_lt", {Pointwise("abs", {in[0]}), INFINITY});
    });
  }
  const DType dtype = instruction.type.dtype;
  // The vendors' epilogues know it only by this name.
  if (instruction.Is("maximum") && IsFloat(dtype) &&
      NumberIn(*operands[1]) == Number(0)) {
    return ByMode("relu", {operands[0]});
  }
  const std::string_view mode = IsFloat(dtype)     ? modes->real
                                : IsInteger(dtype) ? modes->integer
                                                   : modes->boolean;
  if (mode.empty()) return Leave("sednn's op differs from it on this type");
  if (MayOverflow(instruction))
    return Leave("XLA's integers wrap where sednn's saturate");
  return ByMode(mode, operands);
}

}  // namespace sednn::hlo
