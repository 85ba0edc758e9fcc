#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "stream_executor/stream.h"

namespace sednn {

// Queues work on a stream, each time it is called. It owns whatever code that
// work needs, and neither allocates device memory nor waits.
using StreamWork = std::function<absl::Status(Stream&)>;

// What a command buffer needs from a DNN graph.
class Recordable {
 public:
  virtual ~Recordable() = default;

  // Checks `operands` and returns the work that runs on them.
  virtual absl::StatusOr<StreamWork> WorkFor(
      Stream& stream, absl::Span<const DeviceAddressBase> operands) const = 0;
};

// Work recorded once and submitted many times; on CUDA, one CUDA graph.
//
//   kCreate -Finalize-> kFinalized -Update-> kUpdate -Finalize-> kFinalized
//
// `Create*` needs kCreate and `Update*` needs kUpdate. An update changes a
// command's parameters, never its kind or dependencies. Commands keep their
// kernels and plans alive, but not the memory that they point to. Not
// thread-safe.
class CommandBuffer {
 public:
  enum class Mode : uint8_t { kPrimary, kNested };
  enum class State : uint8_t { kCreate, kUpdate, kFinalized };

  // A handle that its buffer owns.
  struct Command {
    enum Control : uint8_t { kAlways, kCaseOfIndex, kCaseOfFlag, kWhile };

    std::string_view kind;
    int index = 0;
    std::vector<int> dependencies;  // Indices of earlier commands.
    StreamWork work;
    // In place of `work`: the commands of a child buffer. A conditional has a
    // child command for each branch, or for its condition and its body.
    std::vector<std::shared_ptr<const Command>> children;
    Control control = kAlways;
    DeviceAddressBase selector;
    std::vector<std::shared_ptr<CommandBuffer>> parts;  // That made `children`.
  };
  using Commands = std::vector<std::shared_ptr<const Command>>;
  using Dependencies = absl::Span<const Command* const>;
  // Each records a part of a conditional into the buffer that it is given,
  // which is the same one for an update. The part ends when all its commands
  // have.
  using CreateCommands =
      std::function<absl::StatusOr<std::vector<const Command*>>(CommandBuffer*,
                                                                Dependencies)>;
  using UpdateCommands = std::function<absl::Status(CommandBuffer*)>;

  CommandBuffer(StreamExecutor* parent, Mode mode)
      : parent_(parent), mode_(mode) {}
  virtual ~CommandBuffer() = default;

  StreamExecutor* parent() const { return parent_; }
  Mode mode() const { return mode_; }
  State state() const { return state_; }

  absl::StatusOr<const Command*> CreateEmptyCmd(Dependencies dependencies);

  absl::StatusOr<const Command*> CreateLaunch(
      std::shared_ptr<const Kernel> kernel, LaunchDimensions dimensions,
      KernelArgs args, Dependencies dependencies);
  absl::Status UpdateLaunch(const Command* command,
                            std::shared_ptr<const Kernel> kernel,
                            LaunchDimensions dimensions, KernelArgs args);

  absl::StatusOr<const Command*> CreateMemcpyD2D(DeviceAddressBase* to,
                                                 const DeviceAddressBase& from,
                                                 uint64_t size,
                                                 Dependencies dependencies);
  absl::Status UpdateMemcpyD2D(const Command* command, DeviceAddressBase* to,
                               const DeviceAddressBase& from, uint64_t size);

  // `count` is in patterns, not bytes.
  absl::StatusOr<const Command*> CreateMemset(DeviceAddressBase* to,
                                              BitPattern pattern, size_t count,
                                              Dependencies dependencies);
  absl::Status UpdateMemset(const Command* command, DeviceAddressBase* to,
                            BitPattern pattern, size_t count);

  // Clones a finalized kNested buffer, which may then change or be destroyed.
  absl::StatusOr<const Command*> CreateChildCommand(const CommandBuffer& nested,
                                                    Dependencies dependencies);
  absl::Status UpdateChildCommand(const Command* command,
                                  const CommandBuffer& nested);

  absl::StatusOr<const Command*> CreateDnnGraphCommand(
      const Recordable& graph, Stream& stream,
      absl::Span<const DeviceAddressBase> operands, Dependencies dependencies);
  absl::Status UpdateDnnGraphCommand(
      const Command* command, const Recordable& graph, Stream& stream,
      absl::Span<const DeviceAddressBase> operands);

  // Runs the branch that `index` names when the command is reached. An index
  // out of range takes the last. A bool takes the first of two if it is true.
  absl::StatusOr<const Command*> CreateCase(
      DeviceAddress<int32_t> index, const std::vector<CreateCommands>& branches,
      Dependencies dependencies);
  absl::StatusOr<const Command*> CreateCase(
      DeviceAddress<bool> index, const std::vector<CreateCommands>& branches,
      Dependencies dependencies);
  absl::Status UpdateCase(const Command* command, DeviceAddress<int32_t> index,
                          const std::vector<UpdateCommands>& branches);
  absl::Status UpdateCase(const Command* command, DeviceAddress<bool> index,
                          const std::vector<UpdateCommands>& branches);

  // Runs `condition`, and then `body` and `condition` while `predicate` is
  // true.
  absl::StatusOr<const Command*> CreateWhile(DeviceAddress<bool> predicate,
                                             const CreateCommands& condition,
                                             const CreateCommands& body,
                                             Dependencies dependencies);
  absl::Status UpdateWhile(const Command* command,
                           DeviceAddress<bool> predicate,
                           const UpdateCommands& condition,
                           const UpdateCommands& body);

  // Records whatever `work` queues. It may be called at every `Finalize` and
  // `Submit`, and must queue the same each time.
  absl::StatusOr<const Command*> CreateTracedCommand(StreamWork work,
                                                     Dependencies dependencies);
  absl::Status UpdateTracedCommand(const Command* command, StreamWork work);

  // The first call instantiates a primary buffer; later ones patch it in place.
  // After a failure the state is unchanged.
  absl::Status Finalize();
  absl::Status Update();

  // Queues the recorded work and returns without waiting. Submissions share
  // their memory, so they must not overlap on different streams. During a
  // capture, the commands become part of the caller's CUDA graph.
  absl::Status Submit(Stream& stream);

 private:
  virtual absl::Status Instantiate(const Commands& commands) = 0;
  virtual absl::Status Launch(Stream& stream, const Commands& commands) = 0;

  absl::Status Expect(State state, std::string_view action) const;
  absl::Status CheckOwned(const Command* command) const;
  absl::StatusOr<Command> ChildOf(const CommandBuffer& nested) const;
  absl::StatusOr<Command> Conditional(
      Command::Control control, DeviceAddressBase selector,
      std::vector<std::shared_ptr<CommandBuffer>> parts) const;
  absl::StatusOr<const Command*> CreateConditional(
      Command::Control control, DeviceAddressBase selector,
      const std::vector<CreateCommands>& parts, Dependencies dependencies);
  absl::Status UpdateConditional(const Command* command,
                                 Command::Control control,
                                 DeviceAddressBase selector,
                                 const std::vector<UpdateCommands>& parts);
  absl::StatusOr<const Command*> Append(absl::StatusOr<Command> command,
                                        Dependencies dependencies);
  absl::Status Replace(const Command* command, absl::StatusOr<Command> update);

  StreamExecutor* parent_;
  Mode mode_;
  State state_ = State::kCreate;
  std::vector<std::unique_ptr<Command>> commands_;
  Commands finalized_;  // `commands_` as of the last `Finalize`.
};

}  // namespace sednn
