#include "stream_executor/command_buffer.h"

#include <algorithm>

#include "support/status.h"

namespace sednn {
namespace {

using Command = CommandBuffer::Command;

std::string_view StateName(CommandBuffer::State state) {
  constexpr std::string_view kNames[] = {"kCreate", "kUpdate", "kFinalized"};
  return kNames[static_cast<int>(state)];
}

absl::StatusOr<Command> LaunchCommand(std::shared_ptr<const Kernel> kernel,
                                      LaunchDimensions dimensions,
                                      KernelArgs args) {
  if (kernel == nullptr) return Invalid("the kernel is null");
  return Command{.kind = "launch",
                 .work = [kernel = std::move(kernel), dimensions,
                          args = std::move(args)](Stream& stream) {
                   return stream.LaunchKernel(*kernel, dimensions, args);
                 }};
}

absl::StatusOr<Command> CopyCommand(DeviceAddressBase to,
                                    DeviceAddressBase from, uint64_t size) {
  if (size > to.size() || size > from.size()) {
    return Invalid("cannot copy %d bytes from a buffer of %d to one of %d",
                   size, from.size(), to.size());
  }
  return Command{.kind = "copy", .work = [=](Stream& stream) mutable {
                   return stream.Memcpy(&to, from, size);
                 }};
}

absl::StatusOr<Command> MemsetCommand(DeviceAddressBase to, BitPattern pattern,
                                      size_t count) {
  const uint64_t width = ByteWidth(pattern);
  if (count > to.size() / width) {
    return Invalid("%d patterns of %d bytes do not fit a buffer of %d", count,
                   width, to.size());
  }
  return Command{.kind = "memset", .work = [=](Stream& stream) mutable {
                   return stream.Memset(&to, pattern, count * width);
                 }};
}

absl::StatusOr<Command> WorkCommand(std::string_view kind,
                                    absl::StatusOr<StreamWork> work) {
  RETURN_IF_ERROR(work.status());
  if (*work == nullptr) return Invalid("the work to record is null");
  return Command{.kind = kind, .work = *std::move(work)};
}

bool SameTopology(const Command& a, const Command& b) {
  return a.kind == b.kind && a.dependencies == b.dependencies &&
         std::ranges::equal(a.children, b.children,
                            [](const auto& left, const auto& right) {
                              return SameTopology(*left, *right);
                            });
}

}  // namespace

absl::Status CommandBuffer::Expect(State state, std::string_view action) const {
  if (state_ == state) return absl::OkStatus();
  return absl::FailedPreconditionError(
      absl::StrFormat("%s needs a command buffer in state %s, not %s", action,
                      StateName(state), StateName(state_)));
}

absl::Status CommandBuffer::CheckOwned(const Command* command) const {
  if (command == nullptr || command->index >= std::ssize(commands_) ||
      commands_[command->index].get() != command) {
    return Invalid("the command does not belong to this command buffer");
  }
  return absl::OkStatus();
}

absl::StatusOr<const Command*> CommandBuffer::Append(
    absl::StatusOr<Command> command, Dependencies dependencies) {
  RETURN_IF_ERROR(Expect(State::kCreate, "creating a command"));
  RETURN_IF_ERROR(command.status());
  for (const Command* dependency : dependencies) {
    RETURN_IF_ERROR(CheckOwned(dependency));
    command->dependencies.push_back(dependency->index);
  }
  command->index = static_cast<int>(commands_.size());
  commands_.push_back(std::make_unique<Command>(*std::move(command)));
  return commands_.back().get();
}

absl::Status CommandBuffer::Replace(const Command* command,
                                    absl::StatusOr<Command> update) {
  RETURN_IF_ERROR(Expect(State::kUpdate, "updating a command"));
  RETURN_IF_ERROR(CheckOwned(command));
  RETURN_IF_ERROR(update.status());
  update->index = command->index;
  update->dependencies = command->dependencies;
  if (!SameTopology(*command, *update)) {
    return Invalid("an update cannot change the topology (%s to %s command)",
                   command->kind, update->kind);
  }
  *commands_[command->index] = *std::move(update);
  return absl::OkStatus();
}

absl::StatusOr<Command> CommandBuffer::ChildOf(
    const CommandBuffer& nested) const {
  if (nested.mode_ != Mode::kNested || nested.parent_ != parent_) {
    return Invalid("a child must be a kNested buffer of the same executor");
  }
  RETURN_IF_ERROR(nested.Expect(State::kFinalized, "nesting"));
  return Command{.kind = "child", .children = nested.finalized_};
}

absl::StatusOr<const Command*> CommandBuffer::CreateEmptyCmd(
    Dependencies dependencies) {
  return Append(Command{.kind = "empty"}, dependencies);
}

absl::StatusOr<const Command*> CommandBuffer::CreateLaunch(
    std::shared_ptr<const Kernel> kernel, LaunchDimensions dimensions,
    KernelArgs args, Dependencies dependencies) {
  return Append(LaunchCommand(std::move(kernel), dimensions, std::move(args)),
                dependencies);
}

absl::Status CommandBuffer::UpdateLaunch(const Command* command,
                                         std::shared_ptr<const Kernel> kernel,
                                         LaunchDimensions dimensions,
                                         KernelArgs args) {
  return Replace(command,
                 LaunchCommand(std::move(kernel), dimensions, std::move(args)));
}

absl::StatusOr<const Command*> CommandBuffer::CreateMemcpyD2D(
    DeviceAddressBase* to, const DeviceAddressBase& from, uint64_t size,
    Dependencies dependencies) {
  return Append(CopyCommand(AddressIn(to), from, size), dependencies);
}

absl::Status CommandBuffer::UpdateMemcpyD2D(const Command* command,
                                            DeviceAddressBase* to,
                                            const DeviceAddressBase& from,
                                            uint64_t size) {
  return Replace(command, CopyCommand(AddressIn(to), from, size));
}

absl::StatusOr<const Command*> CommandBuffer::CreateMemset(
    DeviceAddressBase* to, BitPattern pattern, size_t count,
    Dependencies dependencies) {
  return Append(MemsetCommand(AddressIn(to), pattern, count), dependencies);
}

absl::Status CommandBuffer::UpdateMemset(const Command* command,
                                         DeviceAddressBase* to,
                                         BitPattern pattern, size_t count) {
  return Replace(command, MemsetCommand(AddressIn(to), pattern, count));
}

absl::StatusOr<const Command*> CommandBuffer::CreateChildCommand(
    const CommandBuffer& nested, Dependencies dependencies) {
  return Append(ChildOf(nested), dependencies);
}

absl::Status CommandBuffer::UpdateChildCommand(const Command* command,
                                               const CommandBuffer& nested) {
  return Replace(command, ChildOf(nested));
}

absl::StatusOr<const Command*> CommandBuffer::CreateDnnGraphCommand(
    const Recordable& graph, Stream& stream,
    absl::Span<const DeviceAddressBase> operands, Dependencies dependencies) {
  return Append(WorkCommand("DNN graph", graph.WorkFor(stream, operands)),
                dependencies);
}

absl::Status CommandBuffer::UpdateDnnGraphCommand(
    const Command* command, const Recordable& graph, Stream& stream,
    absl::Span<const DeviceAddressBase> operands) {
  return Replace(command,
                 WorkCommand("DNN graph", graph.WorkFor(stream, operands)));
}

absl::StatusOr<const Command*> CommandBuffer::CreateTracedCommand(
    StreamWork work, Dependencies dependencies) {
  return Append(WorkCommand("traced", std::move(work)), dependencies);
}

absl::Status CommandBuffer::UpdateTracedCommand(const Command* command,
                                                StreamWork work) {
  return Replace(command, WorkCommand("traced", std::move(work)));
}

absl::Status CommandBuffer::Finalize() {
  if (state_ == State::kFinalized) {
    return absl::FailedPreconditionError(
        "the command buffer is already finalized");
  }
  Commands snapshot;
  for (const auto& command : commands_) {
    snapshot.push_back(std::make_shared<const Command>(*command));
  }
  if (mode_ == Mode::kPrimary) RETURN_IF_ERROR(Instantiate(snapshot));
  finalized_ = std::move(snapshot);
  state_ = State::kFinalized;
  return absl::OkStatus();
}

absl::Status CommandBuffer::Update() {
  RETURN_IF_ERROR(Expect(State::kFinalized, "Update"));
  state_ = State::kUpdate;
  return absl::OkStatus();
}

absl::Status CommandBuffer::Submit(Stream& stream) {
  if (mode_ != Mode::kPrimary) {
    return Invalid("only a kPrimary command buffer can be submitted");
  }
  RETURN_IF_ERROR(Expect(State::kFinalized, "Submit"));
  if (stream.parent() != parent_) {
    return Invalid("the stream belongs to another executor");
  }
  return Launch(stream, finalized_);
}

}  // namespace sednn
