#include "dnn/compiler/program/program.h"

#include "support/status.h"

namespace sednn {

Program StartProgram(const Target& target, const Graph& graph,
                     CompileOptions options) {
  options.cache_directory.reset();
  options.allocator = nullptr;
  options.progress = nullptr;
  options.cancelled = nullptr;
  Program program = {
      graph,      graph.ports(),     {}, target.device, target.executor,
      target.key, std::move(options)};
  for (const Port& port : program.ports)
    program.port_bytes.push_back(port.bytes());
  return program;
}

absl::StatusOr<std::unique_ptr<CommandBuffer>> RecordAlone(
    StreamExecutor& executor, StreamWork work) {
  ASSIGN_OR_RETURN(auto commands,
                   executor.CreateCommandBuffer(CommandBuffer::Mode::kPrimary));
  RETURN_IF_ERROR(commands->CreateTracedCommand(std::move(work), {}).status());
  RETURN_IF_ERROR(commands->Finalize());
  return commands;
}

}  // namespace sednn
