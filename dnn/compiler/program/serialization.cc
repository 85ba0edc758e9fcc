#include "dnn/compiler/program/serialization.h"

#include <algorithm>
#include <map>

#include "absl/log/log.h"
#include "dnn/compiler/compiler.h"
#include "dnn/compiler/piece/plan_proto.h"
#include "dnn/compiler/program/branches.h"
#include "dnn/compiler/program/program.h"
#include "dnn/compiler/specializer.h"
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
  proto.set_batched(built.piece.batched);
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
    const Target& target, const CompileOptions& options,
    const ExecutableProto::Kernel& proto) {
  auto built = std::make_shared<BuiltPiece>();
  Piece& piece = built->piece;
  ASSIGN_OR_RETURN(piece.graph, FromProto(proto.piece()));
  piece.alignments.assign(proto.alignments().begin(), proto.alignments().end());
  piece.sm_count = options.sm_count;
  piece.dynamic_shapes = options.dynamic_shapes;
  piece.strict_numerics = options.strict_numerics;
  piece.batched = proto.batched();
  built->plan = FromProto(proto.plan());
  const Engine* engine = target.FindEngine(built->plan.engine);
  if (engine == nullptr || piece.Work().empty() ||
      piece.alignments.size() != piece.graph.ports().size()) {
    return Invalid("a piece is malformed");
  }
  const auto active = target.Activate();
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
  const auto is_earlier = [&](int step) {
    return step >= 0 && step < std::ssize(program.instructions);
  };
  bool valid = proto.operands_size() == piece.port_count() &&
               std::ranges::all_of(instruction.reads, is_earlier) &&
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

void Store(const CompileOptions& options, ExecutableProto::Options& proto) {
  proto.set_tuning(static_cast<int>(options.tuning));
  proto.set_deterministic(options.deterministic);
  proto.set_allow_tf32(options.allow_tf32);
  proto.set_strict(options.strict);
  proto.set_strict_numerics(options.strict_numerics);
  proto.set_workspace_limit(options.workspace_limit);
  proto.set_sm_count(options.sm_count);
  proto.set_dynamic_shapes(options.dynamic_shapes);
  proto.set_avoid_recompiling(options.avoid_recompiling);
  proto.mutable_engines()->Assign(options.engines.begin(),
                                  options.engines.end());
  for (const Heuristic list : options.heuristics)
    proto.add_heuristics(static_cast<int>(list));
}

absl::StatusOr<CompileOptions> OptionsOf(const ExecutableProto& executable) {
  const ExecutableProto::Options& proto = executable.options();
  const auto past = [](int value, auto last) {
    return value < 0 || value > static_cast<int>(last);
  };
  CompileOptions options = {
      .tuning = static_cast<Tuning>(proto.tuning()),
      .deterministic = proto.deterministic(),
      .allow_tf32 = proto.allow_tf32(),
      .strict = proto.strict(),
      .strict_numerics = proto.strict_numerics(),
      .workspace_limit = proto.workspace_limit(),
      .alignment = executable.alignment(),
      .heuristics = {},
      .sm_count = proto.sm_count(),
      .dynamic_shapes = proto.dynamic_shapes(),
      .avoid_recompiling = proto.avoid_recompiling(),
      .engines = {proto.engines().begin(), proto.engines().end()}};
  bool valid =
      !past(proto.tuning(), Tuning::kFull) && options.alignment > 0 &&
      std::min({executable.workspace_size(), executable.bind_workspace_size(),
                executable.folded_size()}) >= 0;
  for (const int list : proto.heuristics()) {
    valid &= !past(list, Heuristic::kFallback);
    options.heuristics.push_back(static_cast<Heuristic>(list));
  }
  if (!valid) return Invalid("the executable is malformed");
  return options;
}

void Store(const Outline& outline, ExecutableProto::Outline& proto) {
  for (const auto& [structure, decomposed] : outline.rounds) {
    ExecutableProto::Outline::Round& round = *proto.add_rounds();
    round.set_structure(structure);
    round.mutable_decomposed()->Assign(decomposed.begin(), decomposed.end());
  }
  for (const Region& region : outline.regions)
    proto.add_regions()->mutable_nodes()->Assign(region.begin(), region.end());
}

Outline Load(const ExecutableProto::Outline& proto) {
  Outline outline;
  for (const ExecutableProto::Outline::Round& round : proto.rounds()) {
    outline.rounds.push_back(
        {round.structure(),
         {round.decomposed().begin(), round.decomposed().end()}});
  }
  for (const ExecutableProto::Outline::Region& region : proto.regions())
    outline.regions.emplace_back(region.nodes().begin(), region.nodes().end());
  return outline;
}

absl::Status LoadSteps(const Target& target, const ExecutableProto& proto,
                       Program& program) {
  if (proto.target() != target.key) {
    return absl::FailedPreconditionError(absl::StrFormat(
        "the executable was compiled for \"%s\", not for \"%s\"",
        proto.target(), target.key));
  }
  program.workspace_size = proto.workspace_size();
  program.bind_workspace_size = proto.bind_workspace_size();
  program.folded_size = proto.folded_size();
  program.notes.assign(proto.notes().begin(), proto.notes().end());

  std::vector<absl::StatusOr<std::shared_ptr<const BuiltPiece>>> kernels(
      proto.kernels_size());
  target.pool->ParallelFor(proto.kernels_size(), [&](int64_t i) {
    kernels[i] =
        Load(target, program.options, proto.kernels(static_cast<int>(i)));
  });
  for (const ExecutableProto::Step& step : proto.steps()) {
    if (step.kernel() < 0 || step.kernel() >= proto.kernels_size())
      return Invalid("a step names no kernel");
    ASSIGN_OR_RETURN(auto built, kernels[step.kernel()]);
    ASSIGN_OR_RETURN(Instruction instruction,
                     Load(program, std::move(built), step));
    program.instructions.push_back(std::move(instruction));
  }
  if (proto.outline().regions_size() == proto.steps_size())
    program.outline = Load(proto.outline());
  FindBranches(program);
  return absl::OkStatus();
}

// The caller may hold a workspace of the saved size, so each attempt that is
// above it lowers the limit for the steps by the excess.
absl::StatusOr<Executable> CompileWithin(int64_t size, const Target& target,
                                         const Graph& graph,
                                         CompileOptions options) {
  if (options.workspace_limit < 0 || options.workspace_limit > size)
    options.workspace_limit = size;
  while (true) {
    ASSIGN_OR_RETURN(Executable executable, Compile(target, graph, options));
    const int64_t excess = executable.workspace_size() - size;
    if (excess <= 0) return executable;
    int64_t largest = 0;
    for (const PieceReport& piece : executable.pieces())
      largest = std::max(largest, piece.workspace_size);
    if (largest == 0)
      return Decline("it needs %d bytes of workspace there, above the saved %d",
                     executable.workspace_size(), size);
    options.workspace_limit =
        std::clamp<int64_t>(largest - excess, 0, largest / 2);
  }
}

}  // namespace

