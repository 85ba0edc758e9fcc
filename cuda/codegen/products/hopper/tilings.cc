#include "cuda/codegen/products/hopper/tilings.h"

#include <algorithm>
#include <cmath>

#include "cuda/codegen/scheme.h"
#include "support/math.h"

namespace sednn::gpu::products {
namespace {

constexpr int kStrip = 64;
constexpr int kStepBytes = 128;  // Of a row's depth.
constexpr int kWarpgroup = 128;
constexpr int kMostSlots = 10;
constexpr int64_t kBarriersAndTiles = 1024;
constexpr int64_t kMostPartsBytes = int64_t{1} << 28;

int64_t StepsOf(const HopperProblem& p) {
  return CeilDiv(p.depth * ByteWidth(p.a.dtype), kStepBytes);
}

int64_t ColumnTiles(const HopperProblem& p, const Tiling& t) {
  int64_t count = 0;
  for (const int64_t columns : p.columns)
    count += CeilDiv(columns, t.columns / p.products());
  return count;
}

// Groups of rows end in a part of a tile each, and `share` says how much of one
// that is taken to waste.
double TilesOf(const HopperProblem& p, const Tiling& t, double share) {
  const int rows = t.multipliers * kStrip;
  const double row_tiles =
      p.grouping == HopperProblem::kGroupedRows
          ? static_cast<double>(p.rows) / rows +
                share * static_cast<double>(std::min(p.groups + 1, p.rows))
          : static_cast<double>(RoundUp(CeilDiv(p.rows, rows), t.cluster));
  return row_tiles *
         static_cast<double>(ColumnTiles(p, t) * p.batches * t.parts);
}

// The constants are fitted to an H200.
class CostModel {
 public:
  CostModel(const HopperProblem& p, const Piece& piece,
            const DeviceDescription& device)
      : p_(p),
        multiprocessors_(static_cast<double>(Multiprocessors(piece, device))),
        clocks_per_microsecond_(1e3 * device.clock_rate_ghz * kSustainedClock),
        bytes_per_microsecond_(static_cast<double>(device.memory_bandwidth) /
                               1e6),
        roofline_(piece.RooflineMicroseconds(device, false)),
        instructions_(EpilogueInstructions(piece.graph, p.bands[0].results[0]) +
                      kAddressInstructions / p.lanes) {
    for (const Port& port : piece.graph.ports())
      bytes_ += static_cast<double>(port.bytes());
  }

  double Microseconds(const Tiling& t, const BlockShape& block) const {
    const double rows = t.multipliers * kStrip;
    const double loaded_rows = std::min(rows, static_cast<double>(p_.rows));
    const double step =
        std::max(2.0 * t.multipliers * t.columns * Crowding(t),
                 (loaded_rows + static_cast<double>(t.columns) / t.cluster) *
                     kStepBytes / kBytesPerClock);
    double steps = static_cast<double>(CeilDiv(StepsOf(p_), t.parts));
    if (p_.grouping == HopperProblem::kGroupedDepth)
      steps = steps / static_cast<double>(p_.groups) + 0.5;
    const double finish = rows * t.columns / p_.products() / kWarpgroup *
                          (t.parts > 1 ? 3 : instructions_) *
                          (block.finishers == 1 ? 1.6 : 1.2);
    const double multiply = steps * step + kClocksBetweenTiles;
    const double waves = std::ceil(TilesOf(p_, t, 0.5) / multiprocessors_);
    const double on_chip =
        (waves * std::max(multiply, finish) + std::min(multiply, finish)) /
        clocks_per_microsecond_;
    const double memory = bytes_ / bytes_per_microsecond_ / kSustainedBandwidth;
    double time = kStartMicroseconds + std::max(on_chip, memory) +
                  0.1 * std::min(on_chip, memory);
    if (t.parts > 1) {
      const auto results =
          static_cast<double>(p_.batches * p_.rows * p_.columns[0]);
      time += kStartMicroseconds +
              2 * 4 * t.parts * results / bytes_per_microsecond_;
    }
    return time;
  }

  // cuBLAS, whose plans say 1, has so many tilings that one fills the chip. It
  // is no match for groups or for rows that are not aligned.
  double Slowdown(double microseconds) const {
    const double vendor = kStartMicroseconds + 1 + 1.2 * roofline_;
    const double ratio = std::max(microseconds / vendor, 1.01);
    const bool vendor_is_slow =
        p_.grouping != HopperProblem::kNoGroups || p_.a.dequantize != nullptr ||
        (p_.lanes < 8 && roofline_ > kStartMicroseconds);
    return vendor_is_slow ? 0.9 * std::pow(ratio, 0.05) : ratio;
  }

 private:
  static constexpr double kSustainedClock = 0.87;
  static constexpr double kSustainedBandwidth = 0.88;
  static constexpr double kBytesPerClock = 56;  // From L2 to a multiprocessor.
  static constexpr double kClocksBetweenTiles = 400;
  static constexpr double kAddressInstructions = 8;
  static constexpr double kStartMicroseconds = 2.5;

