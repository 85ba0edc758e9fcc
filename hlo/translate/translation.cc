#include "hlo/translate/translation.h"

#include <algorithm>
#include <map>

#include "dnn/graph/strides.h"
#include "dnn/ops/shape.h"
#include "hlo/translate/families.h"
#include "support/status.h"

namespace sednn::hlo {
namespace {

constexpr int kAnyCount = -1;

struct Family {
  int operands;
  Translated (*translate)(const Instruction&);
};

Family FamilyOf(std::string_view opcode) {
  static const auto& families = *new std::map<std::string_view, Family>{
      {"broadcast", {1, TranslateBroadcast}},
      {"concatenate", {kAnyCount, TranslateConcatenate}},
      {"constant", {0, TranslateConstant}},
      {"convolution", {2, TranslateConvolution}},
      {"dot", {2, TranslateDot}},
      {"get-tuple-element", {1, TranslateTupleElement}},
      {"iota", {0, TranslateIota}},
      {"pad", {2, TranslatePad}},
      {"reduce", {2, TranslateReduce}},
      {"reduce-window", {2, TranslateReduceWindow}},
      {"reshape", {1, TranslateReshape}},
      {"scatter", {3, TranslateScatter}},
      {"slice", {1, TranslateSlice}},
      {"transpose", {1, TranslateTranspose}}};
  const auto found = families.find(opcode);
  return found == families.end() ? Family{kAnyCount, TranslateElementwise}
                                 : found->second;
}

}  // namespace

Value Translation::Emit(GraphBuilder& builder,
                        std::vector<Value> values) const {
  for (size_t i = 0; i < values.size() && !broadcasts; ++i)
    values[i] = Whole(values[i], *operands[i]);
  return builder.status().ok() ? emit(builder, values) : Constant(builder, 0);
}

Value Whole(Value x, const Instruction& instruction) {
  return x.dims() == instruction.dims() ? x : Broadcast(x, instruction.dims());
}

bool IsPermutation(const Dims& order) {
  return order.size() <= kMaxRank &&
         std::ranges::is_permutation(
             order, RowMajorOrder(static_cast<int>(order.size())));
}

absl::Status CheckWindow(const WindowProto& window, int axes) {
  constexpr int64_t kMost = 1 << 24;
  if (window.dimensions_size() != axes)
    return Invalid("its window needs %d axes", axes);
  for (const WindowProto::Axis& axis : window.dimensions()) {
    const auto [least, most] =
        std::minmax({axis.size(), axis.stride(), axis.window_dilation(),
                     axis.base_dilation()});
    const auto [low, high] =
        std::minmax({axis.padding_low(), axis.padding_high()});
    if (least < 1 || most > kMost || low < -kMost || high > kMost)
      return Invalid("a number of its window is out of range");
  }
  return absl::OkStatus();
}

int64_t PaddingAfter(int64_t x, int64_t y, int64_t before, int64_t reach,
                     int64_t stride) {
  const int64_t least = (y - 1) * stride + reach - x - before;
  return std::clamp(before, least, least + stride - 1);
}

absl::Status TryOut(const Instruction& instruction,
                    const Translation& translation) {
  GraphBuilder builder;
  std::vector<Value> inputs;
  for (const Instruction* operand : translation.operands) {
    if (!operand->is_tensor) return Leave("sednn lacks an operand's type");
    inputs.push_back(builder.Input(absl::StrCat("in", inputs.size()),
                                   operand->type.dtype, operand->dims()));
  }
  const Value result = Whole(translation.Emit(builder, inputs), instruction);
  RETURN_IF_ERROR(builder.status());
  if (result.type() == instruction.type) return absl::OkStatus();
  return Invalid("its ops give %v, not %v", result.type(), instruction.type);
}

absl::StatusOr<Translation> Translate(const Instruction& instruction) {
  const InstructionProto& proto = *instruction.proto;
  if (instruction.has_control_edge) return Leave("it has a control dependency");
  if (instruction.has_attributes) return Leave("it has frontend attributes");
  const auto [operands, translate] = FamilyOf(proto.opcode());
  if (!instruction.is_tensor && translate != TranslateElementwise)
    return Leave("sednn lacks its type");
  if (operands != kAnyCount && operands != std::ssize(instruction.operands))
    return Invalid("it needs %d operands", operands);
  ASSIGN_OR_RETURN(Translation translation, translate(instruction));
  RETURN_IF_ERROR(TryOut(instruction, translation));
  return translation;
}

}  // namespace sednn::hlo
