#include "cuda/codegen/attention/hopper/kernels.h"

#include <algorithm>
#include <numeric>

#include "cuda/codegen/attention/hopper/operands.h"
#include "cuda/codegen/attention/prologue.h"
#include "cuda/codegen/methods.h"
#include "dnn/graph/strides.h"
#include "support/math.h"
#include "support/status.h"

namespace sednn::gpu::hopper {
namespace {

// Offsets in the workspace count this many bytes, so that they fit in an `Int`.
constexpr int64_t kOffsetBytes = 128;
constexpr int kSquare = 64;
constexpr int kRowThreads = 256;
constexpr int64_t kMostClassifiers = 8192;

template <typename Value>
void Constants(Emitter& e, std::string_view type,
               std::initializer_list<std::pair<std::string_view, Value>> all) {
  for (const auto& [name, value] : all) ConstantMember(e, type, name, value);
}

class KernelWriter {
 public:
  KernelWriter(const Piece& piece, const std::vector<Pass>& passes)
      : piece_(piece),
        op_(AttentionOf(piece)),
        s_(op_.sizes),
        passes_(passes),
        stages_bias_(StagesBias(piece)),
        sums_(piece, Wants("dsink") ? DeltaBytes(op_) : 0) {}

  absl::StatusOr<KernelSources> Emit() && {
    ASSIGN_OR_RETURN(const auto writer, Start());
    mask_dims_ = writer->MaskDims();
    has_slope_ = writer->HasSlope();
    LayOutWorkspace();

    ASSIGN_OR_RETURN(const auto prologue,
                     EmitAttentionPrologue(piece_, Clearing(sums_)));
    if (prologue) kernels_.push_back(*prologue);
    // It gives dsink's terms even if no pass is needed.
    const Pass first =
        passes_.empty() ? Pass{.groups = 1, .columns = 64} : passes_[0];
    const LaunchDimensions by_rows = {term_slots_ * term_rows_ / 64 * s_.heads,
                                      kRowThreads};
    if (op_.backward)
      RETURN_IF_ERROR(Add(first, "row_terms", "StartRows", by_rows));
    if (ListsBlocks()) {
      RETURN_IF_ERROR(
          Add(first, "masks", "ClassifySquares",
              {std::min(CeilDiv(Squares(), 4), kMostClassifiers), 128},
              /*resident_blocks=*/6));
    }
    for (const Pass& pass : passes_) RETURN_IF_ERROR(AddPass(pass));
    if (first.dq_columns > 0)
      RETURN_IF_ERROR(Add(first, "row_terms", "FinishDq", by_rows));
    if (!sums_.all().empty()) {
      ASSIGN_OR_RETURN(kernels_.emplace_back(),
                       sums_.EmitStore(DropoutFactor()));
    }
    if (Wants("dsink")) {
      ASSIGN_OR_RETURN(kernels_.emplace_back(), EmitSinkGradient(piece_));
    }
    return std::move(kernels_);
  }

 private:
  bool Wants(std::string_view name) const {
    return AttentionPort(piece_, name) != kNone;
  }
  bool ListsBlocks() const {
    return !passes_.empty() && passes_[0].lists_blocks;
  }
  bool Draws() const { return op_.has("keep") || op_.dropout > 0; }
  double DropoutFactor() const { return 1 / (1 - op_.dropout); }

  Dims BiasDims() const {
    return DimsAtRank(stages_bias_ ? op_.operand_types.at("bias").dims : Dims(),
                      4);
  }

  int64_t Squares() const {
    return mask_dims_[0] * mask_dims_[1] * CeilDiv(mask_dims_[2], kSquare) *
           CeilDiv(s_.keys, kSquare);
  }

  int64_t ListHeads(const Pass& pass) const {
    return mask_dims_[1] == 1 ? 1 : pass.owns_keys ? s_.k_heads : s_.heads;
  }

  void Reserve(std::string_view name, int64_t bytes) {
    offsets_[name] = CeilDiv(workspace_size_, kOffsetBytes);
    if (bytes > 0) workspace_size_ = offsets_[name] * kOffsetBytes + bytes;
  }

