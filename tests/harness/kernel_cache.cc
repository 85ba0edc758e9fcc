#include "tests/harness/kernel_cache.h"

#include <cstdlib>
#include <filesystem>

#include "support/file.h"
#include "support/hash.h"
#include "tests/harness/harness.h"

namespace sednn {

absl::StatusOr<std::string> CachedKernel(
    std::string_view key,
    absl::FunctionRef<absl::StatusOr<std::string>()> compile) {
  static const char* const kept = std::getenv("SEDNN_TEST_KERNELS");
  static const auto& folder = *new std::string(kept ? kept : FreshDirectory());
  std::string path = absl::StrCat(folder, "/", StableHash(key));
  if (std::filesystem::exists(path)) return path;
  ASSIGN_OR_RETURN(const std::string bytes, compile());
  RETURN_IF_ERROR(WriteFile(path, bytes));
  return path;
}

}  // namespace sednn
