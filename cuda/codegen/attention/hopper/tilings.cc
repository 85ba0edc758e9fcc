#include "cuda/codegen/attention/hopper/tilings.h"

#include <algorithm>

#include "cuda/codegen/attention/hopper/operands.h"
#include "cuda/codegen/attention/writer.h"
#include "cuda/codegen/scheme.h"
#include "support/math.h"

namespace sednn::gpu::hopper {
namespace {

int WidestHead(const AttentionOp& op) {
  return PaddedSize(std::max(op.sizes.head_size, op.sizes.value_size));
}

// How many keys a query sees, on average and as far as the band says.
double KeysSeen(const AttentionOp& op) {
  const AttentionSizes& s = op.sizes;
  const int64_t depth = op.backward ? 3 * s.head_size + 2 * s.value_size
                                    : s.head_size + s.value_size;
  return op.Flops({}, {}) / 2 /
         static_cast<double>(s.batch * s.heads * s.queries * depth);
}

// A third warpgroup hides more of the softmax, but its larger tiles waste more
// at an edge or a diagonal, and it leaves fewer registers to each thread.
bool SuitsThreeGroups(const Piece& piece, const DeviceDescription& device) {
  const AttentionOp& op = AttentionOf(piece);
  const int64_t queries = op.sizes.queries;
  return op.dropout == 0 && !op.has("keep") && !op.has("bias") &&
         !op.has("aux0") && !op.has_masks() && !op.is_paged() &&
         KeysSeen(op) >= (op.has_band() || WidestHead(op) > 64 ? 1024 : 512) &&
         8 * RoundUp(queries, 192) <= 9 * RoundUp(queries, 128) &&
         SlotsOf(piece, false, 192) * op.sizes.heads >=
             Multiprocessors(piece, device);
}

std::vector<Tiling> ForwardTilings(const Piece& piece,
                                   const DeviceDescription& device) {
  const AttentionOp& op = AttentionOf(piece);
  const int widest = WidestHead(op);
  const bool three = SuitsThreeGroups(piece, device);
  const Tiling small = {1, 64};
  if (widest > 128) {
    const int sum =
        PaddedSize(op.sizes.head_size) + PaddedSize(op.sizes.value_size);
    return {{2, op.sizes.value_size <= 128 && sum <= 320 ? 128
                : sum <= 384                             ? 96
                                                         : 64}};
  }
  if (op.sizes.queries <= 64) return {small};
  // A function that reads tensors needs registers for their addresses.
  if (op.has("aux0") && op.score_mod) return {{2, 64}};
  if (widest <= 64) {
    if (three) return {{3, 128}, {2, 128}};
    // Small blocks follow a short diagonal or mask closely, and three of them
    // hide the latency of a bias and of dropout's generator.
    const bool uneven =
        op.has_band() || op.has_masks() || op.has_lengths() || op.has("bias");
    if (op.dropout > 0 || (uneven && KeysSeen(op) < 1024))
      return {small, {2, 128}};
    return {{2, 128}, small};
  }
  if (StagesBias(piece)) return {{2, 64}};
  const bool plain = op.dropout == 0 && !op.score_mod && !op.alibi &&
                     !op.has("bias") && !op.has_masks() && !op.is_paged();
  const Tiling large = {
      .groups = 2, .columns = 128, .query_in_registers = plain};
  if (!three) return {large};
  if (op.has_band() && KeysSeen(op) < 2048) return {large, {3, 80}};
  return {{3, 80}, large};
}

std::vector<Tiling> BackwardTilings(const Piece& piece, bool deterministic) {
  const AttentionOp& op = AttentionOf(piece);
  const AttentionSizes& s = op.sizes;
  const int widest = WidestHead(op);
  if (PaddedSize(s.head_size) + PaddedSize(s.value_size) > 256)
    return {{2, 64, 3}};
  Tiling t = {2, 64};
  if (widest <= 64 && s.keys <= 64) {
    t.groups = 1;
  } else if (widest <= 64 && s.queries > 64 && op.dropout == 0 &&
             !op.has("keep") && !op.score_mod && !op.has("bias")) {
    t.columns = 128;
  }
  const Tiling split = {t.groups, t.columns, 2};
  // One tile with all keys adds nothing up.
  const bool adds = s.keys > 64 * t.groups || op.is_packed() ||
                    (t.columns < 64 * t.groups && s.head_size <= 64);
  if (widest > 128 || (deterministic && adds)) return {split};
  // With few keys, the sums of dq cost more than computing the scores again.
  if (adds && KeysSeen(op) <= (widest > 64 ? 400 : 200)) return {split, t};
  if (adds && KeysSeen(op) <= 640) return {t, split};
  return {t};
}

}  // namespace

std::vector<Tiling> TilingsOf(const Piece& piece,
                              const DeviceDescription& device,
                              bool deterministic) {
  const AttentionOp& op = AttentionOf(piece);
  std::vector<Tiling> all = op.backward ? BackwardTilings(piece, deterministic)
                                        : ForwardTilings(piece, device);
  // A counter evens out the work, also when another kernel holds some
  // multiprocessors, but needs a launch to clear it.
  constexpr double kWorthALaunch = 2e10;
  for (Tiling& t : all) {
    const int64_t tiles = SlotsOf(piece, op.backward, 64 * t.groups) *
                          (op.backward ? op.sizes.k_heads : op.sizes.heads);
    t.dynamic = tiles > Multiprocessors(piece, device) && KeysSeen(op) > 128 &&
                (op.has_lengths() || op.has_masks() ||
                 op.Flops({}, {}) > kWorthALaunch);
  }
  // In a small forward, planning takes longer than the blocks that it saves.
  constexpr int64_t kMostTestedKeys = 512;
  if (op.has_masks() && !op.has("block_mask") && !op.backward &&
      op.sizes.keys <= kMostTestedKeys &&
      SlotsOf(piece, false, 64 * all[0].groups) * op.sizes.heads <=
          2 * Multiprocessors(piece, device)) {
    Tiling unplanned = all[0];
    unplanned.dynamic = false;
    unplanned.tests_masks = true;
    all.insert(op.sizes.keys <= kMostTestedKeys / 2 ? all.begin() : all.end(),
               unplanned);
  }
  return all;
}

double SlowdownOf(const Piece& piece, const DeviceDescription& device) {
  const AttentionOp& op = AttentionOf(piece);
  if (!FillsTiles(op)) return 2;
  if (!op.backward) return 1;
  // A tile of keys takes all the heads that share them, so there may be too few
  // to fill the device. Under a band the longest takes twice the average.
  const auto idle = [&](int64_t heads) {
    return std::max(1.0,
                    static_cast<double>((op.has_band() ? 2 : 1) *
                                        Multiprocessors(piece, device)) /
                        static_cast<double>(SlotsOf(piece, true, 128) * heads));
  };
  return idle(op.sizes.k_heads) / idle(op.sizes.heads);
}

}  // namespace sednn::gpu::hopper
