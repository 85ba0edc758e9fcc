#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/str_format.h"
#include "absl/types/span.h"
#include "dnn/compiler/options.h"
#include "dnn/compiler/pattern.h"
#include "dnn/compiler/piece/piece.h"
#include "dnn/compiler/piece/plan.h"
#include "stream_executor/stream_executor.h"
#include "support/thread_pool.h"

namespace sednn {

// A built plan. Thread-safe.
class Step {
 public:
  virtual ~Step() = default;

  virtual int64_t workspace_size() const { return 0; }

  // The most bytes that a block of its kernels takes, if that can be known.
  virtual std::optional<int64_t> shared_memory_size() const { return 0; }

  // What lets `Build` skip its compilation next time, if anything.
  virtual std::string binary() const { return ""; }

  // Takes an address per port of the piece. A scalar's is in host memory, and
  // is read before the call returns. An output of a loop may have the address
  // of an input that it takes element by element. Must be safe under stream
  // capture.
  virtual absl::Status Enqueue(Stream& stream, absl::Span<void* const> operands,
                               void* workspace) const = 0;
};

// Something that runs pieces on one kind of device. Thread-safe.
class Engine {
 public:
  virtual ~Engine() = default;

  virtual std::string_view name() const = 0;

  // What it would like to be asked about, besides single ops, loops, and
  // anchors with their epilogues.
  virtual absl::Span<const Pattern> patterns() const { return {}; }

  // Cheap. Gives plans, best guess first, or declines. The caller drops plans
  // whose notes `options` bar.
  virtual absl::StatusOr<std::vector<Plan>> Propose(
      const Piece& piece, const CompileOptions& options) const = 0;

  // Every id that it could build for the piece. Unless an engine knows more,
  // these are the ids and knobs that it proposes.
  virtual absl::StatusOr<std::vector<PlanFamily>> Families(
      const Piece& piece, const CompileOptions& options) const;

  // May be slow, and may still decline. `binary` is empty, or what a step of
  // this piece and plan gave; one that no longer serves is ignored.
  virtual absl::StatusOr<std::unique_ptr<Step>> Build(
      const Piece& piece, const Plan& plan, std::string_view binary) const = 0;
};

// An engine's "not this one", with the reason. The compiler keeps it for
// `Explain` and goes on; any other error stops compilation.
template <typename... Args>
absl::Status Decline(const absl::FormatSpec<Args...>& format,
                     const Args&... args) {
  return absl::UnimplementedError(absl::StrFormat(format, args...));
}

// How an engine for a few ops declines the others. `Explain` leaves it out.
inline absl::Status NotItsOp() { return absl::UnimplementedError(""); }

inline bool IsDecline(const absl::Status& status) {
  return absl::IsUnimplemented(status);
}

struct RnnAttributes;

// The `reserve_bytes` of a network on x, or 0 if it would not be taken whole in
// both directions.
using RnnReserveSize = std::function<int64_t(
    const RnnAttributes&, const TensorType& x, const CompileOptions&)>;

// All that the compiler knows of where a graph will run.
struct Target {
  // Null if it has none of that name.
  const Engine* FindEngine(std::string_view name) const {
    for (const auto& engine : engines) {
      if (engine->name() == name) return engine.get();
    }
    return nullptr;
  }

  // Makes the device current on this thread, if it is present.
  std::unique_ptr<ActivateContext> Activate() const {
    return executor == nullptr ? nullptr : executor->Activate();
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
  // Applied in order to the simplified graph; see rewrites.h.
  std::vector<
      std::function<absl::StatusOr<Graph>(const Graph&, const CompileOptions&)>>
      rewrites;
  // Applied just before layouts, since `Simplify` would undo them.
  std::vector<std::function<absl::StatusOr<Graph>(const Graph&)>> last_rewrites;
  // Unset if no engine takes networks whole.
  RnnReserveSize rnn_reserve_size;
  std::shared_ptr<const ThreadPool> pool = std::make_shared<ThreadPool>();
};

}  // namespace sednn
