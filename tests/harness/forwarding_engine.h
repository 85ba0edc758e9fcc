#pragma once

#include "dnn/compiler/engine.h"

namespace sednn {

// Proposes what another engine does, which it borrows.
class ForwardingEngine : public Engine {
 public:
  explicit ForwardingEngine(const Engine& engine) : engine_(engine) {}

  std::string_view name() const override { return engine_.name(); }
  absl::Span<const Pattern> patterns() const override {
    return engine_.patterns();
  }

  absl::StatusOr<std::vector<Plan>> Propose(
      const Piece& piece, const CompileOptions& options) const override {
    return engine_.Propose(piece, options);
  }

 protected:
  bool is_vendors() const { return name().starts_with("cu"); }

  const Engine& engine_;
};

}  // namespace sednn
