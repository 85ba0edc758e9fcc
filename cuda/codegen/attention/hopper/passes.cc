#include "cuda/codegen/attention/hopper/passes.h"

#include <algorithm>

#include "cuda/codegen/attention/hopper/operands.h"
#include "cuda/codegen/attention/writer.h"
#include "cuda/codegen/scheme.h"
#include "dnn/compiler/piece/decline.h"
#include "support/math.h"
#include "support/status.h"

namespace sednn::gpu::hopper {
namespace {

constexpr int64_t kPanelRowBytes = 128;
constexpr int64_t kOfDriver = 1024;  // Of each block's shared memory.

int Panels(int64_t size) { return static_cast<int>(CeilDiv(size, 64)); }

// As `Rings` lays them out.
int64_t BytesOf(const Pass& p, const AttentionSizes& s) {
  constexpr int64_t kTilesAndBarriers = 768;
  const int64_t first = Panels(PaddedSize(s.head_size)) * kPanelRowBytes;
  const int64_t second = Panels(PaddedSize(s.value_size)) * kPanelRowBytes;
  const int64_t terms = p.owns_keys ? 8 : 0;
  return p.rows() * (p.own_first_slots * first + p.own_second_slots * second +
                     p.staging_panels * kPanelRowBytes) +
         p.columns *
             (p.first_slots * (first + terms) + p.second_slots * second) +
         int64_t{2} * p.rows() * p.columns * (p.bias_slots + p.gradient_slots) +
         kTilesAndBarriers;
}

// Starts from the fewest buffers that work, and adds the most useful first.
absl::Status FillSharedMemory(Pass& p, const AttentionOp& op,
                              const DeviceDescription& device) {
  p.shared_bytes =
      (device.shared_memory_per_block + kOfDriver) / p.resident - kOfDriver;
  const auto fits = [&] { return BytesOf(p, op.sizes) <= p.shared_bytes; };
  if (!fits() && op.backward && p.dq_width == 0 && !p.gives_dv)
    p.second_slots = 1, p.staging_panels = 0;
  if (!fits()) return Decline("these tiles do not fit in shared memory");
  const auto grow = [&](std::initializer_list<int*> rings, int slots) {
    const Pass before = p;
    for (int* const ring : rings) {
      if (*ring > 0) *ring = std::max(*ring, slots);
    }
    if (!fits()) p = before;
  };
  grow({&p.bias_slots}, 2);
  if (!p.query_in_registers) grow({&p.own_first_slots, &p.own_second_slots}, 2);
  if (std::max(op.sizes.head_size, op.sizes.value_size) > 64)
    grow({&p.staging_panels}, 2);
  for (const int slots : {3, 4}) {
    grow({&p.first_slots}, slots);
    grow({&p.second_slots}, slots);
    grow({&p.bias_slots}, 3);
  }
  return absl::OkStatus();
}

// A section takes more heads before it takes more samples, since those often
// lie together.
void CutSections(Pass& p, const Piece& piece, const DeviceDescription& device) {
  // Of a section, for each block of the grid. With fewer, the last section ends
  // unevenly, and with many more, its operands leave the L2 cache.
  constexpr int kTilesPerBlock = 2;
  const AttentionOp& op = AttentionOf(piece);
  const AttentionSizes& s = op.sizes;
  const int64_t heads = p.owns_keys ? s.k_heads : s.heads;
  const int64_t sharing = heads / std::max(s.k_heads, s.v_heads);
  p.units = SlotsOf(piece, p.owns_keys, p.rows());
  p.blocks =
      std::min(Multiprocessors(piece, device) * p.resident, p.units * heads);
  p.ordered = p.dynamic || p.lists_blocks || op.is_packed();
  const int64_t tiles = kTilesPerBlock * p.blocks * sharing;
  const int64_t of_sample =
      std::min(CeilDiv(p.owns_keys ? s.keys : s.queries, p.rows()), p.units);
  const int64_t sections = std::max<int64_t>(heads * of_sample / tiles, 1);
  p.section_heads = RoundUp(CeilDiv(heads, sections), sharing);
  int64_t samples = CeilDiv(tiles, p.section_heads * of_sample);
  if (p.section_heads < heads) samples = 1;
  if (p.ordered) samples = std::min(samples, kPlanThreads / of_sample);
  p.section_units =
      std::min(samples == 0 ? kPlanThreads : samples * of_sample, p.units);
}

// Blocks of one warpgroup share a multiprocessor, and so take turns as the
// warpgroups of a larger block do.
int ResidentBlocks(const AttentionOp& op, const Tiling& tiling) {
  if (tiling.groups > 1) return 1;
  const int64_t widest = std::max(op.sizes.head_size, op.sizes.value_size);
  return op.backward || widest > 64 || tiling.columns > 64 || op.has("aux0")
             ? 2
             : 3;
}

// Beside its output, scores, weights and queries, a thread needs about 40.
bool ForwardFitsRegisters(const AttentionOp& op, const Pass& p) {
  const int registers =
      PaddedSize(op.sizes.value_size) / 2 + p.columns * 3 / 4 +
      (p.query_in_registers ? PaddedSize(op.sizes.head_size) / 4 : 0);
  return registers <= (p.groups == 3 ? 128 : p.resident == 3 ? 96 : 200);
}

absl::StatusOr<std::vector<Pass>> BackwardPasses(const Piece& piece, Pass keys,
                                                 int passes) {
  const AttentionOp& op = AttentionOf(piece);
  const int head = PaddedSize(op.sizes.head_size);
  const int value = PaddedSize(op.sizes.value_size);
  const int widest = std::max(head, value);
  const auto wants = [&](std::string_view result) {
    return AttentionPort(piece, result) != kNone;
  };
  if (keys.groups > 2 || keys.columns % 64 != 0 || keys.query_in_registers ||
      (widest > 64 && (keys.groups == 1 || keys.columns > 64)) ||
      keys.columns > keys.rows() || (passes == 1 && widest > 128) ||
      (passes == 2 && head + value > 256))
    return Decline("these tiles do not fit in the registers of a backward");
  keys.own_second_slots = 1;
  Pass queries = keys;
  queries.gives_own = true;
  keys.owns_keys = true;
  keys.gives_own = wants("dk");
  keys.gives_sums = wants("dbias") || !GradientSums(piece, 0).all().empty();
  Pass values = keys;
  (passes == 3 ? values : keys).gives_dv = wants("dv");
  values.gives_own = values.gives_sums = false;
  if (passes == 1 && wants("dq")) {
    const bool splits_queries = keys.columns == keys.rows();
    keys.dq_width = splits_queries ? head
                    : head > 64    ? 64
                    : head > 32    ? 32
                                   : 16;
    keys.gradient_slots = 2;
    if (op.sizes.keys > keys.rows() || op.is_packed() ||
        (!splits_queries && keys.dq_width < 64)) {
      keys.dq_columns = keys.dq_width * (splits_queries ? 1 : 2);
      keys.staging_panels = keys.dq_width > 32 ? 2 : 1;
    }
  }
  std::vector<Pass> all;
  for (Pass p : {keys, values}) {
    if (!p.gives_own && !p.gives_sums && p.dq_width == 0)
      p.own_second_slots = 0;
    if (p.own_second_slots > 0 || p.gives_dv) all.push_back(p);
  }
  if (passes > 1 && wants("dq")) all.push_back(queries);
  return all;
}

}  // namespace

int PaddedSize(int64_t size) {
  constexpr int kWidths[] = {32, 48, 64, 80, 96, 128, 160, 192, 256};
  return *std::ranges::lower_bound(kWidths, size);
}

int64_t SlotsOf(const Piece& piece, bool per_key, int rows) {
  const AttentionOp& op = AttentionOf(piece);
  const std::string_view tensor = per_key ? "k" : "q";
  if (op.StorageOf(tensor) == RowStorage::kPacked)
    return op.operand_types.at(tensor).dims[2] / rows + op.sizes.batch;
  return op.sizes.batch *
         CeilDiv(per_key ? op.sizes.keys : op.sizes.queries, rows);
}

absl::StatusOr<std::vector<Pass>> PassesOf(const Piece& piece,
                                           const Tiling& tiling,
                                           const DeviceDescription& device) {
  const AttentionOp& op = AttentionOf(piece);
  const Pass pass = {.groups = tiling.groups,
                     .columns = tiling.columns,
                     .query_in_registers = tiling.query_in_registers,
                     .dynamic = tiling.dynamic,
                     .lists_blocks = op.has_masks() && !tiling.tests_masks,
                     .resident = ResidentBlocks(op, tiling),
                     .bias_slots = StagesBias(piece) ? 1 : 0};
  const bool has_bits = op.has_masks() || op.has("keep") || op.dropout > 0;
  const int multiple = pass.bias_slots > 0 ? 64 : has_bits ? 32 : 16;
  if (pass.columns % multiple != 0 ||
      PaddedSize(pass.columns) != pass.columns ||
      (has_bits && pass.columns > 128))
    return Decline("has no blocks of %d columns here", pass.columns);
  std::vector<Pass> passes = {pass};
  if (op.backward) {
    ASSIGN_OR_RETURN(passes, BackwardPasses(piece, pass, tiling.passes));
  } else if (!ForwardFitsRegisters(op, pass)) {
    return Decline("these tiles do not fit in the registers of a forward");
  }
  for (Pass& p : passes) {
    RETURN_IF_ERROR(FillSharedMemory(p, op, device));
    CutSections(p, piece, device);
  }
  return passes;
}

}  // namespace sednn::gpu::hopper
