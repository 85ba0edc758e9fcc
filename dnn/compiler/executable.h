#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "dnn/compiler/options.h"
#include "dnn/compiler/program/report.h"
#include "dnn/graph/graph.h"
#include "dnn/graph/tensor.h"
#include "stream_executor/stream_executor.h"

namespace sednn {

class Specializer;
struct Addresses;
struct Program;
struct Target;

// A compiled graph. Immutable, cheap to copy, and safe to run from many threads
// and streams at once, each with its own workspace. It may be dropped at any
// time: queued work, command buffers and CUDA graphs keep what they need of it.
//
// `operands` are the graph's inputs in order, without the weights, and then its
// outputs. A scalar is given by its address in host memory, and read during the
// call. An aliased output is given by its input's address; no other output may
// overlap anything, and until the run ends it may hold other values. The
// workspace is aligned to 256 bytes.
class Executable {
 public:
  using Operands = absl::Span<const DeviceAddressBase>;

  explicit Executable(std::shared_ptr<const Program> program);

  const Graph& graph() const;
  int64_t workspace_size() const;

  // If the graph has named sizes, this executable runs their examples, and `At`
  // gives one for other values, with the same weights if they were bound. It
  // times nothing, and keeps the results that were used last. The plugin that
  // made this executable must still exist.
  absl::StatusOr<Executable> At(const SizeValues& sizes,
                                const SpecializeOptions& options = {}) const;

  // Runs the steps that need nothing but `weights`, which are in the graph's
  // order, and waits. The result owns what those steps made and borrows the
  // weights, which must not change. It keeps `weights_owner` for as long as
  // anything can read them. A graph without weights needs no `Bind`.
  absl::StatusOr<Executable> Bind(
      Stream& stream, Operands weights, const Allocator& allocator = nullptr,
      std::shared_ptr<const void> weights_owner = nullptr) const;

  // Queues the steps. It never allocates device memory, waits or compiles, so
  // it may be called while the stream is being captured.
  absl::Status Run(Stream& stream, Operands operands,
                   DeviceAddressBase workspace) const;

  // Loads the kernels, which the first run would do, by a recording that it
  // discards. Nothing runs. During a capture it only checks the operands.
  absl::Status WarmUp(Stream& stream, Operands operands,
                      DeviceAddressBase workspace) const;

  // Adds the steps as one command. Scalars keep the values they have now.
  absl::StatusOr<const CommandBuffer::Command*> Record(
      CommandBuffer& commands, Operands operands, DeviceAddressBase workspace,
      CommandBuffer::Dependencies dependencies = {}) const;

  // A command buffer of these steps alone, ready to submit.
  absl::StatusOr<std::unique_ptr<CommandBuffer>> Record(
      StreamExecutor& executor, Operands operands,
      DeviceAddressBase workspace) const;

  // Gives a recorded command new operands, in a buffer that is being updated.
  absl::Status UpdateRecord(CommandBuffer& commands,
                            const CommandBuffer::Command* command,
                            Operands operands,
                            DeviceAddressBase workspace) const;

  // Checks the operands, and returns what `Record` would record.
  absl::StatusOr<StreamWork> WorkFor(const StreamExecutor* executor,
                                     Operands operands,
                                     DeviceAddressBase workspace) const;

  // Runs a few times with a timer around each step, and returns `pieces()` with
  // those times. On a GPU the timer adds a few microseconds to each.
  absl::StatusOr<std::vector<PieceReport>> Profile(
      Stream& stream, Operands operands, DeviceAddressBase workspace) const;

  struct StepTensors {
    int piece;  // Its position in `pieces()`.
    std::vector<Tensor> inputs;
    std::vector<Tensor> outputs;
  };
  using StepVisitor = absl::FunctionRef<absl::Status(const StepTensors&)>;
  // Runs a step at a time, and shows copies of what each read and wrote.
  absl::Status Inspect(Stream& stream, Operands operands,
                       DeviceAddressBase workspace, StepVisitor visit) const;

  std::vector<PieceReport> pieces() const;
  // The ops that no engine takes whole, with the reasons.
  const std::vector<std::string>& notes() const;
  // Empty unless loading had to compile the graph again.
  const std::string& why_recompiled() const;
  // Who runs each piece; who declined, and why.
  std::string Explain() const;
  bool uses_tf32() const;
  // Of the compilation that made this; 0 after loading.
  int candidates_timed() const;
  int cache_hits() const;
  // Those of its generated kernels that no cache had.
  int kernels_compiled() const;

  // The graph, its plans and their kernels, but no weights.
  std::string Serialize() const;

 private:
  friend absl::StatusOr<Executable> LoadExecutable(const Target&,
                                                   std::string_view,
                                                   const LoadOptions&);

  friend class Replayer;
  friend class Specializer;

  struct Bound;

  // Runs the steps of `Bind`, and gives this executable with their results.
  absl::StatusOr<Executable> Fold(Stream& stream, Bound bound,
                                  const Allocator& allocator) const;
  // With the weights of `other`, whose graph is this one at other sizes.
  absl::StatusOr<Executable> BoundAs(const Executable& other,
                                     bool shares_folded,
                                     const Allocator& allocator) const;
  Executable With(Bound bound) const;

  absl::StatusOr<Addresses> Resolve(const StreamExecutor* executor,
                                    Operands operands,
                                    DeviceAddressBase workspace) const;

  std::shared_ptr<const Program> program_;
  std::shared_ptr<const Bound> bound_;  // Null until the weights are bound.
  std::shared_ptr<Specializer> specializer_;  // Null without named sizes.
};

}  // namespace sednn
