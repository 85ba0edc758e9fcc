#pragma once

#include "dnn/compiler/target.h"

namespace sednn {

// Proposes what another engine does, which it borrows.
class ForwardingEngine : public Engine {
 public:
  explicit ForwardingEngine(const Engine& engine) : engine_(engine) {}

  std::string_view name() const override { return engine_.name(); }
  absl::Span<const Pattern> patterns() const override {
    return engine_.patterns();
  }
  std::vector<Rewrite> rewrites() const override { return engine_.rewrites(); }
  std::optional<Dims> WantedStrides(const LayoutQuery& query) const override {
    return engine_.WantedStrides(query);
  }
  bool Fuses(const Graph& graph, const Node& anchor, int place,
             const Node& node) const override {
    return engine_.Fuses(graph, anchor, place, node);
  }
  bool follows_heuristics() const override {
    return engine_.follows_heuristics();
  }

  absl::StatusOr<std::vector<Plan>> Propose(
      const Piece& piece, const CompileOptions& options) const override {
    return engine_.Propose(piece, options);
  }

 protected:
  bool is_vendors() const { return name().starts_with("cu"); }

  const Engine& engine_;
};

// The target with each engine wrapped, and no checker.
template <typename Wrap>
Target WithWrappedEngines(const Target& target, Wrap wrap) {
  Target wrapped = {.device = target.device,
                    .executor = target.executor,
                    .key = target.key,
                    .rewrites = target.rewrites,
                    .last_rewrites = target.last_rewrites,
                    .rnn_reserve_size = target.rnn_reserve_size,
                    .pool = target.pool};
  for (const auto& engine : target.engines)
    wrapped.engines.push_back(wrap(*engine));
  return wrapped;
}

}  // namespace sednn
