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

bool IsEmpty(const Graph& graph) {
  return std::ranges::all_of(
      graph.outputs(), [](const Port& port) { return port.bytes() == 0; });
}

absl::StatusOr<OpRunnerBase> BuildRunner(const Target& target,
                                         const Graph& graph,
                                         CompileOptions options) {
  if (IsEmpty(graph)) options.plan.reset();
  ASSIGN_OR_RETURN(Executable executable, Compile(target, graph, options));
  AlgorithmDesc algorithm;
  if (options.plan) {
    ASSIGN_OR_RETURN(algorithm,
                     AlgorithmDesc::FromPlan(*options.plan, options,
                                             executable.workspace_size()));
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
      &key, "|%d %d %v %v %s", options.alignment, options.sm_count,
      options.deterministic, options.allow_tf32,
      options.plan ? options.plan->engine + options.plan->Name() : "");
  if (auto known = runners_.Find(key)) return *std::move(known);

  ASSIGN_OR_RETURN(OpRunnerBase built, BuildRunner(target_, graph, options));
  auto runner = std::make_shared<const OpRunnerBase>(std::move(built));
  // The runner that makes room may have work queued.
  if (const auto evicted = runners_.Insert(key, runner);
      evicted && !target_.executor->SynchronizeAllActivity())
    return absl::InternalError("waiting for the device failed");
  // Another thread's may be the one that is kept.
  return runners_.Find(key).value_or(runner);
}

absl::Status Launcher::LaunchOnOwnScratch(const OpRunnerBase& runner,
                                          const Call& call) {
  std::shared_ptr<Scratch> scratch;
  {
    const std::scoped_lock lock(mutex_);
    std::shared_ptr<Scratch>& kept = scratch_[call.stream];
    if (kept == nullptr) kept = std::make_shared<Scratch>();
    scratch = kept;
  }
  const std::scoped_lock lock(scratch->mutex);
  std::vector<DeviceBuffer>& buffers = scratch->buffers;
  if (buffers.empty() ||
      buffers.back().address().size() < runner.GetWorkspaceSize()) {
    if (call.stream->IsCapturing()) {
      return absl::FailedPreconditionError(
          "the call needs scratch memory, which a capture cannot allocate: "
          "give an allocator, or make the call on this stream before");
    }
    ASSIGN_OR_RETURN(DeviceBuffer larger,
                     ExecutorAllocator(*target_.executor)(
                         std::bit_ceil(runner.GetWorkspaceSize())));
    buffers.push_back(std::move(larger));
  }
  return runner.Launch(call.stream, call.profile, buffers.back().address(),
                       call.operands);
}

absl::Status Launcher::Launch(const std::shared_ptr<const OpRunnerBase>& runner,
                              Call call) {
  if (call.stream->IsCapturing()) {
    const std::scoped_lock lock(mutex_);
    captured_.insert(runner);
  }
  call.operands.resize(runner->operand_count());
  DeviceAddressBase scratch;
  if (const int64_t bytes = runner->executable().workspace_size(); bytes > 0) {
    if (call.allocator == nullptr) return LaunchOnOwnScratch(*runner, call);
    ASSIGN_OR_RETURN(scratch, call.allocator->AllocateBytes(bytes));
  }
  return runner->Launch(call.stream, call.profile, scratch, call.operands);
}

absl::Status Launcher::Run(const absl::StatusOr<Graph>& graph, Call call) {
  RETURN_IF_ERROR(graph.status());
  ASSIGN_OR_RETURN(const auto runner, Prepare(*graph, call));
  return Launch(runner, std::move(call));
}

void Launcher::Forget(const Stream* stream) {
  const std::scoped_lock lock(mutex_);
  scratch_.erase(stream);
}

}  // namespace sednn::dnn