std::string Executable::Serialize() const {
  const auto active = Activate(program_->executor);
  ExecutableProto proto;
  proto.set_version(kVersion);
  proto.set_target(program_->target_key);
  ToProto(program_->graph, *proto.mutable_graph());
  proto.set_alignment(program_->options.alignment);
  Store(program_->options, *proto.mutable_options());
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
  if (!program_->outline.rounds.empty())
    Store(program_->outline, *proto.mutable_outline());
  return Seal(kMagic, proto.SerializeAsString());
}

bool LooksLikeExecutable(std::string_view bytes) {
  return bytes.starts_with(kMagic);
}

absl::StatusOr<Executable> LoadExecutable(const Target& target,
                                          std::string_view bytes,
                                          const LoadOptions& options) {
  ASSIGN_OR_RETURN(
      const std::string_view payload,
      WithContext("cannot load the executable", Unseal(kMagic, bytes)));
  ExecutableProto proto;
  if (!proto.ParseFromString(payload)) {
    return Invalid("the executable is malformed");
  }
  RETURN_IF_ERROR(CheckFormatVersion("executable", proto.version(), kVersion));
  ASSIGN_OR_RETURN(const Graph graph, FromProto(proto.graph()));
  ASSIGN_OR_RETURN(CompileOptions saved, OptionsOf(proto));
  const auto active = target.Activate();
  Program program = StartProgram(target, graph, saved);
  absl::Status loaded = LoadSteps(target, proto, program);
  saved.cache_directory = options.cache_directory;
  const auto finish = [&] {
    return Specializer::Attach(
        target, Executable(std::make_shared<Program>(std::move(program))),
        saved);
  };
  if (loaded.ok()) return finish();
  if (target.executor != nullptr) loaded = target.executor->BlameMemory(loaded);
  if (!absl::IsFailedPrecondition(loaded) && !IsDecline(loaded)) return loaded;
  if (options.strict) return absl::FailedPreconditionError(loaded.message());

  saved.cancelled = options.cancelled;
  absl::StatusOr<Executable> again =
      CompileWithin(proto.workspace_size(), target, graph, saved);
  if (IsDecline(again.status()) && options.may_grow_workspace)
    again = Compile(target, graph, saved);
  if (IsDecline(again.status()) || absl::IsInvalidArgument(again.status())) {
    return absl::FailedPreconditionError(
        absl::StrCat(loaded.message(), ", and ", again.status().message()));
  }
  RETURN_IF_ERROR(again.status());
  program = *again->program_;
  program.why_recompiled = loaded.message();
  if (program.workspace_size > proto.workspace_size())
    absl::StrAppend(&program.why_recompiled, "; its workspace grew from ",
                    proto.workspace_size(), " bytes");
  // If it is saved again, it keeps the caller's limit and not the lowered one.
  program.options.workspace_limit = saved.workspace_limit;
  LOG(WARNING) << "Compiled again: " << program.why_recompiled;
  return finish();
}

}  // namespace sednn
