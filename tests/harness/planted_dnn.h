// A host plugin with an engine whose plans behave, or misbehave, as they are
// told.
#pragma once

#include <atomic>
#include <functional>
#include <string>
#include <vector>

#include "dnn/compiler/target.h"
#include "dnn/dnn_support.h"

namespace sednn {

// A planted plan's id says how it behaves. Each negates floats, or pools
// them in windows of one.
enum Behavior : uint8_t {
  kQuick,
  kSlow,
  kWrong,
  kOverruns,
  kUnbuildable,
  kGreedy,  // Slow too. It takes 4,096 bytes of workspace and 1,024 shared.
  kVaries,
  kOverrunsWorkspace,
  kCompiles,  // It has a binary of 256 KiB.
  kLucky,     // Slow, but for its first two runs.
  kUnlucky,   // Quick, but for its first two runs.
  kWritesItsInput,
  kWrongBelowZero,
  kWrongIndices,
  kRoundsToTf32,  // Or so it says.
  kDropsNan,
  kLooksHopeless,  // Quick, but it compiles and has a bad estimate.
  // Slow unless its first input lies where it did in the call before, and the
  // opposite. They compute nothing.
  kLikesWarmInput,
  kLikesColdInput,
};

inline constexpr std::string_view kNegation =
    "input x: f32[64]\noutput y = neg(x)";

// The host engine checks the planted one.
class PlantedDnn final : public dnn::DnnSupport {
 public:
  explicit PlantedDnn(std::vector<Behavior> behaviors,
                      std::string key = "a device", std::string revision = "");

  absl::Status Init() override { return absl::OkStatus(); }
  absl::StatusOr<dnn::VersionInfo> GetVersion() override {
    return dnn::VersionInfo();
  }

  // Called for each plan that is built with no binary.
  std::function<void()> on_compile = [] {};
};

}  // namespace sednn
