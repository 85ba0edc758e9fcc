// Finds the sets of nodes that might run as one step.
//
// A region's last node is its root, and its step runs at the root's position.
// Whoever else uses the results of its nodes comes after the root. So any
// regions that do not overlap can run in the order of their roots.
#pragma once

#include <vector>

#include "absl/status/statusor.h"
#include "dnn/compiler/layout.h"
#include "dnn/compiler/piece/piece.h"

namespace sednn {

// Ascending, and without constants.
using Region = std::vector<NodeId>;

// Whether a set of nodes that was found elsewhere keeps to that, and to
// aliases.
bool CanRunAsOne(const Layout& layout, const Region& region);

// Each is an anchor and a path of pointwise ops from it to `root`.
std::vector<Region> ChainsEndingAt(const Layout& layout, NodeId root);

// The largest regions that one loop could compute with little repeated work:
// with the root's results alone, with others on the way, and with others that
// read the same tensors.
std::vector<Region> LoopsEndingAt(const Layout& layout, NodeId root);

// A region as a piece, with the value of the whole graph behind each port.
struct Cut {
  Piece piece;
  std::vector<ValueId> inputs;
  std::vector<ValueId> outputs;
};
absl::StatusOr<Cut> CutOut(const Layout& layout, const Region& region);

}  // namespace sednn
