#pragma once

#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "dnn/compiler/piece/piece.h"

namespace sednn {

// A piece as a kernel with a main loop sees it: what to compute while loading
// each operand, the op itself, and what to compute before storing. In
//
//   p = matmul(convert(a), w)
//   output y = gelu(add(p, broadcast(bias)))
//   output amax = reduce_amax(y)
//
// the anchor is `matmul`, the prologues are {convert} and {}, and the epilogue
// is {broadcast, add, gelu, reduce_amax}. Each list is in the graph's order and
// leaves out constants.
class AnchorView {
 public:
  // One op of a chain.
  struct Link {
    const Node* node;
    ValueId other = kNone;  // Of a binary op: the operand that is no link's.

    std::string_view name() const;
  };

  // Declines a piece with two anchors. In one with none, `Piece::Head` stands
  // in: an update, say, with the loop that it ends as its prologue.
  static absl::StatusOr<AnchorView> Of(const Piece& piece);

  const Node& anchor() const { return *anchor_; }

  // The ops that compute the anchor's operand at this position. Empty if that
  // is a port or a constant. An op that serves two operands is in both lists.
  const std::vector<const Node*>& prologue(int operand) const {
    return prologues_[operand];
  }

  // All other ops: those that use the anchor's results, and those that compute
  // their other operands. It may hold views, reductions and updates, and any of
  // its results, or the anchor's, may be an output of the piece.
  const std::vector<const Node*>& epilogue() const { return epilogue_; }

  // For engines that fuse little. Each declines, and names the op in the way.

  // Whether there is no prologue, and the epilogue holds only pointwise ops of
  // the anchor's dims.
  absl::Status CheckPointwise() const;
  // The same, where each op takes the result before it and at most one other
  // operand, and only the last result is stored.
  absl::StatusOr<std::vector<Link>> AsChain() const;

 private:
  explicit AnchorView(const Piece& piece)
      : graph_(piece.graph), anchor_(&piece.Head()) {}

  Graph graph_;
  const Node* anchor_;
  std::vector<std::vector<const Node*>> prologues_;
  std::vector<const Node*> epilogue_;
};

}  // namespace sednn
