#include "cuda/kernels/piece_reader.h"

#include <algorithm>
#include <map>

#include "dnn/graph/elements.h"
#include "dnn/graph/strides.h"
#include "dnn/ops/pointwise.h"
#include "support/status.h"

namespace sednn::gpu {
namespace {

Element ElementOf(DType dtype) {
  static const auto* const elements = new std::map<DType, Element>{
      {kF32, Element::kF32},       {kF16, Element::kF16},
      {kBF16, Element::kBF16},     {kF8E4M3, Element::kF8E4M3},
      {kF8E5M2, Element::kF8E5M2}, {kF64, Element::kF64},
      {kI32, Element::kI32},       {kI64, Element::kI64},
      {kB1, Element::kB1},         {kBool, Element::kBool}};
  return elements->at(dtype);
}

}  // namespace

void ArrayBinding::Apply(void* arguments,
                         absl::Span<void* const> operands) const {
  auto& array =
      *reinterpret_cast<Array*>(static_cast<char*>(arguments) + offset);
  if (scalar) {
    ReadRow(*scalar, operands[operand], 0, 1, 1, &array.fill);
  } else {
    array.data = operands[operand];
  }
}

ValueId ResultOf(const Node* node, size_t result) {
  return node != nullptr && result < node->results.size()
             ? node->results[result]
             : kNone;
}

ValueId OtherOperand(const Node& node, ValueId known) {
  return node.operands[node.operands[0] == known];
}

Dims PieceReader::strides(ValueId id) const {
  const int operand = piece_.OperandOf(id);
  return operand == kNone ? Dims(type(id).rank())
                          : piece_.port(operand).strides;
}

const Node* PieceReader::Take(const Node* node, std::string_view op) {
  if (node == nullptr || PlainName(node->op) != op) return nullptr;
  taken_.insert(node);
  return node;
}

const Node* PieceReader::Find(std::string_view op) {
  for (const Node& node : piece_.graph.nodes()) {
    if (Take(&node, op)) return &node;
  }
  return nullptr;
}

const Node* PieceReader::FindAny(std::initializer_list<std::string_view> ops) {
  for (const std::string_view op : ops) {
    if (const Node* node = Find(op)) return node;
  }
  return nullptr;
}

const Node* PieceReader::ProducerOf(ValueId id, std::string_view op) {
  const Node* node = id == kNone ? nullptr : piece_.graph.producer(id);
  return ResultOf(node) == id ? Take(node, op) : nullptr;
}

const Node* PieceReader::UserOf(ValueId id, std::string_view op) {
  if (id == kNone) return nullptr;
  for (const NodeId user : piece_.graph.value(id).users) {
    if (const Node* node = Take(&piece_.graph.nodes()[user], op)) return node;
  }
  return nullptr;
}

bool PieceReader::IsInDeviceMemory(ValueId id) const {
  const int operand = piece_.OperandOf(id);
  return operand != kNone && piece_.port(operand).role != Role::kScalar;
}

bool PieceReader::IsZero(ValueId id) const {
  return ConstantValue(piece_.graph, id) == 0;
}

ValueId PieceReader::Output(ValueId id) {
  if (id == kNone || !piece_.graph.value(id).is_output) return kNone;
  written_.insert(id);
  return id;
}

void PieceReader::Bind(Array& array, int operand, std::optional<DType> scalar) {
  bindings_.push_back(
      {reinterpret_cast<char*>(&array) - static_cast<char*>(arguments_),
       operand, scalar});
}

void PieceReader::BindTensor(Array& array, ValueId id, const Dims& strides,
                             std::initializer_list<DType> types) {
  if (id == kNone) return;
  const int operand = piece_.OperandOf(id);
  if (!IsInDeviceMemory(id))
    return Require(false, "needs its tensors in device memory");
  if (std::ranges::count(types, type(id).dtype) == 0)
    return status_.Update(Decline("does not take the type of %v", type(id)));
  if (piece_.port(operand).strides != strides) {
    return status_.Update(
        Decline("needs strides %s for %v", ToString(strides), type(id)));
  }
  array.element = ElementOf(type(id).dtype);
  Bind(array, operand, std::nullopt);
}

void PieceReader::BindFloats(Array& array, ValueId id) {
  if (id != kNone) BindFloats(array, id, RowMajorStrides(type(id).dims));
}

void PieceReader::BindFloats(Array& array, ValueId id, const Dims& strides) {
  if (id == kNone) return;
  const int operand = piece_.OperandOf(id);
  if (const auto constant = ConstantValue(piece_.graph, id)) {
    array.fill = static_cast<float>(*constant);
  } else if (operand != kNone && piece_.port(operand).role == Role::kScalar) {
    Bind(array, operand, type(id).dtype);
  } else {
    BindTensor(array, id, strides, {kF32, kF16, kBF16});
  }
}

bool PieceReader::AreAligned(std::initializer_list<ValueId> ids) const {
  return std::ranges::all_of(ids, [&](ValueId id) {
    const int operand = piece_.OperandOf(id);
    return operand == kNone || piece_.alignments[operand] == kFullAlignment;
  });
}

void PieceReader::Require(bool condition, std::string_view otherwise) {
  if (!condition) status_.Update(Decline("%s", otherwise));
}

absl::StatusOr<std::vector<ArrayBinding>> PieceReader::Finish() const {
  for (const Node* node : piece_.Work()) {
    if (!taken_.contains(node))
      return Decline("does not fuse this %s", node->op.name());
  }
  RETURN_IF_ERROR(status_);
  for (const Port& output : piece_.graph.outputs()) {
    // A second binding would read it.
    if (!written_.contains(output.value) ||
        std::ranges::count(bindings_, piece_.OperandOf(output.value),
                           &ArrayBinding::operand) != 1)
      return Decline("does not write %v on its way", output.type);
  }
  return bindings_;
}

}  // namespace sednn::gpu
