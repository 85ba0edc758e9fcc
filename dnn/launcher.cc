#include "dnn/launcher.h"

#include <algorithm>
#include <bit>

#include "dnn/compiler/compiler.h"
#include "support/status.h"

namespace sednn::dnn {

absl::Status CheckStream(const Target& target, const Stream* stream) {
  if (stream == nullptr || stream->parent() == target.executor)
    return absl::OkStatus();
  return Invalid("the stream belongs to another executor");
}

absl::StatusOr<OpRunnerBase> BuildRunner(const Target& target,
                                         const Graph& graph,
                                         const CompileOptions& options) {
  ASSIGN_OR_RETURN(Executable executable, Compile(target, graph, options));
  AlgorithmDesc algorithm;
  if (options.plan) {
    ASSIGN_OR_RETURN(
        algorithm,
        AlgorithmDesc::FromPlan(*options.plan, executable.workspace_size()));
  }
  return OpRunnerBase(std::move(executable), std::move(algorithm));
}

absl::StatusOr<std::shared_ptr<const OpRunnerBase>> Launcher::Prepare(
    const Graph& graph, const Call& call) {
  if (call.stream == nullptr) return Invalid("the stream is null");
  RETURN_IF_ERROR(CheckStream(target_, call.stream));
  CompileOptions options = call.options;
  options.tuning = Tuning::kOff;
  uintptr_t addresses = options.alignment;
  std::string key = graph.Fingerprint();
  for (const Port& port : graph.ports()) {
    absl::StrAppend(&key, " ", port.uid);
    if (port.role == Role::kScalar || port.uid < 1 ||
        port.uid > std::ssize(call.operands))
      continue;
    addresses |=
        reinterpret_cast<uintptr_t>(call.operands[port.uid - 1].opaque());
  }
  options.alignment = 1 << std::countr_zero(addresses);
  absl::StrAppendFormat(
      &key, "|%d %v %v %d %s", options.alignment, options.deterministic,
      options.allow_tf32, options.workspace_limit,
      options.plan ? options.plan->engine + options.plan->Name() : "");
  if (auto known = runners_.Find(key)) return *std::move(known);

  ASSIGN_OR_RETURN(OpRunnerBase built, BuildRunner(target_, graph, options));
  auto runner = std::make_shared<const OpRunnerBase>(std::move(built));
  // The runner that makes room may have work queued.
  if (runners_.full() && !target_.executor->SynchronizeAllActivity())
    return absl::InternalError("waiting for the device failed");
  runners_.Insert(key, runner);
  return runners_.Find(key).value_or(
      runner);  // Another thread's may be the one that is kept.
}

absl::StatusOr<DeviceAddressBase> Launcher::ScratchFor(const Call& call,
                                                       int64_t bytes) {
  if (bytes == 0) return DeviceAddressBase();
  if (call.allocator != nullptr) return call.allocator->AllocateBytes(bytes);
  const std::scoped_lock lock(mutex_);
  std::vector<DeviceBuffer>& buffers = scratch_[call.stream];
  if (buffers.empty() || buffers.back().address().size() < bytes) {
    ASSIGN_OR_RETURN(DeviceBuffer larger, ExecutorAllocator(*target_.executor)(
                                              std::bit_ceil<uint64_t>(bytes)));
    buffers.push_back(std::move(larger));
  }
  return buffers.back().address();
}

absl::Status Launcher::Run(const absl::StatusOr<Graph>& graph, Call call) {
  RETURN_IF_ERROR(graph.status());
  ASSIGN_OR_RETURN(const auto runner, Prepare(*graph, call));
  ASSIGN_OR_RETURN(const DeviceAddressBase scratch,
                   ScratchFor(call, runner->executable().workspace_size()));
  call.operands.resize(std::ranges::max(graph->ports(), {}, &Port::uid).uid);
  return runner->Launch(call.stream, call.profile, scratch, call.operands);
}

void Launcher::Forget(const Stream* stream) {
  const std::scoped_lock lock(mutex_);
  scratch_.erase(stream);
}

}  // namespace sednn::dnn
