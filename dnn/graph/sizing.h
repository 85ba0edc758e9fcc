// How a graph depends on its named sizes.
//
// Such a graph is an ordinary one, built at an example of each size. Beside
// that it keeps what was asked for before it became numbers, so that `AtSizes`
// can build it again. No op needs a symbolic rule for its shapes.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "dnn/graph/op.h"
#include "dnn/graph/size.h"

namespace sednn {

class Graph;

struct NamedSize {
  std::string name;  // Letters, digits and underscores.
  int64_t least = 0;
  int64_t most = kMaxElements;
  // What the graph is checked and tuned at. Unset: `most`.
  std::optional<int64_t> example;
};

// One size stands for an integer, a number or a list of one.
struct SizedAttribute {
  std::string name;
  Sizes sizes;
};
using SizedAttributes = std::vector<SizedAttribute>;

struct SizedShape {
  Sizes dims;                    // Only of an input.
  std::optional<Sizes> strides;  // Unset: the default.
};

// A node as it was given. `Infer` would fill in attributes from the example.
struct SizedCall {
  // Those of `op` that are not among `attributes`.
  std::vector<Attribute> FixedAttributes() const;

  Op op;
  SizedAttributes attributes;
};

struct Sizing {
  bool empty() const { return named.empty() && derived.empty(); }

  // Null for what does not change. Ports go by position.
  const SizedShape* OfInput(int position) const;
  const SizedCall* OfNode(NodeId id) const;
  const SizedShape* OfOutput(int position) const;

  std::vector<NamedSize> named;
  // Names for sizes that follow from those.
  std::vector<std::pair<std::string, Size>> derived;
  // The graph is valid only where none of these is 0.
  Sizes conditions;
  // Of the named and the derived sizes, in this graph.
  SizeValues values;

  std::map<int, SizedShape> inputs;
  std::map<NodeId, SizedCall> calls;
  std::map<int, SizedShape> outputs;
};

// `op` with `attributes`, and the numbers that `evaluate` gives for `sized`.
absl::StatusOr<Op> WithSizes(
    const Op& op, std::vector<Attribute> attributes,
    const SizedAttributes& sized,
    absl::FunctionRef<absl::StatusOr<Dims>(const Sizes&)> evaluate);

// The graph for these values of its named sizes, which become derived ones.
// Each must be given, and lie in its range.
absl::StatusOr<Graph> AtSizes(const Graph& graph, const SizeValues& sizes);

// Adds to `sizes` those that stand alone as a dim of input `position`, given
// the dims of its tensor. One that `sizes` has must agree.
absl::Status ReadSizes(const Graph& graph, int position,
                       absl::Span<const int64_t> dims, SizeValues& sizes);

// The weights, by position, on which work would change with the sizes. That of
// the others can be done once for all sizes.
std::set<int> WeightsOfSizedWork(const Graph& graph);

// As "batch=2, length=100".
std::string ToString(const SizeValues& sizes);

}  // namespace sednn
