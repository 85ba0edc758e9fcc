// Chooses the kernels of an attention op, and the tiles of each.
#include "cuda/codegen/scheme.h"

#include <algorithm>

#include "cuda/codegen/attention/prologue.h"
#include "cuda/codegen/methods.h"
#include "dnn/graph/strides.h"
#include "support/math.h"
#include "support/status.h"

namespace sednn::gpu {
namespace {

// As in cuda/device/attention/tiles.cuh.
enum Pass : uint8_t { kForward, kDq, kDk, kDv, kDbias };

constexpr int kThreads = AttentionWriter::kThreads;
constexpr int kOwnRows = 64;
constexpr int kChunkBytes = 256;
constexpr int kSharedBytes = 47 << 10;

struct Tiling {
  int64_t chunk;
  bool resident;  // Whether a block stages its own rows only once.
  int own_tiles;
  int others;
  int64_t chunks_per_slice;
  int64_t slices;
};

Tiling TilingOf(const AttentionOp& op, Pass pass) {
  const AttentionSizes& s = op.sizes;
  const int width = ByteWidth(ElementType(op));
  const int64_t widest = std::max(s.head_size, s.value_size);
  Tiling t = {.chunk =
                  std::min<int64_t>(RoundUp(widest, 16), kChunkBytes / width)};
  t.resident = widest <= t.chunk && pass != kDbias;
  t.own_tiles = t.resident && (pass == kDq || pass == kDk) ? 2 : 1;
  const int64_t pitch = t.chunk * width + kFullAlignment;
  t.others = pass != kDbias && width < 8 &&
                     (t.own_tiles * kOwnRows + 64) * pitch <= kSharedBytes
                 ? 64
                 : 32;
  // Two chunks of sums take up to half of a thread's registers.
  const int64_t chunks = CeilDiv(
      pass == kForward || pass == kDv ? s.value_size : s.head_size, t.chunk);
  t.chunks_per_slice = std::min<int64_t>(chunks, 2);
  t.slices = CeilDiv(chunks, t.chunks_per_slice);
  return t;
}

absl::StatusOr<std::unique_ptr<AttentionWriter>> Start(const Piece& piece) {
  ASSIGN_OR_RETURN(auto writer, AttentionWriter::Create(piece));
  writer->DeclareOperands();
  if (AttentionOf(piece).backward) writer->DeclareDelta();
  return writer;
}

absl::StatusOr<KernelSource> EmitTiled(const Piece& piece, Pass pass) {
  const AttentionOp& op = AttentionOf(piece);
  const AttentionSizes& s = op.sizes;
  const Tiling t = TilingOf(op, pass);
  const bool owns_keys = pass == kDk || pass == kDv;
  const int64_t heads = !owns_keys    ? s.heads
                        : pass == kDk ? s.k_heads
                                      : s.v_heads;
  ASSIGN_OR_RETURN(const auto writer, Start(piece));
  writer->DeclareScores();
  Emitter& e = writer->emitter();
  ConstantMember(e, "auto", "kPass",
                 absl::StrCat("attention::Pass(", pass, ")"));
  ConstantMember(e, "int", "kGroup", s.heads / heads);
  ConstantMember(e, "int", "kOthers", t.others);
  ConstantMember(e, "int", "kChunk", t.chunk);
  ConstantMember(e, "int", "kChunksPerSlice", t.chunks_per_slice);
  ConstantMember(e, "int", "kSlices", t.slices);
  ConstantMember(e, "int", "kOwnTiles", t.own_tiles);
  ConstantMember(e, "bool", "kResident", t.resident);
  const int64_t blocks = s.batch * heads *
                         CeilDiv(owns_keys ? s.keys : s.queries, kOwnRows) *
                         t.slices;
  if (pass == kForward)
    return writer->Finish("forward.cuh", "Forward", {blocks, kThreads}, 0);
  const GradientSums sums(piece, DeltaBytes(op));
  if (pass == kDq) {
    writer->DeclarePartials(sums);
  } else {
    ConstantMember(e, "int", "kPartials", 0);
  }
  if (pass != kDbias)
    return writer->Finish("backward.cuh", "Gradient", {blocks, kThreads},
                          sums.end());

  const Dims dims = DimsAtRank(op.operand_types.at("bias").dims, 4);
  writer->DeclareStore("dbias", dims);
  auto size = dims.begin();
  for (const std::string_view name :
       {"kBiasSamples", "kBiasHeads", "kBiasRows", "kBiasColumns"})
    ConstantMember(e, "int", name, *size++);
  return writer->Finish("backward.cuh", "BiasGradient",
                        {dims[0] * dims[1] * CeilDiv(dims[2], kOwnRows) *
                             CeilDiv(dims[3], t.others),
                         kThreads},
                        DeltaBytes(op));
}

absl::StatusOr<KernelSource> EmitDelta(const Piece& piece) {
  const AttentionOp& op = AttentionOf(piece);
  ASSIGN_OR_RETURN(const auto writer, Start(piece));
  return writer->Finish(
      "row_sums.cuh", "Delta",
      {CeilDiv(op.sizes.batch * op.sizes.heads * op.sizes.queries,
               kThreads / 32),
       kThreads},
      DeltaBytes(op));
}

absl::StatusOr<KernelSources> EmitAttention(const Piece& piece) {
  const auto* op = piece.Head().op.As<AttentionOp>();
  if (op == nullptr || piece.Work().size() != 1)
    return Decline("needs attention alone");
  if (!op->WhyNotTiled().empty()) return Decline("%s", op->WhyNotTiled());
  const auto wants = [&](std::initializer_list<std::string_view> results) {
    return std::ranges::any_of(results, [&](std::string_view name) {
      return AttentionPort(piece, name) != kNone;
    });
  };
  std::vector<absl::StatusOr<KernelSource>> kernels;
  const GradientSums sums(piece, DeltaBytes(*op));
  ASSIGN_OR_RETURN(std::optional<KernelSource> prologue,
                   EmitAttentionPrologue(piece, Clearing(sums)));
  if (prologue) kernels.emplace_back(*std::move(prologue));
  kernels.push_back(op->backward ? EmitDelta(piece)
                                 : EmitTiled(piece, kForward));
  if (wants({"dq", "amax_dq", "amax_dp"}) || !sums.all().empty())
    kernels.push_back(EmitTiled(piece, kDq));
  if (wants({"dk", "amax_dk"})) kernels.push_back(EmitTiled(piece, kDk));
  if (wants({"dv", "amax_dv"})) kernels.push_back(EmitTiled(piece, kDv));
  if (wants({"dbias"})) kernels.push_back(EmitTiled(piece, kDbias));
  if (wants({"dsink"})) kernels.push_back(EmitSinkGradient(piece));
  if (!sums.all().empty()) kernels.push_back(sums.EmitStore());
  KernelSources sources;
  for (absl::StatusOr<KernelSource>& kernel : kernels) {
    ASSIGN_OR_RETURN(sources.emplace_back(), std::move(kernel));
  }
  return sources;
}

class PlainAttentionScheme final : public Scheme {
 public:
  PlainAttentionScheme() : Scheme(SchemeId::kAttention, {}) {}

  std::optional<Plan> PlainPlan(const Piece& piece) const override {
    if (!piece.Head().op.As<AttentionOp>()) return std::nullopt;
    Plan plan = PlanWith();
    plan.notes = {"TENSOR_CORE"};
    plan.deterministic = GradientSums(piece, 0).all().empty();
    return plan;
  }

  absl::StatusOr<KernelSources> Emit(const Piece& piece,
                                     const Plan&) const override {
    return EmitAttention(piece);
  }
};

}  // namespace

std::unique_ptr<Scheme> MakePlainAttentionScheme() {
  return std::make_unique<PlainAttentionScheme>();
}

}  // namespace sednn::gpu
