#include "dnn/compiler/serialization.h"

#include <map>

#include "dnn/compiler/plan_proto.h"
#include "dnn/compiler/program.h"
#include "dnn/io/graph_proto.h"
#include "proto/executable.pb.h"
#include "support/hash.h"
#include "support/status.h"

namespace sednn {
namespace {

constexpr int kVersion = 1;
constexpr std::string_view kMagic = "SEDNNEXE";

void Store(const BuiltPiece& built, ExecutableProto::Kernel& proto) {
  ToProto(built.piece.graph, *proto.mutable_piece());
  proto.mutable_alignments()->Assign(built.piece.alignments.begin(),
                                     built.piece.alignments.end());
  *proto.mutable_plan() = ToProto(built.plan);
  proto.set_binary(built.step->binary());
  proto.set_workspace_size(built.step->workspace_size());
  if (built.measured) proto.set_microseconds(*built.measured);
  proto.set_checked(built.checked);
}

void Store(const Instruction& instruction, ExecutableProto::Step& proto) {
  proto.set_name(instruction.name);
  proto.set_at_bind(instruction.at_bind);
  for (const Location& location : instruction.operands) {
    ExecutableProto::Location& operand = *proto.add_operands();
    operand.set_space(
        static_cast<ExecutableProto::Location::Space>(location.space));
    operand.set_port(location.port);
    operand.set_offset(location.offset);
  }
  proto.set_workspace_offset(instruction.workspace_offset);
  proto.mutable_reads()->Assign(instruction.reads.begin(),
                                instruction.reads.end());
  for (const Declined& declined : instruction.declined) {
    *proto.add_declined() = ToProto(declined);
  }
}

absl::StatusOr<std::shared_ptr<const BuiltPiece>> Load(
    const Target& target, const ExecutableProto::Kernel& proto) {
  auto built = std::make_shared<BuiltPiece>();
  Piece& piece = built->piece;
  ASSIGN_OR_RETURN(piece.graph, FromProto(proto.piece()));
  piece.alignments.assign(proto.alignments().begin(), proto.alignments().end());
  built->plan = FromProto(proto.plan());
  const Engine* engine = target.FindEngine(built->plan.engine);
  if (engine == nullptr || piece.Work().empty() ||
      piece.alignments.size() != piece.graph.ports().size()) {
    return Invalid("a piece is malformed");
  }
  ASSIGN_OR_RETURN(built->step,
                   engine->Build(piece, built->plan, proto.binary()));
  if (built->step->workspace_size() > proto.workspace_size()) {
    return absl::FailedPreconditionError(
        absl::StrFormat("%s %s now needs more workspace than was planned",
                        built->plan.engine, built->plan.ToString()));
  }
  if (proto.has_microseconds()) built->measured = proto.microseconds();
  built->checked = proto.checked();
  return built;
}

bool Fits(const Program& program, bool at_bind, const Location& location,
          int64_t bytes) {
  if (location.port < 0 || location.port >= std::ssize(program.ports) ||
      location.space > Location::kFolded) {
    return false;
  }
  const int64_t sizes[] = {
      program.ports[location.port].bytes(),
      at_bind ? program.bind_workspace_size : program.workspace_size,
      program.folded_size};
  return location.offset >= 0 && sizes[location.space] >= bytes &&
         location.offset <= sizes[location.space] - bytes;
}

absl::StatusOr<Instruction> Load(const Program& program,
                                 std::shared_ptr<const BuiltPiece> built,
                                 const ExecutableProto::Step& proto) {
  Instruction instruction{std::move(built), proto.name(), proto.at_bind()};
  instruction.workspace_offset = proto.workspace_offset();
  instruction.reads.assign(proto.reads().begin(), proto.reads().end());
  for (const DeclineProto& declined : proto.declined()) {
    instruction.declined.push_back(FromProto(declined));
  }
  const Piece& piece = instruction.built->piece;
  bool valid = proto.operands_size() == piece.port_count() &&
               Fits(program, proto.at_bind(),
                    {Location::kWorkspace, 0, proto.workspace_offset()},
                    instruction.built->step->workspace_size());
  for (int i = 0; valid && i < piece.port_count(); ++i) {
    const ExecutableProto::Location& operand = proto.operands(i);
    instruction.operands.push_back(
        {static_cast<Location::Space>(operand.space()), operand.port(),
         operand.offset()});
    valid = Fits(program, proto.at_bind(), instruction.operands.back(),
                 piece.port(i).bytes());
  }
  if (!valid) return Invalid("a step reaches outside its memory");
  return instruction;
}

}  // namespace

std::string Executable::Serialize() const {
  ExecutableProto proto;
  proto.set_version(kVersion);
  proto.set_target(program_->target_key);
  ToProto(program_->graph, *proto.mutable_graph());
  proto.set_alignment(program_->alignment);
  proto.set_workspace_size(program_->workspace_size);
  proto.set_bind_workspace_size(program_->bind_workspace_size);
  proto.set_folded_size(program_->folded_size);
  proto.mutable_notes()->Assign(program_->notes.begin(), program_->notes.end());
  std::map<const BuiltPiece*, int> kernels;
  for (const Instruction& instruction : program_->instructions) {
    const auto [kernel, fresh] =
        kernels.try_emplace(instruction.built.get(), kernels.size());
    if (fresh) Store(*instruction.built, *proto.add_kernels());
    ExecutableProto::Step& step = *proto.add_steps();
    step.set_kernel(kernel->second);
    Store(instruction, step);
  }
  return Seal(kMagic, proto.SerializeAsString());
}

bool LooksLikeExecutable(std::string_view bytes) {
  return bytes.starts_with(kMagic);
}

absl::StatusOr<Executable> LoadExecutable(const Target& target,
                                          std::string_view bytes) {
  ASSIGN_OR_RETURN(
      const std::string_view payload,
      WithContext("cannot load the executable", Unseal(kMagic, bytes)));
  ExecutableProto proto;
  if (!proto.ParseFromString(payload)) {
    return Invalid("the executable is malformed");
  }
  RETURN_IF_ERROR(CheckFormatVersion("executable", proto.version(), kVersion));
  if (proto.target() != target.key) {
    return absl::FailedPreconditionError(absl::StrFormat(
        "the executable was compiled for \"%s\", not for \"%s\"",
        proto.target(), target.key));
  }
  ASSIGN_OR_RETURN(const Graph graph, FromProto(proto.graph()));
  Program program = StartProgram(target, graph, proto.alignment());
  program.workspace_size = proto.workspace_size();
  program.bind_workspace_size = proto.bind_workspace_size();
  program.folded_size = proto.folded_size();
  program.notes.assign(proto.notes().begin(), proto.notes().end());

  std::vector<absl::StatusOr<std::shared_ptr<const BuiltPiece>>> kernels(
      proto.kernels_size());
  target.pool->ParallelFor(proto.kernels_size(), [&](int64_t i) {
    kernels[i] = Load(target, proto.kernels(static_cast<int>(i)));
  });
  for (const ExecutableProto::Step& step : proto.steps()) {
    if (step.kernel() < 0 || step.kernel() >= proto.kernels_size()) {
      return Invalid("a step names no kernel");
    }
    ASSIGN_OR_RETURN(auto built, kernels[step.kernel()]);
    ASSIGN_OR_RETURN(Instruction instruction,
                     Load(program, std::move(built), step));
    program.instructions.push_back(std::move(instruction));
  }
  return Executable(std::make_shared<Program>(std::move(program)));
}

}  // namespace sednn
