#pragma once

#include <vector>

#include "dnn/graph/graph.h"
#include "dnn/graph/tensor.h"

namespace sednn {

// The tests use the seeds below this.
inline constexpr int kRandomGraphs = 1000;

struct RandomGraph {
  Graph graph;
  std::vector<Tensor> inputs;
};

// A small, valid graph of any ops and types, with odd sizes and strides,
// weights, scalars and aliases. On these inputs, what one op hands to the next
// is exact or else f64, so the results are as close to the reference as one
// op's would be.
RandomGraph MakeRandomGraph(int seed);

}  // namespace sednn
