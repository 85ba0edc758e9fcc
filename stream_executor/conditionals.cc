// The `Case` and `While` commands. Each part is a nested buffer that the
// command owns.
#include "stream_executor/command_buffer.h"
#include "stream_executor/stream_executor.h"
#include "support/status.h"

namespace sednn {

using Command = CommandBuffer::Command;

absl::StatusOr<Command> CommandBuffer::Conditional(
    Command::Control control, DeviceAddressBase selector,
    std::vector<std::shared_ptr<CommandBuffer>> parts) const {
  const bool by_index = control == Command::kCaseOfIndex;
  const size_t width = by_index ? sizeof(int32_t) : sizeof(bool);
  if (selector.is_null() || selector.size() < width ||
      reinterpret_cast<uintptr_t>(selector.opaque()) % width != 0)
    return Invalid(
        "the index or predicate needs %d aligned bytes, got %d at %p", width,
        selector.size(), selector.opaque());
  if (by_index ? parts.empty() : parts.size() != 2)
    return Invalid("a case needs %s, got %d",
                   by_index ? "a branch" : "2 branches for a bool",
                   parts.size());
  Command command = {.kind = control == Command::kWhile ? "while" : "case",
                     .control = control,
                     .selector = selector,
                     .parts = std::move(parts)};
  for (const auto& part : command.parts) {
    RETURN_IF_ERROR(part->Finalize());
    ASSIGN_OR_RETURN(Command child, ChildOf(*part));
    command.children.push_back(
        std::make_shared<const Command>(std::move(child)));
  }
  return command;
}

absl::StatusOr<const Command*> CommandBuffer::CreateConditional(
    Command::Control control, DeviceAddressBase selector,
    const std::vector<CreateCommands>& parts, Dependencies dependencies) {
  RETURN_IF_ERROR(Expect(State::kCreate, "creating a command"));
  std::vector<std::shared_ptr<CommandBuffer>> buffers;
  for (const CreateCommands& create : parts) {
    if (create == nullptr) return Invalid("a part's function is null");
    ASSIGN_OR_RETURN(buffers.emplace_back(),
                     parent_->CreateCommandBuffer(Mode::kNested));
    RETURN_IF_ERROR(create(buffers.back().get(), {}).status());
  }
  return Append(Conditional(control, selector, std::move(buffers)),
                dependencies);
}

absl::Status CommandBuffer::UpdateConditional(
    const Command* command, Command::Control control,
    DeviceAddressBase selector, const std::vector<UpdateCommands>& parts) {
  RETURN_IF_ERROR(Expect(State::kUpdate, "updating a command"));
  RETURN_IF_ERROR(CheckOwned(command));
  if (command->control != control || command->parts.size() != parts.size())
    return Invalid(
        "an update cannot change the topology (of a %s command with %d parts)",
        command->kind, command->parts.size());
  for (size_t i = 0; i < parts.size(); ++i) {
    if (parts[i] == nullptr) return Invalid("a part's function is null");
    CommandBuffer& part = *command->parts[i];
    // An update that failed has left it open.
    if (part.state_ == State::kFinalized) RETURN_IF_ERROR(part.Update());
    RETURN_IF_ERROR(parts[i](&part));
  }
  return Replace(command, Conditional(control, selector, command->parts));
}

absl::StatusOr<const Command*> CommandBuffer::CreateCase(
    DeviceAddress<int32_t> index, const std::vector<CreateCommands>& branches,
    Dependencies dependencies) {
  return CreateConditional(Command::kCaseOfIndex, index, branches,
                           dependencies);
}

absl::StatusOr<const Command*> CommandBuffer::CreateCase(
    DeviceAddress<bool> index, const std::vector<CreateCommands>& branches,
    Dependencies dependencies) {
  return CreateConditional(Command::kCaseOfFlag, index, branches, dependencies);
}

absl::Status CommandBuffer::UpdateCase(
    const Command* command, DeviceAddress<int32_t> index,
    const std::vector<UpdateCommands>& branches) {
  return UpdateConditional(command, Command::kCaseOfIndex, index, branches);
}

absl::Status CommandBuffer::UpdateCase(
    const Command* command, DeviceAddress<bool> index,
    const std::vector<UpdateCommands>& branches) {
  return UpdateConditional(command, Command::kCaseOfFlag, index, branches);
}

absl::StatusOr<const Command*> CommandBuffer::CreateWhile(
    DeviceAddress<bool> predicate, const CreateCommands& condition,
    const CreateCommands& body, Dependencies dependencies) {
  return CreateConditional(Command::kWhile, predicate, {condition, body},
                           dependencies);
}

absl::Status CommandBuffer::UpdateWhile(const Command* command,
                                        DeviceAddress<bool> predicate,
                                        const UpdateCommands& condition,
                                        const UpdateCommands& body) {
  return UpdateConditional(command, Command::kWhile, predicate,
                           {condition, body});
}

}  // namespace sednn
