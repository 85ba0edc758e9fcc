#pragma once

#include <string_view>

#include "absl/status/statusor.h"
#include "dnn/compiler/executable.h"
#include "dnn/compiler/target.h"

namespace sednn {

// Whether `bytes` start as `Executable::Serialize` makes them.
bool LooksLikeExecutable(std::string_view bytes);

// Builds the saved plans again, with no search. If they were made for another
// device or other library versions, or no longer build, it compiles the graph
// inside within the saved workspace size; or gives `FailedPrecondition`.
absl::StatusOr<Executable> LoadExecutable(const Target& target,
                                          std::string_view bytes,
                                          const LoadOptions& options);

}  // namespace sednn