  // A small tile reads more of shared memory for each product.
  static double Crowding(const Tiling& t) {
    return 1 + 12.0 / t.columns + (t.multipliers == 1 ? 0.1 : 0) +
           (t.cluster == 1 ? 0.01 : 0);
  }

  const HopperProblem& p_;
  double multiprocessors_;
  double clocks_per_microsecond_;
  double bytes_per_microsecond_;
  double roofline_;
  double instructions_;  // For each element of the epilogue.
  double bytes_ = 0;
};

absl::Status CheckTiling(const HopperProblem& p, const Tiling& t, int sums,
                         int64_t multiprocessors) {
  if (t.columns % (kStrip * p.products()) != 0 || sums > 128)
    return Decline("has no tile of %d columns for it", t.columns);
  const bool grouped = p.grouping != HopperProblem::kNoGroups;
  if (t.cluster > multiprocessors ||
      (t.cluster > 1 && p.grouping == HopperProblem::kGroupedRows))
    return Decline("has no clusters for it");
  if (t.parts > 1 && (grouped || p.b.size() > 1 ||
                      BytesOf(kF32, t.parts * p.batches * p.rows *
                                        p.columns[0]) > kMostPartsBytes))
    return Decline("splits the depth only of one small result, without groups");
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<BlockShape> BlockShape::Of(const HopperProblem& p,
                                          const Tiling& t, const Piece& piece,
                                          const DeviceDescription& device) {
  BlockShape s = {};
  const int64_t multiprocessors = Multiprocessors(piece, device);
  const int sums = p.is_fp8() ? t.columns : t.columns / 2;  // In registers.
  if (absl::Status refusal = CheckTiling(p, t, sums, multiprocessors);
      !refusal.ok())
    return refusal;
  s.staged = t.parts > 1 ? kF32 : piece.graph.type(p.bands[0].results[0]).dtype;
  if (s.staged == kF32 && t.columns > 192)
    return Decline("has tiles of up to 192 columns for sums in f32");
  s.blocks =
      std::min<int64_t>(multiprocessors / t.cluster * t.cluster,
                        static_cast<int64_t>(std::ceil(TilesOf(p, t, 1))));

  const bool heavy = sums > 64;
  s.finishers = heavy && t.multipliers == 2 ? 1 : 2;
  const int warpgroups = 1 + t.multipliers + s.finishers;
  s.threads = warpgroups * kWarpgroup;
  s.launch_registers = 65536 / s.threads / 8 * 8;
  s.loader_registers = 40;
  s.multiplier_registers = heavy ? 184 : 112;
  s.finisher_registers = (warpgroups * s.launch_registers - s.loader_registers -
                          t.multipliers * s.multiplier_registers) /
                         s.finishers / 8 * 8;

  const int64_t slot = int64_t{t.multipliers * kStrip + t.columns} * kStepBytes;
  const int64_t stage =
      BytesOf(s.staged, int64_t{t.multipliers} * kStrip / 2 * (t.columns + 8));
  const int64_t room = device.shared_memory_per_block - kBarriersAndTiles;
  s.stages =
      (room - 2 * stage) / slot >= std::min<int64_t>(4, StepsOf(p) + 1) ? 2 : 1;
  s.slots = static_cast<int>(
      std::min<int64_t>((room - s.stages * stage) / slot, kMostSlots));
  s.shared_bytes = s.slots * slot + s.stages * stage + kBarriersAndTiles;
  return s;
}

std::vector<std::pair<Tiling, double>> TilingsOf(
    const HopperProblem& p, const Piece& piece,
    const DeviceDescription& device) {
  constexpr size_t kMostPlans = 3;
  constexpr int64_t kLeastStepsOfPart = 4;
  constexpr int kMostParts = 128;
  const CostModel model(p, piece, device);
  std::vector<std::pair<Tiling, double>> timed;
  for (const int multipliers : {2, 1}) {
    for (const int columns : {256, 192, 128, 64}) {
      // Each tile keeps its best variant, so that the plans differ in much.
      std::vector<std::pair<Tiling, double>> variants;
      const double tiles = TilesOf(p, {multipliers, columns, 1, 1}, 0.5);
      const auto to_fill = static_cast<int>(std::clamp<double>(
          std::min(static_cast<double>(Multiprocessors(piece, device)) / tiles,
                   static_cast<double>(StepsOf(p)) / kLeastStepsOfPart),
          1, kMostParts));
      for (const int parts : {1, (to_fill + 1) / 2, to_fill}) {
        for (const int cluster : {1, 2}) {
          const Tiling t = {multipliers, columns, cluster, parts};
          if (const auto block = BlockShape::Of(p, t, piece, device);
              block.ok())
            variants.emplace_back(t, model.Microseconds(t, *block));
        }
      }
      if (!variants.empty())
        timed.push_back(
            std::ranges::min(variants, {}, &std::pair<Tiling, double>::second));
    }
  }
  std::ranges::stable_sort(timed, {}, &std::pair<Tiling, double>::second);
  const double limit = 1.12 * timed[0].second;
  while (timed.size() > kMostPlans || timed.back().second > limit)
    timed.pop_back();
  for (auto& [tiling, time] : timed) time = model.Slowdown(time);
  return timed;
}

}  // namespace sednn::gpu::products
