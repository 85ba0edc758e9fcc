// The one path from a graph to something that runs:
//
//   simplify -> rewrite -> assign layouts -> match -> tune -> cover -> schedule
#pragma once

#include <vector>

#include "absl/status/statusor.h"
#include "dnn/compiler/executable.h"
#include "dnn/compiler/options.h"
#include "dnn/compiler/target.h"

namespace sednn {

// Thread-safe.
absl::StatusOr<Executable> Compile(const Target& target, const Graph& graph,
                                   const CompileOptions& options = {});

// The plans of the graph's costliest piece, best guess first, for
// `CompileOptions::plan`. Some may fail to build. Empty if no step is needed.
// `ops`, if given, gets those of the piece.
absl::StatusOr<std::vector<Plan>> ListPlans(
    const Target& target, const Graph& graph,
    const CompileOptions& options = {},
    std::vector<std::string>* ops = nullptr);

// What every allowed engine could build for that piece.
absl::StatusOr<std::vector<PlanFamily>> ListPlanFamilies(
    const Target& target, const Graph& graph,
    const CompileOptions& options = {});

}  // namespace sednn
