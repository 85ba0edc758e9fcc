#pragma once

#include <cstdint>
#include <map>
#include <string>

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

  // As "eng2{k1=2,k3=4}".
  std::string ToString() const;

  bool operator==(const Plan& other) const {
    return engine == other.engine && id == other.id && knobs == other.knobs;
  }
};

struct Declined {
  std::string engine;
  std::string reason;

  bool operator==(const Declined&) const = default;
};

}  // namespace sednn
