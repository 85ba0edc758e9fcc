// For rows that are too long for registers and need several passes, as in a
// softmax over a vocabulary. A cluster of blocks takes a row. The copy engine
// brings each block's part to shared memory, in its stored type, and every pass
// reads it there. So the row is read from device memory once.
#include <algorithm>
#include <bit>

#include "cuda/codegen/loops/row_writer.h"
#include "cuda/runtime/launch.h"
#include "dnn/graph/strides.h"
#include "support/math.h"
#include "support/status.h"

namespace sednn::gpu {
namespace {

constexpr Knob kClusterKnob = {.key = 4, .least = 1, .most = kPortableCluster};

// As `RowStage` has them.
constexpr int kWordBytes = 8;
constexpr uint32_t kBoxWords = 256;

// With several blocks on a multiprocessor, one computes while others wait.
constexpr int kLeastResident = 2;
constexpr int64_t kBestPartBytes = 32 << 10;

// The inputs that have a value per element, in rows that a tensor map can take.
std::vector<int> StagedOperands(const Piece& piece, const Rows& rows) {
  const Dims strides = DenseStrides(rows.dims, rows.order);
  const int64_t length = Product(rows.column_dims);
  for (size_t axis = 0; axis < strides.size(); ++axis) {
    if (rows.row_dims[axis] > 1 && strides[axis] < length) return {};
  }
  std::vector<int> operands;
  for (int i = 0; i < std::ssize(piece.graph.inputs()); ++i) {
    const Port& port = piece.port(i);
    if (port.type.dims != rows.dims || IsPacked(port.type.dtype) ||
        piece.alignments[i] < kFullAlignment ||
        BytesOf(port.type.dtype, length) % kFullAlignment != 0)
      continue;
    bool dense = true;
    for (size_t axis = 0; axis < strides.size(); ++axis)
      dense &= rows.dims[axis] == 1 || port.strides[axis] == strides[axis];
    if (dense) operands.push_back(i);
  }
  return operands;
}

// Of one element of each.
int64_t WidthOf(const Piece& piece, const std::vector<int>& operands) {
  int64_t width = 0;
  for (const int i : operands) width += ByteWidth(piece.port(i).type.dtype);
  return width;
}

class StagedRowWriter final : RowWriter {
 public:
  StagedRowWriter(const Piece& piece, int lanes, int threads, int cluster)
      : RowWriter(piece, lanes),
        operands_(StagedOperands(piece, *this)),
        threads_(threads),
        cluster_(cluster),
        length_(Product(column_dims)),
        // Whole turns of the block, and whole boxes of any type.
        part_length_(RoundUp(
            CeilDiv(length_, cluster),
            std::max<int64_t>(threads * lanes, kBoxWords * kWordBytes))) {}

  absl::StatusOr<KernelSource> Emit(int64_t most_bytes) {
    RETURN_IF_ERROR(CheckRows());
    if (operands_.empty())
      return Decline("has no input with dense, aligned rows");
    const int64_t bytes = part_length_ * WidthOf(e_.piece(), operands_);
    if (bytes > most_bytes)
      return Decline("a block's part of a row takes %d bytes, above %d", bytes,
                     most_bytes);
    const int64_t rows = Product(row_dims);
    e_.Include("row_stage.cuh");
    e_.Line("const int row = blockIdx.x / ", cluster_, ", part = blockIdx.x % ",
            cluster_, ";");
    e_.Line("RowStage stage(", e_.Size(bytes), ");");
    for (const int i : operands_) {
      const DType dtype = e_.piece().port(i).type.dtype;
      const uint64_t pitch = BytesOf(dtype, length_);
      const std::string map = e_.TensorMapOf(
          i, {.element_bytes = kWordBytes,
              .dims = {pitch / kWordBytes, static_cast<uint64_t>(rows)},
              .strides = {pitch},
              .box = {kBoxWords, 1}});
      e_.Line("const auto* const staged", i, " = stage.Fetch<",
              StoredType(dtype), ">(", map, ", row, part, ",
              e_.Size(part_length_), ");");
    }
    e_.Line("stage.Await();");
    row_ = e_.Split(e_.Declare("row", rows), row_dims, order);
    start_ = e_.Declare("part", cluster_) * part_length_;
    thread_ = e_.Declare("threadIdx.x", threads_);
    WriteReductions();
    WriteOutputs("part == 0 && threadIdx.x == 0");
    return e_.Finish({.blocks = rows * cluster_,
                      .threads_per_block = threads_,
                      .shared_bytes = bytes,
                      .cluster = cluster_});
  }

