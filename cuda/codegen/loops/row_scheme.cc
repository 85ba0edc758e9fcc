// A block, a warp or a part of one takes a row of a reduction. A short row
// stays in registers between passes, and a long one is read again for each. A
// row of odd length is taken in aligned vectors, and its ends element by
// element.
#include <algorithm>
#include <array>
#include <bit>

#include "cuda/codegen/loops/row_writer.h"
#include "cuda/runtime/launch.h"
#include "support/math.h"
#include "support/status.h"

namespace sednn::gpu {
namespace {

// Teams of up to a warp share a block of this many threads.
constexpr int kSharedBlock = 128;
// A thread alone takes a row that runs across memory if there are this many.
constexpr int64_t kManyRows = 1 << 14;
constexpr int64_t kFewRows = 128;
// From here on, a second pass would often miss the caches.
constexpr int64_t kLongRow = 1 << 14;
// Puts its plans behind a loop's.
constexpr double kSecondChoice = 1.01;
constexpr double kNarrowAccesses = 1.7;

class BlockRowWriter final : RowWriter {
 public:
  BlockRowWriter(const Piece& piece, int lanes, int threads)
      : RowWriter(piece, lanes),
        threads_(threads),
        takes_any_length_(piece.dynamic_shapes && !stores_elements &&
                          std::ranges::max(passes) == 1) {}

  absl::StatusOr<KernelSource> Emit() {
    const int64_t length = Product(column_dims);
    RETURN_IF_ERROR(
        CheckRows(threads_ >= kWarpSize && length >= kWarpSize * e_.lanes()));
    const int64_t rows = Product(row_dims);
    const int rows_per_block =
        threads_ <= kWarpSize ? kSharedBlock / threads_ : 1;
    e_.Line("const Int team = Int(blockIdx.x) * ", rows_per_block,
            " + threadIdx.x / ", threads_, ";");
    // Shuffles need the whole warp, so a spare team in it reduces row 0.
    const bool shares_warp = threads_ > 1 && threads_ < kWarpSize;
    const std::string is_spare = absl::StrCat("team >= ", e_.Size(rows));
    const std::string leave = absl::StrCat("if (", is_spare, ") return;");
    if (!shares_warp) e_.Line(leave);
    const Affine row = e_.Declare(
        shares_warp ? absl::StrCat(is_spare, " ? 0 : team") : "team", rows);
    row_ = e_.Split(row, row_dims, threads_ < kWarpSize ? order : Dims());
    vectors_ = length / e_.lanes();
    if (length % e_.lanes() != 0 && rows > 1 && !HasAlignedRows()) {
      const Affine first_vector =
          e_.DivMod(row * length + (e_.lanes() - 1), e_.lanes()).first;
      head_ = e_.Remainder(first_vector * e_.lanes(), length, row, e_.lanes());
      vectors_ = (length - e_.lanes() + 1) / e_.lanes();
    }
    reduces_online_ =
        !FitRegisters(vectors_ / threads_, e_.lanes()) || length >= kLongRow;
    thread_ = e_.Declare(absl::StrCat("threadIdx.x % ", threads_), threads_);
    WriteReductions();
    if (shares_warp) e_.Line(leave);
    WriteOutputs(absl::StrCat(e_.Text(thread_), " == 0"));
    return e_.Finish(
        {CeilDiv(rows, rows_per_block), threads_ * rows_per_block});
  }

 private:
  // Whether the tensors have padding that starts each row at a whole vector.
  bool HasAlignedRows() const {
    return std::ranges::all_of(e_.graph().ports(), [&](const Port& port) {
      return !IsPerElement(port) ||
             std::ranges::all_of(port.strides, [&](int64_t stride) {
               return stride == 1 || stride % e_.lanes() == 0;
             });
    });
  }

  void VisitEnds(Visit visit) {
    const int64_t middle = vectors_ * e_.lanes();
    const int64_t length = Product(column_dims);
    if (middle == length) return;
    const std::string thread = e_.Text(thread_);
    e_.Open(absl::StrCat("if (", thread, " < ", e_.Size(length - middle), ")"));
    visit(IndexOf(
        e_.Declare(absl::StrFormat("%1$s < %2$s ? %1$s : %1$s + %3$s", thread,
                                   e_.Text(head_), e_.Size(middle)),
                   length)));
    e_.Close();
  }

  void ForEachColumn(Visit visit) override {
    if (takes_any_length_) {
      VisitInOneLoop(visit);
    } else {
      VisitInTurns(visit);
    }
    VisitEnds(visit);
  }

