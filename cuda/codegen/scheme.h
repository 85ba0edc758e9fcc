#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "cuda/codegen/emitter.h"
#include "dnn/compiler/engine.h"

namespace sednn::gpu {

// The ids of plans. Callers store them, so they keep their numbers.
enum class SchemeId : uint8_t {
  kLoop = 0,
  kRows = 1,
  kProduct = 2,
  kAttention = 3,
  kLaneByLane = 4,
  kUpdate = 5,
  kTiles = 6,
  kSplitRows = 7,
  kCtc = 8,
  kStagedRows = 9,
  kHopperAttention = 10,
  kSort = 11,
  kScan = 12,
  kHopperProduct = 13,
  kSkinnyProduct = 14,
  kDepthwise = 15,
  kSmallGroups = 16,
};

// A number that a plan sets. Callers store its key too.
struct Knob {
  int In(const Plan& plan) const {
    const auto found = plan.knobs.find(key);
    return found == plan.knobs.end() ? 1 : static_cast<int>(found->second);
  }

  int64_t key;
  int least;
  int most;
  bool optional = false;  // It is 1 in a plan that leaves it out.
  bool power_of_two = true;
};

// The neighbouring elements that a thread takes at once.
inline constexpr Knob kLanesKnob = {.key = 0, .least = 1, .most = 16};

// One that takes any whole number in its range.
constexpr Knob CountKnob(int64_t key, int least, int most) {
  return {.key = key, .least = least, .most = most, .power_of_two = false};
}

// A yes is 2, and a plan says no by leaving the knob out.
constexpr Knob SwitchKnob(int64_t key) {
  return {.key = key, .least = 2, .most = 2, .optional = true};
}

// One way to spread a piece over threads. It sees pieces of primitives, but for
// an anchor such as attention, which stays whole.
class Scheme {
 public:
  Scheme(SchemeId id, std::vector<Knob> knobs)
      : id_(static_cast<int64_t>(id)), knobs_(std::move(knobs)) {}
  virtual ~Scheme() = default;

  // Whether the plan is one of this scheme's, with knobs in their ranges. A
  // stored plan stays so even when `Plans` comes to prefer others.
  bool Has(const Plan& plan) const;

  // As `Engine::Fuses`.
  virtual bool Fuses(const Graph&, const Node& /*anchor*/, int /*place*/,
                     const Node& /*node*/) const {
    return false;
  }

  // As `Engine::WantedStrides`.
  virtual std::optional<Dims> WantedStrides(const LayoutQuery&) const {
    return std::nullopt;
  }

  // The plans worth timing, best guess first. There are none if the piece is
  // not of its kind, and it declines one of its kind that it cannot take.
  virtual absl::StatusOr<std::vector<Plan>> Plans(const Piece&) const {
    return std::vector<Plan>();
  }
  // The same, for a caller who wants results that repeat their bits.
  virtual absl::StatusOr<std::vector<Plan>> DeterministicPlans(
      const Piece& piece) const {
    return Plans(piece);
  }
  // Its simplest plan, for the engine that checks the others.
  virtual std::optional<Plan> PlainPlan(const Piece&) const {
    return std::nullopt;
  }
  // Declines what it cannot do.
  virtual absl::StatusOr<KernelSources> Emit(const Piece& piece,
                                             const Plan& plan) const = 0;

 protected:
  // With the values of its first knobs.
  Plan PlanWith(std::initializer_list<int64_t> values = {}) const;

  // Adds `make(n)` for the largest n up to `lanes` that can be emitted, unless
  // `plans` has it. Gives the last refusal if none can.
  absl::Status AddWidest(const Piece& piece, int lanes,
                         absl::FunctionRef<Plan(int)> make,
                         std::vector<Plan>& plans) const;
  // That plan alone, for a scheme whose only knob is its lanes.
  absl::StatusOr<std::vector<Plan>> WidestPlan(const Piece& piece) const;

 private:
  int64_t id_;
  std::vector<Knob> knobs_;
};

// Whether the piece's anchor is one that loops do not compute, such as a
// product or attention.
bool HasOwnKernel(const Piece& piece);
// Whether it is neither that nor an update.
bool IsLoop(const Piece& piece);

// Enough lanes for 16-byte accesses to the narrowest large port, but no more
// than 8 beside an output of 32 bits.
int WidestLanes(const Piece& piece);

// Those that the piece may use.
int64_t Multiprocessors(const Piece& piece, const DeviceDescription& device);

absl::StatusOr<KernelSources> Alone(absl::StatusOr<KernelSource> kernel);

// Each has a file that says how it works.
std::unique_ptr<Scheme> MakeLoopScheme();
std::unique_ptr<Scheme> MakeLaneByLaneScheme();
std::unique_ptr<Scheme> MakeTileScheme();
std::unique_ptr<Scheme> MakeRowScheme();
std::unique_ptr<Scheme> MakeStagedRowScheme(const DeviceDescription& device);
std::unique_ptr<Scheme> MakeSplitRowScheme();
std::unique_ptr<Scheme> MakeUpdateScheme();
std::unique_ptr<Scheme> MakeCtcScheme();
std::unique_ptr<Scheme> MakeSortScheme();
std::unique_ptr<Scheme> MakeScanScheme();
std::unique_ptr<Scheme> MakePlainProductScheme();
std::unique_ptr<Scheme> MakePlainAttentionScheme();
std::unique_ptr<Scheme> MakeHopperAttentionScheme(
    const DeviceDescription& device);
std::unique_ptr<Scheme> MakeHopperProductScheme(
    const DeviceDescription& device);
std::unique_ptr<Scheme> MakeSkinnyProductScheme(
    const DeviceDescription& device);
std::unique_ptr<Scheme> MakeDepthwiseScheme(const DeviceDescription& device);
std::unique_ptr<Scheme> MakeSmallGroupsScheme(const DeviceDescription& device);

}  // namespace sednn::gpu
