// The rules for where sednn should be faster than XLA.
#pragma once

#include <string>

#include "dnn/graph/graph.h"

namespace sednn::hlo {

// Empty if it should be. Attention in the graph must be recognized already.
std::string WhyNoGain(const Graph& graph);

}  // namespace sednn::hlo
