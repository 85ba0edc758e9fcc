#include "cuda/codegen/lines/merge_sort.h"

#include <algorithm>
#include <bit>

#include "cuda/codegen/loops/loop.h"
#include "cuda/codegen/methods.h"
#include "dnn/compiler/engine.h"
#include "support/math.h"
#include "support/status.h"

namespace sednn::gpu {
namespace {

constexpr int64_t kLongestTile = 1024;
constexpr int64_t kShortestTile = 128;
constexpr int64_t kWays = 8;

// How a row lies in the workspace, as sorted runs of `run` of its elements.
struct Runs {
  Runs(const MergeSort& sort, int64_t run)
      : stride(std::min(run, sort.kept)),
        pitch(sort.length / run * stride +
              std::min(sort.length % run, stride)) {}

  int64_t stride;
  int64_t pitch;
};

int64_t EntriesOf(const MergeSort& sort) {
  return sort.rows * Runs(sort, kLongestTile).pitch;
}

int WordsPerEntry(const MergeSort& sort) { return sort.wide_keys ? 2 : 1; }

// The two halves of the workspace take turns. The last kernel reads the second.
void HalfMethod(Emitter& e, std::string_view name, const MergeSort& sort,
                int merges_left) {
  e.Line("DEVICE u64* ", name, "() const { return reinterpret_cast<u64*>(",
         "scratch) + U(", e.Size(EntriesOf(sort)), ") * ",
         merges_left % 2 * WordsPerEntry(sort), "; }");
}

}  // namespace

int64_t MergeSort::workspace_size() const {
  if (length <= kLongestTile) return 0;
  return BytesOf(kI64, 2 * EntriesOf(*this) * WordsPerEntry(*this));
}

absl::StatusOr<KernelSources> MergeSort::Emit(const Piece& piece, int64_t bytes,
                                              MethodWriter key_at,
                                              MethodWriter place) const {
  if (length > INT32_MAX) return Decline("sorts fewer than 2^31 elements");
  const auto first_run = static_cast<int64_t>(
      std::bit_ceil<uint64_t>(std::min(length, kLongestTile)));
  int merges = 0;
  for (int64_t run = first_run; run < length; run *= kWays) ++merges;
  KernelSources kernels;
  for (int64_t run = first_run; merges >= 0; run *= kWays, --merges) {
    Emitter e(piece, 1);
    e.Include("sort.cuh");
    e.Line("using Key = ", wide_keys ? "u64;" : "u32;");
    ConstantMember(e, "bool", "kIsLast", merges == 0);
    ConstantMember(e, "bool", "kGroups", groups);
    const Runs made(*this, run);
    SizeMethod(e, "rows", rows);
    SizeMethod(e, "next_stride", made.stride);
    if (merges == 0) {
      place(e);
    } else {
      SizeMethod(e, "next_pitch", made.pitch);
      HalfMethod(e, "to", *this, merges);
    }
    if (run == first_run) {
      const int64_t tile = std::max(run, kShortestTile);
      ConstantMember(e, "int", "kTile", tile);
      ConstantMember(e, "int", "kRun", run);
      SizeMethod(e, "length", length);
      key_at(e);
      const int64_t blocks = CeilDiv(rows * CeilDiv(length, run), tile / run);
      ASSIGN_OR_RETURN(
          kernels.emplace_back(),
          e.FinishProblem("SortTiles", {blocks, static_cast<int>(tile / 2)},
                          bytes));
      continue;
    }
    const Runs read(*this, run / kWays);
    ConstantMember(e, "int", "kWays", kWays);
    SizeMethod(e, "stride", read.stride);
    SizeMethod(e, "pitch", read.pitch);
    HalfMethod(e, "from", *this, merges + 1);
    ASSIGN_OR_RETURN(
        kernels.emplace_back(),
        e.FinishProblem("MergeRuns", ThreadsFor(rows * read.pitch), bytes));
  }
  return kernels;
}

}  // namespace sednn::gpu