  // Passes run one after the other, so they share the room for their plans.
  void LayOutWorkspace() {
    int64_t order = 0;
    int64_t lists = 0;
    int dq_columns = 0;
    for (const Pass& pass : passes_) {
      const int64_t units = pass.ordered ? ListHeads(pass) * pass.units : 0;
      order = std::max(order, units);
      lists = std::max(
          lists,
          units * CeilDiv(pass.owns_keys ? s_.queries : s_.keys, pass.columns));
      dq_columns = std::max(dq_columns, pass.dq_columns);
      if (pass.owns_keys) term_rows_ = pass.columns;
      if (pass.gives_sums && stages_bias_) {
        bias_strips_ = {BiasDims()[0] * BiasDims()[1],
                        RoundUp(s_.keys, pass.rows()),
                        RoundUp(s_.queries, pass.columns)};
      }
    }
    sums_.Add("bias", stages_bias_ ? bias_strips_ : Dims());
    workspace_size_ = sums_.end();
    offsets_["bias_sums_at"] =
        sums_.all().empty() ? 0 : sums_.all().back().offset / kOffsetBytes;
    term_slots_ = SlotsOf(piece_, /*per_key=*/false, term_rows_);
    const int64_t rows = op_.backward ? s_.heads * term_slots_ * term_rows_ : 0;
    Reserve("terms_at", rows * 8);
    Reserve("dq_sums_at", rows * dq_columns * 4);
    Reserve("counter_at", order > 0 ? 4 : 0);
    Reserve("order_at", order * 16);
    // Bits are kept where they take no more memory than the operands.
    const int64_t bits =
        Product(mask_dims_) / mask_dims_[3] * CeilDiv(s_.keys, kSquare) * 8;
    int64_t operands = 0;
    for (const Port& input : piece_.graph.inputs()) operands += input.bytes();
    stores_bits_ = ListsBlocks() && bits <= operands;
    Reserve("lists_at", ListsBlocks() ? lists * 4 : 0);
    Reserve("kinds_at", ListsBlocks() ? Squares() : 0);
    Reserve("bits_at", stores_bits_ ? bits : 0);
  }

  absl::StatusOr<std::unique_ptr<AttentionWriter>> Start() const {
    return AttentionWriter::Create(
        piece_, {}, {.bias = stages_bias_, .masks = true, .philox16 = true});
  }

  // Whether a score needs more than a positive factor.
  bool ModifiesScores() const {
    const auto scale =
        ConstantValue(piece_.graph, piece_.Head().operand("scale"));
    return op_.score_mod || op_.alibi || op_.has("bias") ||
           !(scale.value_or(0) > 1e-20 && scale.value_or(0) < 1e20);
  }

  bool ReadsByPlace() const {
    return (op_.has("bias") && !stages_bias_) ||
           std::ranges::any_of(kAuxOperands, [&](std::string_view aux) {
             return IndexCounts(op_.score_mod, aux).contains(0) ||
                    IndexCounts(op_.score_slope, aux).contains(0);
           });
  }

  void DeclareOp(Emitter& e) const {
    const bool philox16 = op_.has("state") && op_.generator == "philox16";
    Constants<int64_t>(e, "int",
                       {{"kHeadSize", PaddedSize(s_.head_size)},
                        {"kValueSize", PaddedSize(s_.value_size)},
                        {"kKeyGroup", s_.heads / s_.k_heads},
                        {"kValueGroup", s_.heads / s_.v_heads},
                        {"kPageRows", PageRows()},
                        {"kTermRows", term_rows_},
                        {"kKeepThreshold",
                         philox16 ? Philox16Threshold(1 - op_.dropout) : -1}});
    Constants<bool>(e, "bool",
                    {{"kBackward", op_.backward},
                     {"kHasLengths", op_.has_lengths()},
                     {"kHasSink", op_.has("sink")},
                     {"kStoresLse", Wants("lse")},
                     {"kStoresSum", Wants("sum")},
                     {"kKeepsDelta", Wants("dsink")},
                     {"kModifiesScores", ModifiesScores()},
                     {"kReadsByPlace", ReadsByPlace()},
                     {"kDraws", Draws()},
                     {"kMasked", op_.has_masks()},
                     {"kListsBlocks", ListsBlocks()},
                     {"kMaskSamples", mask_dims_[0] > 1},
                     {"kMaskHeads", mask_dims_[1] > 1},
                     {"kMaskQueries", mask_dims_[2] > 1},
                     {"kStoresBits", stores_bits_},
                     {"kBiasSamples", BiasDims()[0] > 1},
                     {"kBiasHeads", BiasDims()[1] > 1}});
    ConstantMember(e, "f32", "kDropoutFactor", Literal(DropoutFactor(), kF32));
  }