  void VisitInOneLoop(Visit visit) {
    const std::string vector = e_.NewName("n");
    e_.Line("#pragma unroll 4");
    e_.Open(absl::StrFormat("for (Int %1$s = %2$s; %1$s < %3$s; %1$s += %4$d)",
                            vector, e_.Text(thread_), e_.Argument(vectors_),
                            threads_));
    visit(IndexOf(head_ + e_.Existing(vector, vectors_) * e_.lanes() +
                  e_.lane()));
    e_.Close();
  }

  void VisitInTurns(Visit visit) {
    const int64_t full_turns = vectors_ / threads_;
    const auto take = [&](const Affine& turn, const Affine& thread) {
      visit(
          IndexOf(head_ + (turn * threads_ + thread) * e_.lanes() + e_.lane()));
    };
    if (FitRegisters(full_turns, e_.lanes())) {
      for (int64_t turn = 0; turn < full_turns; ++turn) take(turn, thread_);
    } else {
      take(e_.OpenLoop(full_turns), thread_);
      e_.Close();
    }
    if (vectors_ % threads_ != 0) {
      e_.Open(absl::StrCat("if (", e_.Text(thread_), " < ",
                           e_.Size(vectors_ % threads_), ")"));
      // With its true range, so that a reshape can tell that it stays in the
      // row.
      take(full_turns, e_.Declare(e_.Text(thread_), vectors_ % threads_));
      e_.Close();
    }
  }

  std::string OverTeam(DType, std::string_view own,
                       std::string_view combiner) override {
    return absl::StrFormat("ReduceOverThreads<%d>(%s, %s)", threads_, own,
                           combiner);
  }

  int threads_;
  // A single pass keeps nothing in registers, so one text can serve all rows.
  bool takes_any_length_;
  Affine thread_;  // Within the row.
  Affine head_;    // The columns before the first vector.
  int64_t vectors_ = 0;
};

class RowScheme final : public Scheme {
 public:
  RowScheme() : Scheme(SchemeId::kRows, {kLanesKnob, kThreadsKnob}) {}

  absl::StatusOr<std::vector<Plan>> Plans(const Piece& piece) const override {
    std::vector<Plan> plans;
    const int64_t row = RowLength(piece);
    if (!IsLoop(piece) || row == 0) return plans;
    const Rows rows(piece);
    const int widest = rows.AreContiguous() ? WidestLanes(piece) : 1;
    // A warp would idle on a row that has no vector for each thread. But it
    // serves more lengths with one kernel.
    const bool is_short = row < (piece.dynamic_shapes ? 1 : widest) * kWarpSize;
    const bool wants_threads = is_short || Product(rows.row_dims) < kFewRows;
    for (const int vectors_per_thread :
         wants_threads ? std::array{2, 1, 4} : std::array{4, 2, 8}) {
      RETURN_IF_ERROR(AddWidest(
          piece, widest,
          [&](int lanes) {
            return PlanNear(lanes, row / lanes / vectors_per_thread,
                            is_short ? 1 : kWarpSize);
          },
          plans));
    }
    // With many long rows, more blocks on a multiprocessor keep loads in flight
    // while one reduces.
    if (row >= kLongRow) {
      RETURN_IF_ERROR(AddWidest(
          piece, kLanesKnob.In(plans[0]),
          [&](int lanes) { return PlanWith({lanes, 256}); }, plans));
    }
    for (Plan& plan : plans)
      plan.slowdown =
          rows.Slowdown() * (SuitsRowTeams(piece) ? 1 : kSecondChoice);
    if (!rows.AreContiguous() && Product(rows.row_dims) >= kManyRows) {
      Plan alone = PlanWith({1, 1});
      std::erase(plans, alone);
      alone.slowdown = kNarrowAccesses;
      plans.push_back(alone);
    }
    return plans;
  }

  std::optional<Plan> PlainPlan(const Piece& piece) const override {
    const int64_t row = RowLength(piece);
    if (!IsLoop(piece) || row == 0) return std::nullopt;
    return PlanNear(1, std::min<int64_t>(row / 4, 256), kWarpSize);
  }

  absl::StatusOr<KernelSources> Emit(const Piece& piece,
                                     const Plan& plan) const override {
    if (RowLength(piece) == 0) return Decline("there is no reduction");
    return Alone(
        BlockRowWriter(piece, kLanesKnob.In(plan), kThreadsKnob.In(plan))
            .Emit());
  }

 private:
  Plan PlanNear(int lanes, int64_t threads, int least) const {
    threads = std::clamp<int64_t>(threads, least, kThreadsKnob.most);
    return PlanWith(
        {lanes, static_cast<int64_t>(std::bit_floor<uint64_t>(threads))});
  }
};

}  // namespace

std::unique_ptr<Scheme> MakeRowScheme() {
  return std::make_unique<RowScheme>();
}

}  // namespace sednn::gpu
