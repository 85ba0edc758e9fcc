#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "dnn/compiler/engine.h"
#include "support/thread_pool.h"

namespace sednn {

struct RnnAttributes;

// The `reserve_bytes` of a network on x, or 0 if it would not be taken whole in
// both directions.
using RnnReserveSize = std::function<int64_t(
    const RnnAttributes&, const TensorType& x, const CompileOptions&)>;

// Makes the device current on this thread. Null for no executor.
inline std::unique_ptr<ActivateContext> Activate(
    const StreamExecutor* executor) {
  return executor == nullptr ? nullptr : executor->Activate();
}

// All that the compiler knows of where a graph will run.
struct Target {
  // Null if it has none of that name.
  const Engine* FindEngine(std::string_view name) const {
    for (const auto& engine : engines) {
      if (engine->name() == name) return engine.get();
    }
    return nullptr;
  }

  // Those that `options` allow, in order.
  std::vector<const Engine*> AllowedEngines(
      const CompileOptions& options) const {
    std::vector<const Engine*> allowed;
    for (const auto& engine : engines) {
      if (options.Allows(engine->name())) allowed.push_back(engine.get());
    }
    return allowed;
  }

  std::unique_ptr<ActivateContext> Activate() const {
    return sednn::Activate(executor);
  }

  DeviceDescription device;
  // Null for a described device, whose steps build but cannot run.
  StreamExecutor* executor = nullptr;
  // Names the device and libraries that plans and binaries are good for.
  std::string key;
  // Changes with the engines' code, so that cached verdicts on it go stale.
  std::string revision;
  // Of two equal estimates, the earlier engine's wins.
  std::vector<std::unique_ptr<const Engine>> engines;
  // The engine whose results a timed plan must match, if any.
  const Engine* checker = nullptr;
  // Applied in order, after those that the engines want; see rewrites.h.
  std::vector<Rewrite> rewrites;
  // Applied just before layouts, since `Simplify` would undo them.
  std::vector<std::function<absl::StatusOr<Graph>(const Graph&)>> last_rewrites;
  // Unset if no engine takes networks whole.
  RnnReserveSize rnn_reserve_size;
  std::shared_ptr<const ThreadPool> pool = std::make_shared<ThreadPool>();
};

}  // namespace sednn
