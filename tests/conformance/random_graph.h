#pragma once

#include "dnn/graph/graph.h"

namespace sednn {

// A small, valid f64 graph with odd strides, views, weights, scalars and
// aliases. In f64 the reference can hold any mix of ops to a tight tolerance.
Graph RandomGraph(int seed);

}  // namespace sednn
