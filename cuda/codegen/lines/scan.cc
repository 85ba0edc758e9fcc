// Writes the problem for the kernels of cuda/device/scan.cuh.
#include <algorithm>

#include "cuda/codegen/lines/line_scheme.h"
#include "cuda/codegen/loops/loop.h"
#include "cuda/codegen/methods.h"
#include "cuda/runtime/launch.h"
#include "support/math.h"
#include "support/status.h"

namespace sednn::gpu {
namespace {

// Lines are split until there are this many threads, as long as each has some
// turns to take, and few sums of earlier segments to add.
constexpr int64_t kThreadsToFill = 1 << 17;
constexpr int64_t kLeastTurns = 32;
constexpr int64_t kMostSumsEach = 128;

class ScanScheme final : public LineScheme {
 public:
  ScanScheme() : LineScheme(SchemeId::kScan) {}

 private:
  bool Takes(const Op& op) const override {
    return op.As<CumsumOp>() != nullptr;
  }

  absl::StatusOr<KernelSources> EmitLines(const Piece& piece) const override {
    const Lines lines(piece, piece.Head().op.As<CumsumOp>()->axis);
    const int64_t rows = lines.count();
    const int64_t length = lines.length();
    const int64_t team =
        (lines.are_contiguous() || rows < kWarpSize) && length > kWarpSize / 4
            ? kWarpSize
            : 1;
    const int64_t wanted =
        std::min({CeilDiv(kThreadsToFill, rows * team),
                  CeilDiv(length, team * kLeastTurns), kMostSumsEach * team});
    const int64_t segment_length = RoundUp(CeilDiv(length, wanted), team);
    const int64_t segments = CeilDiv(length, segment_length);

    const Port& y = piece.graph.outputs()[0];
    const bool is_float = IsFloat(y.type.dtype);
    Emitter e(piece, 1);
    e.Include("scan.cuh");
    e.Line("using Sum = ", is_float ? "f64;" : "u64;");
    e.Line("using T = ", ComputeType(y.type.dtype), ";");
    ConstantMember(e, "int", "kTeam", team);
    ConstantMember(e, "bool", "kSplit", segments > 1);
    SizeMethod(e, "rows", rows);
    SizeMethod(e, "length", length);
    SizeMethod(e, "segments", segments);
    SizeMethod(e, "segment_length", segment_length);
    if (segments > 1) {
      e.Line(
          "DEVICE Sum* sums() const { return reinterpret_cast<Sum*>(scratch); "
          "}");
    }
    Method(e, "Term", {rows, length}, false, [&](const Index& at) {
      const std::string x = lines.Element(e, at[0], at[1]);
      e.Line("return ", x, ";");
    });
    Method(e, "StoreSum", {rows, length}, true, [&](const Index& at) {
      e.Store(y, lines.IndexOf(e, at[0], at[1]), Lanes{"result"});
    });

    const LaunchDimensions grid = ThreadsFor(rows * segments * team);
    const int64_t bytes = segments > 1 ? BytesOf(kF64, rows * segments) : 0;
    KernelSources kernels;
    if (segments > 1) {
      ASSIGN_OR_RETURN(kernels.emplace_back(),
                       e.FinishProblem("SumSegments", grid, bytes));
    }
    ASSIGN_OR_RETURN(kernels.emplace_back(),
                     e.FinishProblem("ScanSegments", grid, bytes));
    return kernels;
  }
};

}  // namespace

std::unique_ptr<Scheme> MakeScanScheme() {
  return std::make_unique<ScanScheme>();
}

}  // namespace sednn::gpu
