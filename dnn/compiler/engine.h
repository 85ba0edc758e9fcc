#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "dnn/compiler/options.h"
#include "dnn/compiler/pattern.h"
#include "dnn/compiler/piece/decline.h"
#include "dnn/compiler/piece/layout_query.h"
#include "dnn/compiler/piece/piece.h"
#include "dnn/compiler/piece/plan.h"
#include "stream_executor/stream_executor.h"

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

  // How many kernels sednn had to compile to build it.
  virtual int kernels_compiled() const { return 0; }

  // How many runs can share a launch if the piece is built as `batched`. Such a
  // step takes the operands of up to so many, one run after another. None of
  // them may write what another uses.
  virtual int batch_capacity() const { return 1; }

  // Takes an address per port of the piece. A scalar's is in host memory, and
  // is read before the call returns. An output of a loop may have the address
  // of an input that it takes element by element, and an update's result that
  // of its first operand. Must be safe under stream capture.
  virtual absl::Status Enqueue(Stream& stream, absl::Span<void* const> operands,
                               void* workspace) const = 0;
};

// Gives a graph with the same ports and results. See rewrites.h.
using Rewrite =
    std::function<absl::StatusOr<Graph>(const Graph&, const CompileOptions&)>;

// Something that runs pieces on one kind of device. Thread-safe.
class Engine {
 public:
  // The places, for `Fuses`, of what follows an anchor, and of a later anchor
  // that shares an operand with it.
  static constexpr int kEpilogue = -1;
  static constexpr int kSibling = -2;

  virtual ~Engine() = default;

  virtual std::string_view name() const = 0;

  // The next five say what the engine wants of the compiler. One that
  // `CompileOptions::engines` leaves out is not asked.

  // Applied in order to the simplified graph, before the target's own.
  virtual std::vector<Rewrite> rewrites() const { return {}; }

  // The strides in which it wants a tensor: `query.strides` to take it as it
  // lies, or others, without overlap, which cost an operand a copy. The first
  // engine that answers decides for all. If none does, layout_rules.h decides.
  virtual std::optional<Dims> WantedStrides(const LayoutQuery&) const {
    return std::nullopt;
  }

  // Every engine is asked about single ops, loops, and anchors with a short
  // chain of pointwise ops. These add exact combinations, such as two products
  // and their gate.
  virtual absl::Span<const Pattern> patterns() const { return {}; }

  // Whether a piece may grow from `anchor`, which is an anchor or an update, to
  // hold `node`. `place` is one of those two, or the position of the operand
  // whose prologue the node would join. The compiler then offers the largest
  // such pieces, and `AnchorView` reads those with one anchor. A yes binds
  // `Propose` to nothing.
  virtual bool Fuses(const Graph&, const Node& /*anchor*/, int /*place*/,
                     const Node& /*node*/) const {
    return false;
  }

  // A loop stops growing at a node that no engine could hold in one.
  virtual bool HoldsInLoop(const Graph&, const Node& /*node*/,
                           const Node& /*root*/) const {
    return true;
  }

  // Whether `Propose` takes its plans from the lists in `options.heuristics`.
  // If not, its fallbacks count as list `kFallback`, and its other plans as
  // both `kA` and `kB`.
  virtual bool follows_heuristics() const { return false; }

  // Whether `Build` declines all that a plan cannot do, so that a plan may be
  // tried on a piece for which it was not proposed.
  virtual bool builds_any_plan_safely() const { return false; }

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

}  // namespace sednn
