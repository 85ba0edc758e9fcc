#include "hlo/module.h"

#include <algorithm>
#include <unordered_map>

#include "dnn/graph/elements.h"
#include "dnn/graph/strides.h"
#include "support/status.h"

namespace sednn::hlo {
namespace {

constexpr std::pair<ShapeProto::ElementType, DType> kElementTypes[] = {
    {ShapeProto::PRED, kBool}, {ShapeProto::S8, kI8},
    {ShapeProto::U8, kU8},     {ShapeProto::S32, kI32},
    {ShapeProto::S64, kI64},   {ShapeProto::F16, kF16},
    {ShapeProto::BF16, kBF16}, {ShapeProto::F32, kF32},
    {ShapeProto::F64, kF64}};

// So that a size times a stride or a dilation cannot overflow.
constexpr int64_t kLongestAxis = int64_t{1} << 31;

template <typename T>
using ById = std::unordered_map<int64_t, T*>;

template <typename T>
absl::StatusOr<T*> Earlier(const ById<T>& known, int64_t id,
                           const InstructionProto& user) {
  const auto found = known.find(id);
  if (found != known.end()) return found->second;
  return Invalid("\"%s\" refers to id %d, which nothing before it has",
                 user.name(), id);
}

absl::Status ReadInstructions(const ById<Computation>& callable,
                              Computation& computation) {
  ById<Instruction> known;
  for (const InstructionProto& proto : computation.proto->instructions()) {
    Instruction& own = computation.instructions.emplace_back();
    own.proto = &proto;
    own.index = static_cast<int>(known.size());
    if (std::optional<TensorType> type = TypeOf(proto.shape())) {
      own.is_tensor = true;
      own.type = *std::move(type);
    }
    for (const auto& entry : proto.frontend_attributes().entries())
      own.has_attributes |= entry.key() != "is_spmd_generated";
    for (const int64_t id : proto.operand_ids()) {
      ASSIGN_OR_RETURN(Instruction* const operand, Earlier(known, id, proto));
      own.operands.push_back(operand);
      operand->users.push_back(&own);
    }
    for (const int64_t id : proto.control_predecessor_ids()) {
      ASSIGN_OR_RETURN(Instruction* const before, Earlier(known, id, proto));
      own.control_predecessors.push_back(before);
      own.has_control_edge = before->has_control_edge = true;
    }
    for (const int64_t id : proto.called_computation_ids()) {
      ASSIGN_OR_RETURN(Computation* const called, Earlier(callable, id, proto));
      own.called.push_back(called);
      called->callers.push_back(&own);
    }
    // Half of the range is kept for the instructions that the pass adds.
    if (proto.id() > INT64_MAX / 2 || !known.emplace(proto.id(), &own).second)
      return Invalid("id %d is taken or too large", proto.id());
  }
  const auto root = known.find(computation.proto->root_id());
  if (root == known.end()) return Invalid("no instruction has the root's id");
  computation.root = root->second;
  return absl::OkStatus();
}

template <typename Repeated>
std::optional<Number> OnlyNumber(const Repeated& numbers) {
  if (numbers.size() != 1) return std::nullopt;
  return Number(numbers[0]);
}

std::optional<Number> Decoded(DType dtype, std::string_view bytes) {
  if (std::ssize(bytes) != ByteWidth(dtype)) return std::nullopt;
  double value = 0;
  ReadRow(dtype, bytes.data(), 0, 1, 1, &value);
  return value;
}

}  // namespace

const Instruction* Instruction::OperandThatIs(size_t position,
                                              std::string_view opcode) const {
  return position < operands.size() && operands[position]->Is(opcode)
             ? operands[position]
             : nullptr;
}

absl::StatusOr<Module> ReadModule(const ModuleProto& proto) {
  Module module;
  ById<Computation> known;
  for (const ComputationProto& each : proto.computations()) {
    Computation& own = module.computations.emplace_back();
    own.proto = &each;
    own.index = static_cast<int>(known.size());
    RETURN_IF_ERROR(
        WithContext(absl::StrCat("computation \"", each.name(), "\""),
                    ReadInstructions(known, own)));
    if (!known.emplace(each.id(), &own).second)
      return Invalid("two computations have id %d", each.id());
  }
  const auto entry = known.find(proto.entry_computation_id());
  if (entry == known.end()) return Invalid("the module has no entry");
  module.entry = entry->second;
  return module;
}

std::optional<TensorType> TypeOf(const ShapeProto& shape) {
  for (const auto& [element_type, dtype] : kElementTypes) {
    if (element_type != shape.element_type()) continue;
    TensorType type = {dtype, ToDims(shape.dimensions())};
    const auto fits = [](int64_t n) { return n > 0 && n <= kLongestAxis; };
    if (std::ranges::all_of(type.dims, fits) && type.Validate().ok() &&
        shape.layout().memory_space() == 0 &&
        std::ranges::count(shape.is_dynamic_dimension(), true) == 0) {
      return type;
    }
  }
  return std::nullopt;
}

ShapeProto ShapeOf(const TensorType& type, const Dims& strides) {
  ShapeProto shape;
  for (const auto& [element_type, dtype] : kElementTypes) {
    if (dtype == type.dtype) shape.set_element_type(element_type);
  }
  ShapeProto::Layout& layout = *shape.mutable_layout();
  layout.set_tail_padding_alignment_in_elements(1);
  const Dims order = OrderOf(type.dims, strides);
  for (int axis = 0; axis < type.rank(); ++axis) {
    shape.add_dimensions(type.dims[axis]);
    shape.add_is_dynamic_dimension(false);
    layout.add_minor_to_major(order[type.rank() - 1 - axis]);
  }
  return shape;
}

std::optional<Number> NumberIn(const Instruction& instruction) {
  const Instruction* constant = instruction.Is("broadcast")
                                    ? instruction.OperandThatIs(0, "constant")
                                    : &instruction;
  LiteralProto literal;
  if (constant == nullptr || !constant->Is("constant") ||
      !constant->is_tensor || constant->type.elements() != 1 ||
      !literal.ParseFromString(constant->proto->literal())) {
    return std::nullopt;
  }
  switch (constant->type.dtype) {
    case kBool:
      return OnlyNumber(literal.preds());
    case kI32:
      return OnlyNumber(literal.s32s());
    case kI64:
      return OnlyNumber(literal.s64s());
    case kF32:
      return OnlyNumber(literal.f32s());
    case kF64:
      return OnlyNumber(literal.f64s());
    case kI8:
      return Decoded(kI8, literal.s8s());
    case kU8:
      return Decoded(kU8, literal.u8s());
    case kF16:
      return Decoded(kF16, literal.f16s());
    case kBF16:
      return Decoded(kBF16, literal.bf16s());
    default:
      return std::nullopt;
  }
}

std::string_view CombinerOf(const Computation& computation) {
  const Instruction& root = *computation.root;
  const bool combines = root.operands.size() == 2 &&
                        root.OperandThatIs(0, "parameter") &&
                        root.OperandThatIs(1, "parameter") &&
                        root.operands[0] != root.operands[1];
  return combines ? std::string_view(root.proto->opcode()) : "";
}

}  // namespace sednn::hlo
