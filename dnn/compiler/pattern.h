#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "dnn/compiler/piece/piece.h"

namespace sednn {

// A combination of ops that an engine runs as one step, such as
//
//   y = conv(relu(add(mul(t, c), c)), _); genstats(y)
//
// Each statement after the first uses the value that the first names. An op
// without parentheses takes any operands, and `...` any further ones. An
// operand is one of
//
//   _  anything     t  a tensor of its user's dims     c  a smaller tensor
//   0  zero         s  one element
//
// and with a digit after it, the same value wherever it appears. `add` and
// `mul` commute. A `convert` between two ops is passed over, and one after them
// may join.
class Pattern {
 public:
  // The text is the engine's own, and must be well formed.
  explicit Pattern(std::string_view text);

  // The regions that match with the first statement at `node`.
  std::vector<Region> MatchAt(const Graph& graph, NodeId node) const;

  // Whether it matches all of the piece.
  bool Covers(const Piece& piece) const;

  struct Term {
    std::string name;
    std::vector<Term> operands;
  };

 private:
  std::string shared_;  // The name of the first statement's value.
  std::vector<Term> statements_;
};

}  // namespace sednn
