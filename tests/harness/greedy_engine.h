#pragma once

#include <functional>

#include "dnn/compiler/engine.h"

namespace sednn {

// Fuses all that the compiler can put around an anchor or an update, and runs
// such a piece on the host, through the reference. It fails the test if an
// output overlaps an input, unless an update works in place.
class GreedyEngine final : public Engine {
 public:
  std::string_view name() const override { return "greedy"; }

  bool Fuses(const Graph&, const Node&, int place,
             const Node& node) const override {
    return place != kSibling && fuses(place, node);
  }

  absl::StatusOr<std::vector<Plan>> Propose(
      const Piece& piece, const CompileOptions&) const override;
  absl::StatusOr<std::unique_ptr<Step>> Build(const Piece& piece, const Plan&,
                                              std::string_view) const override;

  // A test may narrow what it asks for, and what it then takes.
  std::function<bool(int place, const Node&)> fuses = [](int, const Node&) {
    return true;
  };
  std::function<absl::Status(const Piece&)> screen = [](const Piece&) {
    return absl::OkStatus();
  };
};

}  // namespace sednn
