#pragma once

#include <optional>

#include "dnn/compiler/rewrites/attention/source.h"

namespace sednn::spelled {

// The number n >= 0, if the graph computes `visible` from positions as
// key <= query + n. `frame` is [B, H, Sq, Skv].
std::optional<int64_t> LookaheadOf(const Graph& graph, const Source& visible,
                                   const Dims& frame);

}  // namespace sednn::spelled
