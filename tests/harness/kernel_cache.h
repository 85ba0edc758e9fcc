// Most of the time of the tests without a GPU goes to compiling kernels, of
// which a change touches few. So they are kept in $SEDNN_TEST_KERNELS, if that
// is set.
#pragma once

#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"

namespace sednn {

// The path of a file with what `compile` gives. `key` must hold all that this
// depends on. Threads and processes may ask for one key at once.
absl::StatusOr<std::string> CachedKernel(
    std::string_view key,
    absl::FunctionRef<absl::StatusOr<std::string>()> compile);

}  // namespace sednn
