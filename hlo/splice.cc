#include "hlo/splice.h"

#include <algorithm>
#include <unordered_map>

#include "absl/strings/escaping.h"
#include "hlo/pass.h"
#include "support/status.h"

namespace sednn::hlo {
namespace {

InstructionProto ElementOf(const InstructionProto& call, int index,
                           const InstructionProto& replaced) {
  InstructionProto element;
  element.set_name(replaced.name());
  element.set_opcode("get-tuple-element");
  element.set_id(replaced.id());
  *element.mutable_metadata() = replaced.metadata();
  *element.mutable_shape() = call.shape().tuple_shapes(index);
  element.set_tuple_index(index);
  element.add_operand_ids(call.id());
  return element;
}

// Appends instructions to a computation, each after all that it waits for.
class Sorter {
 public:
  explicit Sorter(ComputationProto& result) : result_(result) {}

  // A later one with the same id replaces it.
  void Define(const InstructionProto& instruction) {
    entries_[instruction.id()] = {&instruction};
  }

  // Keeps its own stack, since a chain may be too long for the thread's.
  absl::Status Append(int64_t id) {
    std::vector<std::pair<Entry*, int>> path;
    const auto enter = [&](Entry& entry) {
      if (entry.state == kNew) path.emplace_back(&entry, 0);
      if (entry.state == kOnPath) return false;
      if (entry.state == kNew) entry.state = kOnPath;
      return true;
    };
    enter(entries_.at(id));
    while (!path.empty()) {
      Entry& entry = *path.back().first;
      const InstructionProto& own = *entry.instruction;
      const int next = path.back().second++;
      const int control = next - own.operand_ids_size();
      if (control == own.control_predecessor_ids_size()) {
        *result_.add_instructions() = own;
        entry.state = kAppended;
        path.pop_back();
      } else if (!enter(entries_.at(control < 0
                                        ? own.operand_ids(next)
                                        : own.control_predecessor_ids(control)))) {
        return absl::InternalError("a call would wait for itself");
      }
    }
    return absl::OkStatus();
  }

 private:
  enum State : uint8_t { kNew, kOnPath, kAppended };
  struct Entry {
    const InstructionProto* instruction;
    State state = kNew;
  };

  ComputationProto& result_;
  std::unordered_map<int64_t, Entry> entries_;
};

}  // namespace

Splicer::Splicer(const ModuleProto& module) {
  for (const ComputationProto& computation : module.computations()) {
    for (const InstructionProto& instruction : computation.instructions()) {
      ids_.insert(instruction.id());
      names_.insert(instruction.name());
    }
  }
}

InstructionProto Splicer::CallFor(const Call& call, int64_t least_id) {
  InstructionProto own;
  do {
    own.set_name(absl::StrCat(kCallTarget, ".", ++calls_));
  } while (names_.contains(own.name()));
  while (!ids_.insert(least_id).second) ++least_id;
  own.set_id(least_id);
  own.set_opcode("custom-call");
  own.mutable_metadata()->set_op_name(own.name());
  own.set_custom_call_target(kCallTarget);
  own.set_custom_call_api_version(InstructionProto::TYPED_FFI);
  own.set_backend_config(absl::StrCat(
      "{executable = \"", absl::Base64Escape(call.executable), "\"}"));
  own.set_feature_group_count(1);
  own.set_batch_group_count(1);
  own.set_constrain_layout(true);
  for (const Instruction* input : call.region.inputs) {
    own.add_operand_ids(input->proto->id());
    *own.add_operand_shapes_with_layout() = RowMajorShape(input->type);
  }
  ShapeProto& results = *own.mutable_shape();
  results.set_element_type(ShapeProto::TUPLE);
  for (const Instruction* output : call.region.outputs)
    *results.add_tuple_shapes() = RowMajorShape(output->type);
  *results.add_tuple_shapes() = RowMajorShape({kU8, {call.workspace_size}});
  return own;
}

absl::StatusOr<ComputationProto> Splicer::Splice(
    const Computation& computation, const std::vector<Call>& calls) {
  ComputationProto result = *computation.proto;
  result.clear_instructions();
  Sorter sorter(result);
  // XLA may keep the computation's id in the high bits of an instruction's.
  int64_t last_id = 0;
  for (const Instruction& x : computation.instructions) {
    sorter.Define(*x.proto);
    last_id = std::max(last_id, x.proto->id());
  }
  std::deque<InstructionProto> added;
  for (const Call& call : calls) {
    const InstructionProto& own = added.emplace_back(CallFor(call, last_id));
    sorter.Define(own);
    int index = 0;
    for (const Instruction* output : call.region.outputs)
      sorter.Define(added.emplace_back(ElementOf(own, index++, *output->proto)));
  }
  for (const Instruction& x : computation.instructions) {
    if (x.users.empty() || x.Is("parameter") || x.has_control_edge ||
        &x == computation.root) {
      RETURN_IF_ERROR(sorter.Append(x.proto->id()));
    }
  }
  return result;
}

}  // namespace sednn::hlo