 private:
  void ForEachColumn(Visit visit) override {
    const Affine turn = e_.OpenLoop(part_length_ / threads_ / e_.lanes());
    const Affine first = (turn * threads_ + thread_) * e_.lanes();
    e_.Open(absl::StrCat("if (", e_.Within(start_ + first, 0, length_), ")"));
    const Index index = IndexOf(start_ + first + e_.lane());
    for (const int i : operands_) {
      const Port& port = e_.piece().port(i);
      const Lanes value = e_.Accumulator(port.type.dtype, true, 0);
      e_.Line("Unpack(Load<kLanes>(staged", i, " + (", e_.Text(first), ")), ",
              value.name, ");");
      e_.Remember(port.value, index, value);
    }
    visit(index);
    e_.Close();
    e_.Close();
  }

  std::string OverTeam(DType dtype, std::string_view own,
                       std::string_view combiner) override {
    const std::string totals = e_.NewName("totals");
    e_.Line("__shared__ ", ComputeType(dtype), " ", totals, "[", cluster_,
            "];");
    return absl::StrFormat("ReduceOverCluster<%d>(%s, %s, %s)", threads_, own,
                           totals, combiner);
  }

  std::vector<int> operands_;
  int threads_;
  int cluster_;
  int64_t length_;
  int64_t part_length_;
  Affine start_;  // The first column of the block's part.
  Affine thread_;
};

class StagedRowScheme final : public Scheme {
 public:
  explicit StagedRowScheme(DeviceDescription device)
      : Scheme(SchemeId::kStagedRows, {kLanesKnob, kThreadsKnob, kClusterKnob}),
        device_(std::move(device)) {}

  absl::StatusOr<std::vector<Plan>> Plans(const Piece& piece) const override {
    std::vector<Plan> plans;
    const int64_t length = RowLength(piece);
    const int widest = WidestLanes(piece);
    if (!IsLoop(piece) ||
        FitRegisters(CeilDiv(length, widest * kThreadsKnob.most), widest))
      return plans;
    const Rows rows(piece);
    const bool reads_again =
        std::ranges::any_of(piece.graph.outputs(), [&](const Port& output) {
          return rows.passes[output.value] + rows.IsPerElement(output) > 1;
        });
    if (!reads_again) return plans;
    const int64_t bytes = length * WidthOf(piece, StagedOperands(piece, rows));
    const auto cluster = static_cast<int>(std::min<uint64_t>(
        std::bit_ceil<uint64_t>(CeilDiv(bytes, kBestPartBytes)),
        kClusterKnob.most));
    for (const int threads : {256, 512}) {
      AddWidest(
          piece, widest,
          [&](int lanes) { return PlanWith({lanes, threads, cluster}); }, plans)
          .IgnoreError();
    }
    // For values per row alone, a block that reduces online needs no stage.
    for (Plan& plan : plans)
      plan.slowdown =
          rows.Slowdown(cluster) * (rows.stores_elements ? 1 : 1.02);
    return plans;
  }

  absl::StatusOr<KernelSources> Emit(const Piece& piece,
                                     const Plan& plan) const override {
    if (!HasClusters(device_)) return Decline("needs sm_90 or later");
    const int lanes = kLanesKnob.In(plan);
    if (RowLength(piece) == 0 || lanes == 1)
      return Decline("needs rows of vectors");
    if (kThreadsKnob.In(plan) < kWarpSize) return Decline("needs whole warps");
    // Each reduction takes up to this much static shared memory.
    constexpr int64_t kPerReduction = 8 * (32 + kPortableCluster);
    return Alone(StagedRowWriter(piece, lanes, kThreadsKnob.In(plan),
                                 kClusterKnob.In(plan))
                     .Emit(SharedBytesFor(kLeastResident, device_) -
                           kPerReduction * std::ssize(Reductions(piece))));
  }

 private:
  DeviceDescription device_;
};

}  // namespace

std::unique_ptr<Scheme> MakeStagedRowScheme(const DeviceDescription& device) {
  return std::make_unique<StagedRowScheme>(device);
}

}  // namespace sednn::gpu
