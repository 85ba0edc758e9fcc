#include "dnn/calls/immediate_calls.h"

#include <algorithm>
#include <bit>

#include "dnn/compiler/compiler.h"
#include "support/status.h"

namespace sednn::dnn {
namespace {

// A later wrapper of another CUDA stream may have the same address.
std::string KeyOf(const Stream& stream) {
  return absl::StrFormat("%p %p", &stream, stream.native_handle());
}

}  // namespace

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

absl::StatusOr<std::shared_ptr<const OpRunnerBase>> ImmediateCalls::Prepare(
    const Graph& graph, const Call& call) {
  if (call.stream == nullptr) return Invalid("the stream is null");
  RETURN_IF_ERROR(CheckStream(target_, call.stream));
  CompileOptions options = call.options;
  options.tuning = Tuning::kOff;
  uintptr_t addresses = options.alignment;
  for (const Port& port : graph.ports()) {
    if (port.role == Role::kScalar || port.uid < 1 ||
        port.uid > std::ssize(call.operands))
      continue;
    addresses |=
        reinterpret_cast<uintptr_t>(call.operands[port.uid - 1].opaque());
  }
  options.alignment = 1 << std::countr_zero(addresses);
  return runners_.Get(
      ExecutableKey(graph, options),
      [&]() -> absl::StatusOr<std::shared_ptr<const OpRunnerBase>> {
        ASSIGN_OR_RETURN(OpRunnerBase built,
                         BuildRunner(target_, graph, options));
        return std::make_shared<const OpRunnerBase>(std::move(built));
      });
}

absl::Status ImmediateCalls::LaunchOnOwnScratch(const OpRunnerBase& runner,
                                                const Call& call) {
  const std::string key = KeyOf(*call.stream);
  const auto fresh = std::make_shared<Scratch>();
  scratch_.Insert(key, fresh);
  const std::shared_ptr<Scratch> scratch = scratch_.Find(key).value_or(fresh);
  const std::scoped_lock lock(scratch->mutex);
  std::shared_ptr<const DeviceBuffer>& buffer = scratch->buffer;
  if (buffer == nullptr ||
      buffer->address().size() < runner.GetWorkspaceSize()) {
    if (call.stream->IsCapturing()) {
      return absl::FailedPreconditionError(
          "the call needs scratch memory, which a capture cannot allocate: "
          "give an allocator, or make the call on this stream before");
    }
    ASSIGN_OR_RETURN(DeviceBuffer larger,
                     ExecutorAllocator(*target_.executor)(
                         std::bit_ceil(runner.GetWorkspaceSize())));
    buffer = std::make_shared<const DeviceBuffer>(std::move(larger));
  }
  absl::Status status = runner.Launch(call.stream, call.profile,
                                      buffer->address(), call.operands);
  status.Update(call.stream->KeepAlive(buffer));
  return status;
}

absl::Status ImmediateCalls::Launch(
    const std::shared_ptr<const OpRunnerBase>& runner, Call call) {
  call.operands.resize(runner->operand_count());
  DeviceAddressBase scratch;
  if (const int64_t bytes = runner->executable().workspace_size(); bytes > 0) {
    if (call.allocator == nullptr) return LaunchOnOwnScratch(*runner, call);
    ASSIGN_OR_RETURN(scratch, call.allocator->AllocateBytes(bytes));
  }
  return runner->Launch(call.stream, call.profile, scratch, call.operands);
}

absl::Status ImmediateCalls::Run(const absl::StatusOr<Graph>& graph,
                                 Call call) {
  RETURN_IF_ERROR(graph.status());
  ASSIGN_OR_RETURN(const auto runner, Prepare(*graph, call));
  return Launch(runner, std::move(call));
}

void ImmediateCalls::Forget(const Stream* stream) {
  if (stream == nullptr) return;
  if (const auto scratch = scratch_.Find(KeyOf(*stream))) {
    const std::scoped_lock lock((*scratch)->mutex);
    (*scratch)->buffer.reset();
  }
}

}  // namespace sednn::dnn
