#include "dnn/compiler/executable.h"

#include <algorithm>
#include <set>

#include "dnn/compiler/program/addresses.h"
#include "dnn/compiler/program/operand_checks.h"
#include "dnn/compiler/program/program.h"
#include "dnn/compiler/program/timing.h"
#include "dnn/compiler/specializer.h"
#include "dnn/compiler/tuning/operand_buffers.h"
#include "dnn/graph/builder.h"
#include "support/status.h"

namespace sednn {

// All that a run needs.
struct Executable::Bound {
  std::shared_ptr<const Program> program;
  Pointers ports;  // Set for the weights.
  std::shared_ptr<const DeviceBuffer> folded = std::make_shared<DeviceBuffer>();
  std::shared_ptr<const void> weights_owner;
};

namespace {

int64_t CountWeights(const Program& program) {
  return std::ranges::count(program.ports, Role::kWeight, &Port::role);
}

// `owned`, whose last reference may go while the device still uses it.
template <typename T>
std::shared_ptr<const T> ReleasedBy(StreamExecutor* executor,
                                    std::shared_ptr<const T> owned) {
  if (executor == nullptr) return owned;
  const T* const raw = owned.get();
  return {raw, [executor, owned = std::move(owned)](const T*) mutable {
            executor->Release([&] { owned.reset(); });
          }};
}

// Checks `given` and puts each in its place, for the weights or for the rest.
absl::Status Assign(const Program& program, bool weights,
                    Executable::Operands given, Pointers& ports) {
  const int64_t count = weights
                            ? CountWeights(program)
                            : std::ssize(program.ports) - CountWeights(program);
  if (std::ssize(given) != count) {
    return Invalid("the graph takes %d %s, got %d", count,
                   weights ? "weights" : "operands (inputs, then outputs)",
                   given.size());
  }
  for (size_t i = 0; i < program.ports.size(); ++i) {
    const Port& port = program.ports[i];
    if ((port.role == Role::kWeight) != weights) continue;
    RETURN_IF_ERROR(CheckOperand(program, port, given.front()));
    ports[i] = given.front().opaque();
    given.remove_prefix(1);
  }
  return absl::OkStatus();
}

}  // namespace

Executable::Executable(std::shared_ptr<const Program> program)
    : program_(std::move(program)) {
  program_ = ReleasedBy(program_->executor, program_);
  if (CountWeights(*program_) == 0) {
    bound_ = std::make_shared<Bound>(
        Bound{program_, Pointers(program_->ports.size())});
  }
}

const Graph& Executable::graph() const { return program_->graph; }
int64_t Executable::workspace_size() const { return program_->workspace_size; }
int Executable::candidates_timed() const { return program_->candidates_timed; }
int Executable::cache_hits() const { return program_->cache_hits; }

int Executable::kernels_compiled() const {
  std::set<const Step*> steps;
  int count = 0;
  for (const Instruction& instruction : program_->instructions) {
    const Step* const step = instruction.built->step.get();
    if (steps.insert(step).second) count += step->kernels_compiled();
  }
  return count;
}

absl::StatusOr<Executable> Executable::At(
    const SizeValues& sizes, const SpecializeOptions& options) const {
  if (specializer_ != nullptr) return specializer_->At(sizes, options);
  if (sizes.empty()) return *this;
  return Invalid("the executable has no named size \"%s\"",
                 sizes.begin()->first);
}

const std::vector<std::string>& Executable::notes() const {
  return program_->notes;
}

const std::string& Executable::why_recompiled() const {
  return program_->why_recompiled;
}

std::string Executable::Explain() const {
  std::string text = FormatPieces(pieces(), /*reasons=*/true);
  for (const std::string& note : notes()) absl::StrAppend(&text, note, "\n");
  return text;
}

bool Executable::uses_tf32() const {
  return std::ranges::any_of(program_->instructions, [](const Instruction& i) {
    return i.built->plan.tf32;
  });
}

absl::StatusOr<Executable> Executable::Bind(
    Stream& stream, Operands weights, const Allocator& allocator,
    std::shared_ptr<const void> weights_owner) const {
  RETURN_IF_ERROR(CheckExecutor(*program_, stream.parent()));
  Bound bound = {.program = program_,
                 .ports = Pointers(program_->ports.size()),
                 .weights_owner = std::move(weights_owner)};
  RETURN_IF_ERROR(Assign(*program_, /*weights=*/true, weights, bound.ports));
  ASSIGN_OR_RETURN(const Executable result,
                   Fold(stream, std::move(bound), allocator));
  return specializer_ == nullptr ? result : specializer_->AttachToBound(result);
}

absl::StatusOr<Executable> Executable::BoundAs(
    const Executable& other, bool shares_folded,
    const Allocator& allocator) const {
  Bound bound = *other.bound_;
  bound.program = program_;
  if (shares_folded) return With(std::move(bound));
  ASSIGN_OR_RETURN(const auto stream, program_->executor->CreateStream());
  return Fold(*stream, std::move(bound), allocator);
}

absl::StatusOr<Executable> Executable::Fold(Stream& stream, Bound bound,
                                            const Allocator& allocator) const {
  const Allocator allocate =
      allocator ? allocator : ExecutorAllocator(*program_->executor);
  ASSIGN_OR_RETURN(DeviceBuffer folded, allocate(program_->folded_size));
  bound.folded = std::make_shared<DeviceBuffer>(std::move(folded));
  ASSIGN_OR_RETURN(const DeviceBuffer workspace,
                   allocate(program_->bind_workspace_size));

  const Addresses addresses = {bound.ports, workspace.address().opaque(),
                               bound.folded->address().opaque()};
  absl::Status status;
  for (const Instruction& instruction : program_->instructions) {
    if (instruction.at_bind && status.ok())
      status = addresses.Enqueue(instruction, stream);
  }
  status.Update(stream.BlockHostUntilDone());  // Before the buffers are freed.
  RETURN_IF_ERROR(program_->executor->BlameMemory(status));
  return With(std::move(bound));
}

Executable Executable::With(Bound bound) const {
  Executable result = *this;
  result.bound_ = ReleasedBy(program_->executor,
                             std::make_shared<const Bound>(std::move(bound)));
  return result;
}

absl::StatusOr<Addresses> Executable::Resolve(
    const StreamExecutor* executor, Operands operands,
    DeviceAddressBase workspace) const {
  RETURN_IF_ERROR(CheckExecutor(*program_, executor));
  if (bound_ == nullptr) {
    return absl::FailedPreconditionError(
        "the graph has weights: run the executable that Bind returns");
  }
  Addresses addresses = {bound_->ports, workspace.opaque(),
                         bound_->folded->address().opaque()};
  RETURN_IF_ERROR(
      Assign(*program_, /*weights=*/false, operands, addresses.ports));
  RETURN_IF_ERROR(CheckWorkspace(*program_, workspace));
  RETURN_IF_ERROR(
      CheckOverlaps(*program_, addresses.ports, workspace.opaque()));
  return addresses;
}

absl::Status Executable::Run(Stream& stream, Operands operands,
                             DeviceAddressBase workspace) const {
  ASSIGN_OR_RETURN(const Addresses addresses,
                   Resolve(stream.parent(), operands, workspace));
  absl::Status status = addresses.EnqueueRun(*program_, stream);
  status.Update(stream.KeepAlive(bound_));
  return status.ok() ? status : program_->executor->BlameMemory(status);
}

absl::StatusOr<StreamWork> Executable::WorkFor(
    const StreamExecutor* executor, Operands operands,
    DeviceAddressBase workspace) const {
  ASSIGN_OR_RETURN(Addresses addresses, Resolve(executor, operands, workspace));
  const auto scalars = addresses.CopyScalars(*program_);
  return [self = *this, scalars,
          addresses = std::move(addresses)](Stream& stream) {
    return addresses.EnqueueRun(*self.program_, stream);
  };
}

absl::StatusOr<const CommandBuffer::Command*> Executable::Record(
    CommandBuffer& commands, Operands operands, DeviceAddressBase workspace,
    CommandBuffer::Dependencies dependencies) const {
  ASSIGN_OR_RETURN(StreamWork work,
                   WorkFor(commands.parent(), operands, workspace));
  return commands.CreateTracedCommand(std::move(work), dependencies);
}

absl::Status Executable::WarmUp(Stream& stream, Operands operands,
                                DeviceAddressBase workspace) const {
  if (stream.IsCapturing())
    return Resolve(stream.parent(), operands, workspace).status();
  return Record(*stream.parent(), operands, workspace).status();
}

absl::StatusOr<std::unique_ptr<CommandBuffer>> Executable::Record(
    StreamExecutor& executor, Operands operands,
    DeviceAddressBase workspace) const {
  ASSIGN_OR_RETURN(StreamWork work, WorkFor(&executor, operands, workspace));
  return RecordAlone(executor, std::move(work));
}

absl::Status Executable::UpdateRecord(CommandBuffer& commands,
                                      const CommandBuffer::Command* command,
                                      Operands operands,
                                      DeviceAddressBase workspace) const {
  ASSIGN_OR_RETURN(StreamWork work,
                   WorkFor(commands.parent(), operands, workspace));
  return commands.UpdateTracedCommand(command, std::move(work));
}

absl::StatusOr<std::vector<PieceReport>> Executable::Profile(
    Stream& stream, Operands operands, DeviceAddressBase workspace) const {
  constexpr int kRuns = 3;
  constexpr double kEnoughMicroseconds = 1e6;
  ASSIGN_OR_RETURN(const Addresses addresses,
                   Resolve(stream.parent(), operands, workspace));
  RETURN_IF_ERROR(Run(stream, operands, workspace));  // Loads the kernels.
  std::vector<PieceReport> reports = pieces();
  std::vector<std::vector<double>> samples(reports.size());
  double total = 0;
  for (int run = 0; run < kRuns && total < kEnoughMicroseconds; ++run) {
    for (size_t i = 0; i < reports.size(); ++i) {
      if (reports[i].at_bind) continue;
      ASSIGN_OR_RETURN(samples[i].emplace_back(),
                       TimeMicroseconds(stream, [&](Stream& timed) {
                         return addresses.Enqueue(program_->instructions[i],
                                                  timed);
                       }));
      reports[i].microseconds = Median(samples[i]);
      total += samples[i].back();
    }
  }
  return reports;
}

absl::Status Executable::Inspect(Stream& stream, Operands operands,
                                 DeviceAddressBase workspace,
                                 StepVisitor visit) const {
  ASSIGN_OR_RETURN(const Addresses addresses,
                   Resolve(stream.parent(), operands, workspace));
  for (size_t i = 0; i < program_->instructions.size(); ++i) {
    const Instruction& instruction = program_->instructions[i];
    if (instruction.at_bind) continue;
    const Piece& piece = instruction.built->piece;
    StepTensors step = {static_cast<int>(i)};
    for (int port = 0; port < piece.port_count(); ++port) {
      // The inputs come first, since a step may overwrite one.
      if (port == piece.graph.inputs().size())
        RETURN_IF_ERROR(addresses.Enqueue(instruction, stream));
      ASSIGN_OR_RETURN(
          (piece.port(port).role == Role::kOutput ? step.outputs : step.inputs)
              .emplace_back(),
          ReadPort(stream, piece.port(port),
                   addresses.Locate(instruction.operands[port])));
    }
    RETURN_IF_ERROR(visit(step));
  }
  return absl::OkStatus();
}

std::vector<PieceReport> Executable::pieces() const {
  std::vector<PieceReport> reports;
  for (const Instruction& instruction : program_->instructions) {
    const BuiltPiece& built = *instruction.built;
    reports.push_back(
        {instruction.name, built.piece.OpNames(), built.plan,
         instruction.at_bind, built.checked, built.measured,
         built.piece.RooflineMicroseconds(program_->device, built.plan.tf32),
         built.step->workspace_size(), instruction.reads, instruction.declined,
         built.step->shared_memory_size()});
  }
  for (const auto& [first, count] : program_->run)
    reports[first].followers = count - 1;
  return reports;
}

}  // namespace sednn
