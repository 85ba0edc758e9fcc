// What a compilation chose for a graph with named sizes, so that one at other
// sizes can choose the same without a search.
#pragma once

#include <string>
#include <vector>

#include "dnn/compiler/piece/piece.h"

namespace sednn {

struct Layout;

struct Outline {
  // One try at matching. All but the last end by decomposing composites.
  struct Round {
    std::string structure;  // From `StructureOf`.
    std::vector<NodeId> decomposed;
  };

  std::vector<Round> rounds;    // Empty if there is no outline.
  std::vector<Region> regions;  // By instruction, in the last round's graph.
};

// Equal for layouts with the same ops, edges and aliasing, whatever their
// sizes. A set of regions that covers one then covers the other.
std::string StructureOf(const Layout& layout);

}  // namespace sednn