  int64_t PageRows() const {
    return op_.is_paged() ? op_.operand_types.at("k").dims[2] : 0;
  }
  int BoxRows(const Pass& pass) const {
    return static_cast<int>(std::gcd<int64_t>(PageRows(), pass.columns));
  }

  void DeclarePass(Emitter& e, const Pass& p) const {
    // A block starts with its share of 512 registers for each 128 threads.
    const int pool = 512 / p.resident / (p.groups + 1) / 8 * 8 * (p.groups + 1);
    const int of_producer = op_.is_paged() ? 40 : 24;
    const int of_consumer = (pool - of_producer) / p.groups / 8 * 8;
    Constants<int64_t>(e, "int",
                       {{"kGroups", p.groups},
                        {"kColumns", p.columns},
                        {"kBoxRows", BoxRows(p)},
                        {"kDqWidth", p.dq_width},
                        {"kDqColumns", p.dq_columns},
                        {"kListHeads", ListHeads(p)},
                        {"kSharedBytes", p.shared_bytes},
                        {"kConsumerRegisters", of_consumer},
                        {"kProducerRegisters", pool - of_consumer * p.groups},
                        {"kOwnFirstSlots", p.own_first_slots},
                        {"kOwnSecondSlots", p.own_second_slots},
                        {"kFirstSlots", p.first_slots},
                        {"kSecondSlots", p.second_slots},
                        {"kBiasSlots", p.bias_slots},
                        {"kGradientSlots", p.gradient_slots},
                        {"kStagingPanels", p.staging_panels}});
    const bool has_partials =
        p.gives_sums &&
        sums_.all().size() > (Wants("dbias") && stages_bias_ ? 1 : 0);
    Constants<bool>(
        e, "bool",
        {{"kOwnsKeys", p.owns_keys},
         {"kQueryInRegisters", p.query_in_registers},
         {"kDynamic", p.dynamic},
         {"kOrdered", p.ordered},
         {"kGivesOwn", p.gives_own},
         {"kGivesDv", p.gives_dv},
         {"kVisitsAll", p.dq_width > 0 && p.dq_columns == 0},
         {"kHasSlope", has_partials || (has_slope_ && p.own_second_slots > 0)},
         {"kSumsBias", p.gives_sums && stages_bias_ && Wants("dbias")}});
  }

  void DeclareSizes(Emitter& e, const Pass& pass) const {
    ByName<int64_t> sizes = offsets_;
    sizes.insert({{"units", pass.units},
                  {"section_units", pass.section_units},
                  {"section_heads", pass.section_heads},
                  {"term_slots", term_slots_},
                  {"k_pages", op_.operand_types.at("k").dims[0]},
                  {"v_pages", op_.operand_types.at("v").dims[0]},
                  {"bias_sum_keys", bias_strips_[1]},
                  {"bias_sum_queries", bias_strips_[2]}});
    for (const auto& [name, size] : sizes)
      e.Line("DEVICE int ", name, "() const { return ", e.Argument(size),
             "; }");
    e.Line("template <class S> DEVICE S* Workspace(int at) const { return ",
           workspace_size_ == 0
               ? "nullptr"
               : absl::StrCat("reinterpret_cast<S*>(reinterpret_cast<char*>("
                              "scratch) + i64(at) * ",
                              kOffsetBytes, ")"),
           "; }");
  }

