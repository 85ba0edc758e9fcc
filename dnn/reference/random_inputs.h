#pragma once

#include <cstdint>
#include <vector>

#include "dnn/graph/graph.h"
#include "dnn/graph/tensor.h"

namespace sednn {

// Seeded, signed data that is valid for the ops that use each input: indices
// in range, variances above zero, and weights scaled so that a deep model stays
// finite.
class RandomInputs {
 public:
  explicit RandomInputs(Graph graph, uint64_t seed = 1);

  // The values of an input, which repeat with a prime period if it is large.
  std::vector<double> Pattern(int input) const;

  Tensor Make(int input) const {
    return {graph_.inputs()[input].type, Pattern(input)};
  }
  std::vector<Tensor> MakeAll() const;

 private:
  Graph graph_;
  uint64_t seed_;
  std::vector<std::optional<Range>> ranges_;  // By value.
};

}  // namespace sednn
