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
                share * static_cast<double>(t.cluster *
                                            std::min(p.groups + 1, p.rows))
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
        bytes_per_microsecond_(kSustainedBandwidth *
                               static_cast<double>(device.memory_bandwidth) /
                               1e6),
        roofline_(piece.RooflineMicroseconds(device, false)),
        instructions_(EpilogueInstructions(piece.graph, p.bands[0].results[0]) +
                      kAddressInstructions /
                          (p.shifted_pitch > 0 ? 2 : p.lanes) +
                      3 * static_cast<double>(p.prefetched.size()) +
                      (p.scatter ? kAtomicInstructions : 0)) {
    for (const Port& port : piece.graph.ports())
      bytes_ += static_cast<double>(port.bytes());
  }

  double Microseconds(const Tiling& t) const {
    const double tiles = TilesOf(p_, t, 0.5);
    const double busy = std::min(tiles, multiprocessors_);
    const double step = std::max(
        kLeastStepClocks, 2.0 * t.multipliers * t.columns *
                              (1 + Crowding(t) * busy / multiprocessors_));
    double steps = static_cast<double>(CeilDiv(StepsOf(p_), t.parts));
    if (p_.grouping == HopperProblem::kGroupedDepth)
      steps = steps / static_cast<double>(p_.groups) + 0.5;
    const double rows = std::min(static_cast<double>(t.multipliers * kStrip),
                                 static_cast<double>(p_.rows));
    const double finish = rows * t.columns / p_.products() / kWarpgroup *
                          (t.parts > 1 ? 4 : instructions_) *
                          (t.finishers == 1 ? 2.7 : 1.9);
    const double multiply =
        steps * step * (t.finishers == 1 ? 1 : 1.02) + kClocksBetweenTiles;
    const double waves = Waves(t, tiles);
    const double on_chip =
        (waves * std::max(multiply, finish) + std::min(multiply, finish)) /
        clocks_per_microsecond_;
    const double memory = bytes_ / std::min(bytes_per_microsecond_,
                                            busy * kBytesOfOnePerMicrosecond);
    double time = kStartMicroseconds + std::max(on_chip, memory) +
                  0.05 * std::min(on_chip, memory) +
                  (t.cluster - 1) * kClusterMicroseconds;
    if (t.parts > 1) {
      const auto results =
          static_cast<double>(p_.batches * p_.rows * p_.columns[0]);
      time += 1 + 12 * t.parts * results / bytes_per_microsecond_;
    }
    return time;
  }

  // cuBLAS, whose plans say 1, has so many tilings that one fills the chip. It
  // is no match for groups, for lines of odd length, or for a costly epilogue.
  double Slowdown(double microseconds) const {
    const double vendor = kStartMicroseconds + 1.33 * roofline_;
    const double ratio = std::max(microseconds / vendor, 1.002);
    const bool vendor_is_slow =
        p_.grouping != HopperProblem::kNoGroups || p_.is_fp8() ||
        ((HasOddLines() ||
          (instructions_ > kCostlyEpilogue && p_.rows > kStrip)) &&
         roofline_ > kStartMicroseconds);
    return vendor_is_slow ? 0.9 * std::pow(ratio, 0.05) : ratio;
  }

 private:
  static constexpr double kSustainedClock = 0.87;
  static constexpr double kSustainedBandwidth = 0.88;
  static constexpr double kBytesOfOnePerMicrosecond = 36e3;  // Multiprocessor.
  static constexpr double kLeastStepClocks = 240;
  static constexpr double kClocksBetweenTiles = 300;
  static constexpr double kHalfTileShare = 0.65;  // Of a whole one's time.
  static constexpr double kAddressInstructions = 6;
  static constexpr double kAtomicInstructions = 12;  // As long as they take.
  static constexpr double kCostlyEpilogue = 12;
  static constexpr double kStartMicroseconds = 2.5;
  static constexpr double kClusterMicroseconds = 2;

  // schedule.cuh halves the tiles of a last wave that is at most half full.
  double Waves(const Tiling& t, double tiles) const {
    const double waves = tiles / multiprocessors_;
    const double whole = std::floor(waves);
    const bool halves = t.multipliers == 2 && p_.reductions.empty() &&
                        whole > 0 && waves > whole && waves - whole <= 0.5;
    return halves ? whole + kHalfTileShare : std::ceil(waves);
  }

  // Padding them to aligned starts does not help cuBLAS.
  bool HasOddLines() const {
    const int64_t of_a = p_.a.along_depth ? p_.depth : p_.rows;
    const int64_t of_b = p_.b[0].along_depth ? p_.depth : p_.columns[0];
    return p_.lanes < 8 || (of_a | of_b) % 8 != 0;
  }

  // What a step loses when all multiprocessors work. It grows with the bytes
  // that a tile takes from L2 for each product.
  static double Crowding(const Tiling& t) {
    const double rows = t.multipliers * kStrip;
    const double load = (rows + t.columns) / (rows * t.columns) * 128 / 1.5;
    return 1.5 * (load - 1) * (load - 1) / load +
           (t.cluster == 1 && t.multipliers == 2 ? 0.2 * (load - 0.98) : 0);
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
  if (t.columns % (kStrip * p.products()) != 0 || sums > 192 ||
      t.columns / p.products() % p.rotated_columns != 0 ||
      (sums > 128 && p.a.dequantize != nullptr))
    return Decline("has no tile of %d columns for it", t.columns);
  const bool grouped = p.grouping != HopperProblem::kNoGroups;
  if (t.cluster > multiprocessors) return Decline("has no clusters for it");
  if (t.parts > 1 && (grouped || !p.has_plain_epilogue() ||
                      BytesOf(kF32, t.parts * p.batches * p.rows *
                                        p.columns[0]) > kMostPartsBytes))
    return Decline(
        "splits the depth only of one small result, without groups, "
        "reductions or rotations");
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
  s.blocks = std::min<int64_t>(
      multiprocessors / t.cluster * t.cluster,
      RoundUp(static_cast<int64_t>(std::ceil(TilesOf(p, t, 1))), t.cluster));

  const int64_t slot = int64_t{t.multipliers * kStrip + t.columns} * kStepBytes;
  const int64_t stage =
      BytesOf(s.staged, int64_t{t.multipliers} * kStrip / 2 * (t.columns + 8));
  const int64_t room = device.shared_memory_per_block - kBarriersAndTiles;
  // With one stage, half of a tile waits in registers.
  const bool can_park = sums <= 128;
  s.stages = !can_park || (room - 2 * stage) / slot >=
                              std::min<int64_t>(4, StepsOf(p) + 1)
                 ? 2
                 : 1;
  s.slots = static_cast<int>(
      std::min<int64_t>((room - s.stages * stage) / slot, kMostSlots));
  s.shared_bytes = s.slots * slot + s.stages * stage + kBarriersAndTiles;

  const int warpgroups = 1 + t.multipliers + t.finishers;
  const int parked = s.stages == 1 ? t.columns * ByteWidth(s.staged) / 16 : 0;
  s.threads = warpgroups * kWarpgroup;
  s.launch_registers = 65536 / s.threads / 8 * 8;
  s.loader_registers = can_park ? 40 : 32;
  s.multiplier_registers =
      can_park ? static_cast<int>(RoundUp(sums + std::max(parked + 24, 40), 8))
               : 200;
  const int left = warpgroups * s.launch_registers - s.loader_registers -
                   t.multipliers * s.multiplier_registers;
  s.finisher_registers = std::min(left / t.finishers / 8 * 8, 168);
  if (s.finisher_registers < 80)
    return Decline("has no registers for %d finishers", t.finishers);
  return s;
}

