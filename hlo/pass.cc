#include "hlo/pass.h"

#include <map>
#include <ranges>

#include "hlo/patterns/patterns.h"
#include "hlo/planner.h"
#include "support/status.h"

namespace sednn::hlo {
namespace {

// The computations that run as steps of the program, by their index, and for
// each whether it updates its parameters in place. The others are parts of one
// instruction, such as a reduction's function or a loop's condition.
std::map<int, bool> StepsOf(const ModuleProto& proto, const Module& module) {
  std::map<int, bool> steps = {
      {module.entry->index, !proto.input_output_alias().entries().empty() ||
                                !proto.buffer_donor().entries().empty()}};
  for (const Computation& each : module.computations | std::views::reverse) {
    if (!steps.contains(each.index)) continue;
    for (const Instruction& x : each.instructions) {
      if (x.called.empty() || x.has_attributes) continue;
      if (x.Is("while")) steps[x.called[0]->index] = true;
      if (!x.Is("conditional") && !x.Is("call")) continue;
      for (const Computation* called : x.called)
        steps[called->index] |= steps[each.index];
    }
  }
  return steps;
}

void ReportLeft(const Dataflow& flow, std::vector<LeftInstruction>& left) {
  for (const Instruction* x : flow.live()) {
    // These compute nothing.
    if (flow.translation(x) != nullptr || x->Is("parameter") ||
        x->Is("constant") || x->Is("tuple") || x->Is("while") ||
        x->Is("conditional") || x->Is("call")) {
      continue;
    }
    if (x->Is("get-tuple-element") && !x->OperandThatIs(0, "custom-call"))
      continue;
    left.push_back(
        {x->proto->name(), x->proto->opcode(), std::string(flow.why_left(x))});
  }
}

}  // namespace

absl::StatusOr<PassResult> RunPass(const dnn::DnnSupport& dnn,
                                   std::string_view module,
                                   const PassOptions& options) {
  ModuleProto proto;
  if (module.size() > INT32_MAX || !proto.ParseFromString(module))
    return Invalid("the module is not a serialized HloModuleProto");
  if (proto.has_schedule()) {
    return absl::FailedPreconditionError(
        "the module has a schedule, but the pass must run before that is made");
  }
  ASSIGN_OR_RETURN(const Module read, ReadModule(proto));

  PassResult result;
  Planner planner(dnn, options);
  Splicer splicer(proto);
  std::map<int, ComputationProto> changed;
  for (const auto& [index, updates_in_place] : StepsOf(proto, read)) {
    const Computation& computation = read.computations[index];
    Dataflow flow(computation);
    const Instructions& callers = computation.callers;
    if (callers.size() == 1 && callers[0]->Is("while"))
      flow.Take(FindLoopConstants(flow, *callers[0]));
    for (const auto find : {SplitJoinedProducts, FindNorms, FindActivations})
      flow.Take(find(flow));
    ASSIGN_OR_RETURN(const std::vector<Call> calls,
                     planner.Plan(flow, updates_in_place, result.regions));
    ReportLeft(flow, result.left);
    if (calls.empty()) continue;
    ASSIGN_OR_RETURN(changed[index], splicer.Splice(computation, calls));
  }
  if (changed.empty()) return result;
  for (auto& [index, computation] : changed)
    *proto.mutable_computations(index) = std::move(computation);
  if (proto.host_program_shape().has_result()) {
    splicer.KeepSignature(proto.host_program_shape(),
                          *proto.mutable_computations(read.entry->index));
  }
  if (proto.ByteSizeLong() > INT32_MAX)
    return Invalid("with its executables, the module would pass 2 GiB");
  result.module = proto.SerializeAsString();
  return result;
}

}  // namespace sednn::hlo
