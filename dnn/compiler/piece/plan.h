#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace sednn {

// One way to run a piece. Engine, id and knobs name it in any process that has
// the same device and libraries; the rest are the engine's notes on it.
struct Plan {
  std::string engine;
  int64_t id = 0;
  std::map<int64_t, int64_t> knobs;

  bool deterministic = true;
  bool tf32 = false;
  // General and slow: used when nothing else is offered, and never timed.
  bool fallback = false;
  // A guess at its time over the roofline, for when it is not timed.
  double slowdown = 1;
  // It is known to run near the roofline. With tuning off, the engines after
  // its own are then not asked about the piece, which saves compile time.
  bool settles = false;
  // Building it compiles a kernel anew for each set of sizes.
  bool compiles_per_shape = false;

  // What it does to numbers and how it behaves, such as "TENSOR_CORE" or
  // "RUNTIME_COMPILATION". Every engine uses the names of `dnn::PlanNotes`.
  std::set<std::string> notes;

  // As "eng2_k1=2_k3=4", which is what filters match.
  std::string Name() const;
  // As "eng2{k1=2,k3=4}".
  std::string ToString() const;

  bool operator==(const Plan& other) const {
    return engine == other.engine && id == other.id && knobs == other.knobs;
  }
};

std::string ToJson(const Plan& plan);
absl::StatusOr<Plan> PlanFromJson(std::string_view json);

// The plans that share an id.
struct PlanFamily {
  Plan plan;  // With its notes, and without knobs.
  // The values that each may take. Not every combination builds.
  std::map<int64_t, std::set<int64_t>> knobs;
};

// The lists in which an engine may rank its plans: by a quick model, by a
// careful one, and the general plans. See `Engine::follows_heuristics`.
enum class Heuristic : uint8_t { kA, kB, kFallback };

struct Declined {
  std::string engine;
  std::string reason;

  bool operator==(const Declined&) const = default;
};

}  // namespace sednn
