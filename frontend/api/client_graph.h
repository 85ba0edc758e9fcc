// What the public classes share: a graph's state, and the form of errors.
#pragma once

#include <mutex>

#include "cudnn_frontend/error.h"
#include "frontend/core/staged_graph.h"

namespace sednn::frontend {

// Every `StagedGraph` behind a public `Graph` is one of these.
struct ClientGraph : StagedGraph {
  static ClientGraph& Of(const std::shared_ptr<StagedGraph>& staged) {
    return static_cast<ClientGraph&>(*staged);
  }

  // Traces its score modifications, and gives any fault.
  absl::Status Ready() {
    const absl::Status traced = fault.ok() ? Trace() : fault;
    return fault.ok() ? traced : fault;  // One of them may have added it.
  }

  // What `Graph::tensor` gave, whether or not a node uses it.
  std::vector<TensorPtr> made;
  // The first of a call that has no error to return.
  absl::Status fault;
  // Copies share it, as they share their lists of plans. A score modification
  // takes it again.
  std::shared_ptr<std::recursive_mutex> mutex =
      std::make_shared<std::recursive_mutex>();
};

fe::error_t ToError(const absl::Status& status);

}  // namespace sednn::frontend