  void DeclareMaps(Emitter& e, const Pass& p) const {
    const auto map = [&](std::string_view method, std::string_view tensor,
                         int box_rows) {
      e.Line("DEVICE MappedRows ", method, "_map() const { return ",
             MapRows(piece_, tensor, box_rows)
                 .Write(e, AttentionPort(piece_, tensor)),
             "; }");
    };
    constexpr int kWarpRows = 16;
    map("own_first", p.owns_keys ? "k" : "q", p.rows());
    if (p.own_second_slots > 0)
      map("own_second", p.owns_keys ? "v" : "do", p.rows());
    map("first", p.owns_keys ? "q" : "k", BoxRows(p));
    map("second", p.owns_keys ? "do" : "v", BoxRows(p));
    if (stages_bias_) map("bias", "bias", p.owns_keys ? p.columns : p.rows());
    if (!op_.backward) map("o", "o", kWarpRows);
    if (p.gives_own) map("own_gradient", p.owns_keys ? "dk" : "dq", kWarpRows);
    if (p.gives_dv) map("dv", "dv", kWarpRows);
    if (p.dq_width > 0 && p.dq_columns == 0) map("dq", "dq", kWarpRows);
  }

  // `kernel` is a template of cuda/device/attention/hopper/`header`.cuh. One
  // with shared memory is the pass itself.
  absl::Status Add(const Pass& pass, std::string_view header,
                   std::string_view kernel, LaunchDimensions dimensions,
                   int resident_blocks = 0) {
    ASSIGN_OR_RETURN(const auto writer, Start());
    Emitter& e = writer->emitter();
    DeclareOp(e);
    DeclarePass(e, pass);
    DeclareSizes(e, pass);
    writer->DeclareOperands();
    writer->DeclareScores();
    writer->DeclareVisible();
    writer->DeclareStateAndPages();
    if (Wants("dsink")) writer->DeclareDelta();
    if (dimensions.shared_bytes > 0) {
      if (pass.gives_sums) {
        writer->DeclarePartials(sums_);
      } else {
        ConstantMember(e, "int", "kPartials", 0);
      }
      DeclareMaps(e, pass);
    }
    e.SpendRegisters(resident_blocks);
    dimensions.overlaps = true;
    ASSIGN_OR_RETURN(KernelSource source,
                     writer->Finish(absl::StrCat("hopper/", header, ".cuh"),
                                    kernel, dimensions, workspace_size_));
    source.approximates = dimensions.shared_bytes > 0;
    kernels_.push_back(std::move(source));
    return absl::OkStatus();
  }

  absl::Status AddPass(const Pass& pass) {
    if (pass.ordered) {
      RETURN_IF_ERROR(
          Add(pass, "plan", "PlanTiles",
              {ListHeads(pass) * CeilDiv(pass.units, pass.section_units),
               kPlanThreads}));
    }
    return Add(pass, op_.backward ? "backward" : "forward",
               op_.backward ? "HopperBackward" : "HopperForward",
               {pass.blocks, 128 * (pass.groups + 1), pass.shared_bytes},
               pass.resident);
  }

  const Piece& piece_;
  const AttentionOp& op_;
  const AttentionSizes& s_;
  const std::vector<Pass>& passes_;
  bool stages_bias_;
  GradientSums sums_;
  Dims mask_dims_;
  bool has_slope_ = false;
  bool stores_bits_ = false;
  Dims bias_strips_ = {0, 0, 0};
  int term_rows_ = 64;
  int64_t term_slots_ = 0;
  ByName<int64_t> offsets_;
  int64_t workspace_size_ = 0;
  KernelSources kernels_;
};

}  // namespace

absl::StatusOr<KernelSources> EmitKernels(Piece piece,
                                          const std::vector<Pass>& passes) {
  piece.dynamic_shapes = true;
  return KernelWriter(piece, passes).Emit();
}

}  // namespace sednn::gpu::hopper
