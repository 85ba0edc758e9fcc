#include "hlo/splice.h"

#include <algorithm>
#include <unordered_map>

#include "absl/strings/escaping.h"
#include "hlo/pass.h"
#include "hlo/post_order.h"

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

std::vector<std::vector<int>> EdgesOf(
    const std::vector<const InstructionProto*>& instructions) {
  std::unordered_map<int64_t, int> indices;
  for (const InstructionProto* x : instructions)
    indices.emplace(x->id(), indices.size());
  std::vector<std::vector<int>> edges;
  for (const InstructionProto* x : instructions) {
    std::vector<int>& own = edges.emplace_back();
    for (const int64_t id : x->operand_ids()) own.push_back(indices.at(id));
    for (const int64_t id : x->control_predecessor_ids())
      own.push_back(indices.at(id));
  }
  return edges;
}

}  // namespace

Splicer::Splicer(const ModuleProto& module) {
  for (const ComputationProto& computation : module.computations()) {
    for (const InstructionProto& instruction : computation.instructions()) {
      ids_.insert(instruction.id());
      names_.insert(instruction.name());
    }
  }
}

InstructionProto Splicer::Fresh(std::string_view stem, int64_t least_id) {
  InstructionProto own;
  do {
    own.set_name(absl::StrCat(stem, ".", ++added_));
  } while (names_.contains(own.name()));
  while (!ids_.insert(least_id).second) ++least_id;
  own.set_id(least_id);
  return own;
}

void Splicer::KeepSignature(const ModuleProto::Signature& signature,
                            ComputationProto& entry) {
  for (InstructionProto& x : *entry.mutable_instructions()) {
    if (x.opcode() == "parameter" && x.parameter_number() >= 0 &&
        x.parameter_number() < signature.parameters_size()) {
      *x.mutable_shape() =
          signature.parameters(static_cast<int>(x.parameter_number()));
    }
  }
  InstructionProto& root = *std::ranges::find(
      *entry.mutable_instructions(), entry.root_id(), &InstructionProto::id);
  if (root.opcode() == "tuple") {
    *root.mutable_shape() = signature.result();
  } else if (root.shape().SerializeAsString() !=
             signature.result().SerializeAsString()) {
    // The root's own layout may bind it, as a custom call's does.
    InstructionProto copy = Fresh("copy", root.id());
    copy.set_opcode("copy");
    copy.add_operand_ids(root.id());
    *copy.mutable_shape() = signature.result();
    entry.set_root_id(copy.id());
    *entry.add_instructions() = std::move(copy);
  }
}

InstructionProto Splicer::CallFor(const Call& call, int64_t least_id) {
  InstructionProto own = Fresh(kCallTarget, least_id);
  own.set_opcode("custom-call");
  own.mutable_metadata()->set_op_name(own.name());
  own.set_custom_call_target(kCallTarget);
  own.set_custom_call_api_version(InstructionProto::TYPED_FFI);
  own.set_backend_config(absl::StrCat(
      "{executable = \"", absl::Base64Escape(call.executable), "\"}"));
  own.set_feature_group_count(1);
  own.set_batch_group_count(1);
  own.set_constrain_layout(true);
  for (const Instruction* input : call.region.inputs)
    own.add_operand_ids(input->proto->id());
  for (const Port& port : call.graph.inputs())
    *own.add_operand_shapes_with_layout() = ShapeOf(port.type, port.strides);
  ShapeProto& results = *own.mutable_shape();
  results.set_element_type(ShapeProto::TUPLE);
  for (const Port& port : call.graph.outputs())
    *results.add_tuple_shapes() = ShapeOf(port.type, port.strides);
  *results.add_tuple_shapes() = ShapeOf({kU8, {call.workspace_size}}, {1});
  return own;
}

absl::StatusOr<ComputationProto> Splicer::Splice(
    const Computation& computation, const std::vector<Call>& calls) {
  // The computation's own keep their indices, and the calls follow them.
  std::vector<const InstructionProto*> all;
  std::vector<int> ends;
  // XLA may keep the computation's id in the high bits of an instruction's.
  int64_t last_id = 0;
  for (const Instruction& x : computation.instructions) {
    all.push_back(x.proto);
    last_id = std::max(last_id, x.proto->id());
    if (x.users.empty() || x.Is("parameter") || x.has_control_edge ||
        &x == computation.root) {
      ends.push_back(x.index);
    }
  }
  std::deque<InstructionProto> added;
  for (const Call& call : calls) {
    const InstructionProto& own = added.emplace_back(CallFor(call, last_id));
    all.push_back(&own);
    int index = 0;
    for (const Instruction* output : call.region.outputs) {
      all[output->index] =
          &added.emplace_back(ElementOf(own, index++, *output->proto));
    }
  }
  const auto order = PostOrder(EdgesOf(all), ends);
  if (!order) return absl::InternalError("a call would wait for itself");
  ComputationProto result = *computation.proto;
  result.clear_instructions();
  for (const int index : *order) *result.add_instructions() = *all[index];
  return result;
}

}  // namespace sednn::hlo
