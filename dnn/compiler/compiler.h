// The one path from a graph to something that runs:
//
//   simplify -> rewrite -> assign layouts -> match -> tune -> cover -> schedule
#pragma once

#include <memory>
#include <set>
#include <vector>

#include "absl/status/statusor.h"
#include "dnn/compiler/executable.h"
#include "dnn/compiler/options.h"
#include "dnn/compiler/target.h"

namespace sednn {

// Thread-safe.
absl::StatusOr<Executable> Compile(const Target& target, const Graph& graph,
                                   const CompileOptions& options = {});

// What the compilations of one graph at different sizes share.
struct Precedence {
  // The weights, by position, on which no work is done in `Bind`.
  std::set<int> unfolded;
  // The regions and engines of the first that fits are used without a search.
  std::vector<std::shared_ptr<const Program>> programs;
};

// For a graph from `AtSizes`.
absl::StatusOr<Executable> CompileLike(const Target& target, const Graph& graph,
                                       const CompileOptions& options,
                                       const Precedence& precedence);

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
