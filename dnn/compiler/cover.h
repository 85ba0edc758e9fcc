#pragma once

#include <vector>

#include "absl/status/statusor.h"
#include "dnn/compiler/match.h"

namespace sednn {

// The matches that run every node once, in the order to run them. It leaves as
// few ops as it can to pieces that were not timed, and then takes the least
// total time. Fails if a node is left with no match.
absl::StatusOr<std::vector<const Match*>> Cover(const Layout& layout,
                                                const Matches& matches);

// The error for a match that every engine has declined.
absl::Status NothingRuns(const Layout& layout, const Match& match);

}  // namespace sednn
