// Finds the sets of nodes that might run as one step.
//
// A region's last node is its root, and its step runs at the root's position.
// Any other step that uses the results of its nodes comes after the root. So
// any regions that do not overlap can run in the order of their roots.
#pragma once

#include <functional>
#include <set>
#include <vector>

#include "absl/status/statusor.h"
#include "dnn/compiler/layout.h"
#include "dnn/compiler/piece/piece.h"

namespace sednn {

class Engine;

// Whether a pattern's match keeps to that order, and reads no aliased input
// after it was overwritten.
bool CanRunAsOne(const Layout& layout, const Region& region);

// Each is an anchor and a path of pointwise ops from it to `root`.
std::vector<Region> ChainsEndingAt(const Layout& layout, NodeId root);

// The largest regions that one loop could compute with little repeated work:
// one that stores only the root's results, one that also stores values on the
// way there, and one that also takes nearby ops which read the same tensors.
// `admits` may keep nodes out of them.
std::vector<Region> LoopsEndingAt(
    const Layout& layout, NodeId root,
    const std::function<bool(NodeId)>& admits = nullptr);

// The largest loop that takes whole rows: it holds all reductions over one set
// of rows, and applies their results to the elements, as a softmax or a norm
// that is spelled out does. Empty unless `root` follows such a reduction, and
// its rows are contiguous or short. A root that is a reduction also takes
// the nearby ones over its rows, however they lie.
Region RowLoopEndingAt(const Layout& layout, NodeId root);

// Up to five regions that grow from an anchor or an update through the nodes
// that `engine` fuses: with its siblings and the longest epilogue, with the
// part of those before the first reduction or update, and with none; each with
// and without prologues. None for any other node, or for a sibling that the
// regions of an earlier anchor hold.
std::vector<Region> RegionsAround(const Layout& layout, NodeId anchor,
                                  const Engine& engine);

// Work on weights is done once, at bind. But weights that it would widen stay
// as they are if `engine` can decode them as it reads them, which saves
// bandwidth.
void KeepWeightsNarrow(Layout& layout, const Engine& engine);

// The largest loop that holds none of `ends` besides its root, and so can
// follow the regions that store their results. It may be the root alone.
Region LoopAfter(const Layout& layout, NodeId root,
                 const std::set<NodeId>& ends);

// A region as a piece, with the value of the whole graph behind each port.
struct Cut {
  Piece piece;
  std::vector<ValueId> inputs;
  std::vector<ValueId> outputs;
};
absl::StatusOr<Cut> CutOut(const Layout& layout, const Region& region);

}  // namespace sednn
