#pragma once

#include "dnn/calls/translator.h"
#include "dnn/dnn_graph.h"
#include "support/status.h"

namespace sednn::dnn {

// The last step of XLA's graph builders: the graph, prepared and built.
inline absl::StatusOr<DnnGraph> BuildGraph(DnnSupport& dnn, Translator&& t,
                                           bool deterministic = false) {
  ASSIGN_OR_RETURN(Graph graph, std::move(t).Finish());
  DnnGraph built(std::move(graph));
  RETURN_IF_ERROR(built.Prepare(dnn, {.require_determinism = deterministic}));
  RETURN_IF_ERROR(built.Build(dnn, std::nullopt));
  return built;
}

}  // namespace sednn::dnn
