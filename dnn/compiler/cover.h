#pragma once

#include <vector>

#include "absl/status/statusor.h"
#include "dnn/compiler/match.h"

namespace sednn {

// The cheapest matches that run every node once, in the order to run them. Each
// costs what its best candidate does. Fails if a node is left with none.
absl::StatusOr<std::vector<const Match*>> Cover(const Layout& layout,
                                                const Matches& matches);

// As "; engine: reason" for each engine that declined.
std::string Reasons(const Offer& offer);

// The error for a match that every engine has declined.
absl::Status NothingRuns(const Layout& layout, const Match& match);

// The name of the last value in the region that has one, or of a later one.
std::string NameOf(const Layout& layout, const Region& region);

}  // namespace sednn
