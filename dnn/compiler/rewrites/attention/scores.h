// Reads the first half of a spelled-out attention: from q kᵀ to the softmax.
#pragma once

#include <cmath>
#include <optional>
#include <vector>

#include "dnn/compiler/rewrites/attention/source.h"

namespace sednn::spelled {

// A step that adds `bias` to the scores, or without one is select(visible,
// scores, fill). Both are set for a bias that is select(visible, 0, fill).
struct ScoreTerm {
  bool is_mask() const { return visible && fill == -INFINITY; }

  std::optional<Source> bias;
  std::optional<Source> visible;
  double fill = 0;
};

// The softmax of cap tanh(scale q kᵀ), or of scale q kᵀ, after `terms`.
struct Scores {
  int64_t count() const { return Product(exponentials.place.dims); }
  // How many terms there are up to the last select of a finite fill. These must
  // keep their order, and the rest may take any.
  size_t OrderedTerms() const;

  ValueId product = kNone;
  Source q;
  Source k;
  int64_t head_size = 0;
  double scale = 1;  // Without the factors of q and k.
  // One number that is known only at run time, and also scales the scores.
  std::optional<Source> variable_scale;
  bool divides = false;  // By that.
  std::optional<double> cap;
  Source tanh;  // With a cap.
  std::vector<ScoreTerm> terms;

  // The result of the op `softmax`, or else exp(x - max(x)).
  Source exponentials;
  bool is_one_op = false;
  // The softmax's dims, with the queries and the keys moved last. Places count
  // row-major positions in these.
  Dims dims;
};

// How the softmax's axes before the queries are ordered in `Scores::dims`.
enum class AxisOrder : uint8_t {
  kAsWritten,
  // Those along which the keys repeat come last, as heads that share keys do.
  // JAX puts the heads of a group on the first axis.
  kSharedKeysLast,
};

// `node` is a softmax, or the `exp` of one that is decomposed.
std::optional<Scores> ReadScores(const Graph& graph, const Node& node,
                                 AxisOrder order);

// The mask and the fill of a bias that is select(visible, 0, fill).
ScoreTerm ReadBias(const Graph& graph, const Source& bias);

}  // namespace sednn::spelled