std::vector<std::pair<Tiling, double>> TilingsOf(
    const HopperProblem& p, const Piece& piece,
    const DeviceDescription& device) {
  constexpr size_t kMostPlans = 3;
  constexpr int64_t kLeastStepsOfPart = 4;
  constexpr int kMostParts = 128;
  constexpr double kLongMicroseconds = 200;
  const CostModel model(p, piece, device);
  std::vector<std::pair<Tiling, double>> timed;
  for (const int multipliers : {2, 1}) {
    for (const int columns : {256, 192, 128, 64}) {
      // Each tile keeps its best variant, so that the plans differ in much.
      std::vector<std::pair<Tiling, double>> variants;
      const double tiles = TilesOf(p, {multipliers, columns, 1, 1, 1}, 0.5);
      const auto to_fill = static_cast<int>(std::clamp<double>(
          std::min(static_cast<double>(Multiprocessors(piece, device)) / tiles,
                   static_cast<double>(StepsOf(p)) / kLeastStepsOfPart),
          1, kMostParts));
      for (const int parts : {1, (to_fill + 1) / 2, to_fill}) {
        for (int cluster = 1; cluster <= multipliers; ++cluster) {
          for (const int finishers : {2, 1}) {
            const Tiling t = {multipliers, columns, cluster, parts, finishers};
            if (BlockShape::Of(p, t, piece, device).ok())
              variants.emplace_back(t, model.Microseconds(t));
          }
        }
      }
      if (!variants.empty())
        timed.push_back(
            std::ranges::min(variants, {}, &std::pair<Tiling, double>::second));
    }
  }
  if (timed.empty()) return {};
  std::ranges::stable_sort(timed, {}, &std::pair<Tiling, double>::second);
  const double limit = 1.12 * timed[0].second;
  while (timed.size() > kMostPlans || timed.back().second > limit)
    timed.pop_back();
  // The model cannot tell whether clusters pay, which is worth a few percent.
  if (timed[0].second > kLongMicroseconds) {
    timed.resize(std::min<size_t>(timed.size(), 2));
    for (auto [t, time] : std::vector(timed)) {
      t.cluster = t.cluster == 1 ? t.multipliers : 1;
      if (t.multipliers > 1 && BlockShape::Of(p, t, piece, device).ok())
        timed.emplace_back(t, std::max(time, model.Microseconds(t)));
    }
  }
  for (auto& [tiling, time] : timed) time = model.Slowdown(time);
  return timed;
}

}  // namespace sednn::gpu::products
