// A module whose ids are checked and resolved, for the pass to read.
#pragma once

#include <deque>
#include <optional>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "dnn/graph/number.h"
#include "dnn/graph/tensor_type.h"
#include "hlo/module.pb.h"

namespace sednn::hlo {

struct Computation;
struct Instruction;
using Instructions = std::vector<const Instruction*>;

struct Instruction {
  bool Is(std::string_view opcode) const { return proto->opcode() == opcode; }
  // Null unless it has that operand, and that has the opcode.
  const Instruction* OperandThatIs(size_t position,
                                   std::string_view opcode) const;
  const Dims& dims() const { return type.dims; }

  const InstructionProto* proto = nullptr;
  int index = 0;  // In its computation.
  // Whether it is an array that a graph can hold. Otherwise `type` is f32[].
  bool is_tensor = false;
  TensorType type;
  Instructions operands;
  Instructions users;
  Instructions control_predecessors;
  bool has_control_edge = false;  // In either direction.
  // Frontend attributes choose a stream, the host or a scheduling group.
  bool has_attributes = false;
  std::vector<const Computation*> called;
};

struct Computation {
  const ComputationProto* proto = nullptr;
  int index = 0;                         // In its module.
  std::deque<Instruction> instructions;  // Each after all that it waits for.
  const Instruction* root = nullptr;
  Instructions callers;
};

// Points into itself and into its proto, which must outlive it unchanged.
struct Module {
  Module() = default;
  Module(Module&&) noexcept = default;

  std::deque<Computation> computations;  // Each after those that it calls.
  const Computation* entry = nullptr;
};

absl::StatusOr<Module> ReadModule(const ModuleProto& proto);

// Nothing for a tuple, a type that sednn lacks or rounds differently, an array
// that is empty or dynamic, and one that is not in the device's memory.
std::optional<TensorType> TypeOf(const ShapeProto& shape);
// The strides must be dense.
ShapeProto ShapeOf(const TensorType& type, const Dims& strides);

// The number in a scalar constant, or in a broadcast of one.
std::optional<Number> NumberIn(const Instruction& instruction);

// The opcode, if the computation applies one op to its two parameters.
std::string_view CombinerOf(const Computation& computation);

template <typename Repeated>
Dims ToDims(const Repeated& numbers) {
  return Dims(numbers.begin(), numbers.end());
}

}  // namespace sednn::hlo
