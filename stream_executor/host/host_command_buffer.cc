#include "stream_executor/host/host_command_buffer.h"

#include "stream_executor/host/host_stream.h"
#include "support/status.h"

namespace sednn::host {
namespace {

using Command = CommandBuffer::Command;

absl::Status Enqueue(Stream& stream, const CommandBuffer::Commands& commands);

// Runs to its end, on a stream of its own.
absl::Status RunConditional(StreamExecutor* executor, const Command& command) {
  const StreamSet unlisted;
  HostStream stream(executor, unlisted);
  const auto run = [&](size_t part) {
    RETURN_IF_ERROR(Enqueue(stream, command.children[part]->children));
    return stream.BlockHostUntilDone();
  };
  const void* const value = command.selector.opaque();
  const auto is_set = [&] { return *static_cast<const uint8_t*>(value) != 0; };
  if (command.control == Command::kCaseOfFlag) return run(is_set() ? 0 : 1);
  if (command.control == Command::kCaseOfIndex)
    return run(std::min<size_t>(*static_cast<const uint32_t*>(value),
                                command.children.size() - 1));
  while (true) {
    RETURN_IF_ERROR(run(0));
    if (!is_set()) return absl::OkStatus();
    RETURN_IF_ERROR(run(1));
  }
}

absl::Status Enqueue(Stream& stream, const CommandBuffer::Commands& commands) {
  for (const auto& command : commands) {
    if (command->control == Command::kAlways) {
      RETURN_IF_ERROR(command->work ? command->work(stream)
                                    : Enqueue(stream, command->children));
      continue;
    }
    RETURN_IF_ERROR(stream.DoHostCallback([&stream, command] {
      static_cast<HostStream&>(stream).Report(
          RunConditional(stream.parent(), *command));
    }));
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status HostCommandBuffer::Launch(Stream& stream,
                                       const Commands& commands) {
  return Enqueue(stream, commands);
}

}  // namespace sednn::host
