#include "dnn/compiler/tuning/replay.h"

#include "dnn/compiler/program/timing.h"
#include "support/status.h"

namespace sednn {
namespace {

absl::StatusOr<std::vector<Tensor>> Finish(const Replay& replay,
                                           absl::Status queued) {
  queued.Update(replay.stream->BlockHostUntilDone());
  RETURN_IF_ERROR(queued);
  RETURN_IF_ERROR(replay.buffers.CheckGuards());
  RETURN_IF_ERROR(
      WithContext("workspace", replay.workspace.CheckGuards(*replay.stream)));
  return replay.buffers.ReadOutputs();
}

}  // namespace

absl::StatusOr<Replay> Replay::Create(const Executable& executable,
                                      Stream& stream,
                                      const std::vector<Tensor>& inputs,
                                      int alignment) {
  const Graph& graph = executable.graph();
  if (inputs.size() != graph.inputs().size()) {
    return Invalid("the graph has %d inputs, got %d", graph.inputs().size(),
                   inputs.size());
  }
  const Allocator allocate = ExecutorAllocator(*stream.parent());
  std::vector<int> alignments;
  for (const Port& port : graph.ports()) {
    alignments.push_back(std::max(alignment, ByteWidth(port.type.dtype)));
  }
  ASSIGN_OR_RETURN(OperandBuffers buffers,
                   OperandBuffers::Create(stream, allocate, graph, alignments));
  for (int i = 0; i < std::ssize(inputs); ++i) {
    RETURN_IF_ERROR(buffers.Write(i, inputs[i]));
  }
  ASSIGN_OR_RETURN(
      GuardedBuffer workspace,
      GuardedBuffer::Create(stream, allocate, executable.workspace_size()));
  ASSIGN_OR_RETURN(Executable bound,
                   executable.Bind(stream, buffers.weights()));
  ASSIGN_OR_RETURN(
      auto commands,
      bound.Record(*stream.parent(), buffers.operands(), workspace.address()));
  return Replay{&stream, std::move(buffers), std::move(workspace),
                std::move(bound), std::move(commands)};
}

absl::StatusOr<std::vector<Tensor>> Replay::Submit() const {
  return Finish(*this, commands->Submit(*stream));
}

absl::StatusOr<std::vector<Tensor>> Replay::RunDirectly() const {
  return Finish(*this,
                bound.Run(*stream, buffers.operands(), workspace.address()));
}

absl::StatusOr<double> Replay::Microseconds() const {
  constexpr size_t kMaxSamples = 50;
  std::vector<double> samples;
  double total = 0;
  while (total < 1e6 && samples.size() < kMaxSamples) {
    ASSIGN_OR_RETURN(samples.emplace_back(),
                     TimeMicroseconds(*stream, [&](Stream& timed) {
                       return commands->Submit(timed);
                     }));
    total += samples.back();
  }
  return Median(samples);
}

}  // namespace sednn
