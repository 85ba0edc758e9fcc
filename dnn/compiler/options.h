#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/time/time.h"
#include "dnn/compiler/piece/plan.h"
#include "stream_executor/allocator.h"

namespace sednn {

enum class Tuning : uint8_t {
  kOff,      // Cached results, else a roofline estimate.
  kDefault,  // Times each engine's most promising plans.
  kFull,     // Times all of them.
};

struct CompileOptions {
  Tuning tuning = Tuning::kDefault;

  // Bars plans whose results vary between runs, and chooses among the rest by
  // rule, whatever `tuning` says, so that every process makes the same choice.
  bool deterministic = false;

  // Lets f32 products round their operands to 10 bits of mantissa.
  bool allow_tf32 = true;

  // Refuses a graph that needs a fallback: a plain kernel, or a plan that a
  // vendor keeps for when nothing else works.
  bool strict = false;

  // NaN and infinities go exactly where the ops' definitions put them, and no
  // padding, page entry or offset is trusted. Off, vendors' kernels may skip
  // that care, which is faster for some fusions; docs/graphs.md lists them.
  bool strict_numerics = true;

  // The most scratch memory that one step may ask for. Negative: none is
  // set, but one that grows with the square of a length may take only an eighth
  // of the device.
  int64_t workspace_limit = -1;

  // What the caller promises of every operand's address: a power of two. Below
  // 16, operands are copied before they go to a vendor library.
  int alignment = 16;

  // Unset: $SEDNN_CACHE, else sednn in the user's cache folder. Empty: none.
  std::optional<std::string> cache_directory;

  // A compilation that adds to the cache then removes the entries that were
  // used longest ago, down to this many bytes. Negative: no limit.
  int64_t cache_size_limit = int64_t{1} << 30;

  // Refuses a graph for which anything would be timed or compiled.
  bool require_cached = false;

  // The lists that plans are taken from, in this order.
  std::vector<Heuristic> heuristics = {Heuristic::kA, Heuristic::kFallback};

  // Vendor plans are made for this many of a GPU's multiprocessors. 0: for all.
  int sm_count = 0;

  // Kernels take sizes as arguments, so that graphs which differ in batch or
  // length share them. They may be slower.
  bool dynamic_shapes = false;

  // A plan that compiles anew for each set of sizes is used only for a piece
  // that has no other. Named sizes imply this and `dynamic_shapes`.
  bool avoid_recompiling = false;

  // Pieces that tuning has not reached by then, costliest first, are estimated.
  absl::Duration tuning_budget = absl::Minutes(10);

  // The engines that may be used, by name. Empty: all.
  std::vector<std::string> engines;

  // One of `ListPlans`, for the costliest piece. The rest follow by rule.
  std::optional<Plan> plan;

  // Gives tuning its buffers. Unset: the executor does.
  Allocator allocator;

  // Called as pieces are tuned.
  std::function<void(int done, int total)> progress;

  // Asked every 20 ms or so, from any thread, in every stage of a compilation.
  // Once it says yes, the result is `Cancelled`. What was tuned by then stays
  // in the cache.
  std::function<bool()> cancelled;

  bool Allows(std::string_view engine) const {
    return engines.empty() || std::ranges::count(engines, engine) > 0;
  }
};

// For what `Executable::At` does the first time that it gets some sizes.
struct SpecializeOptions {
  // As in `Executable::Bind`, for sizes that cannot share the folded weights.
  Allocator allocator;
  std::function<bool()> cancelled;  // As in `CompileOptions`.
};

struct LoadOptions {
  // Refuses an executable that would have to be compiled again.
  bool strict = false;
  // Lets that compilation pass the saved workspace size, if nothing fits it.
  bool may_grow_workspace = false;
  // For that compilation, as in `CompileOptions`.
  std::optional<std::string> cache_directory;
  std::function<bool()> cancelled;
};

}  // namespace sednn
