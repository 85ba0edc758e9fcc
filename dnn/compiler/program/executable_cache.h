#pragma once

#include <optional>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "dnn/compiler/executable.h"
#include "dnn/compiler/options.h"
#include "support/lru_cache.h"

namespace sednn {

// Equal for compilations whose executables can stand in for each other.
std::string ExecutableKey(const Graph& graph, const CompileOptions& options);

// Keeps the executables that were used last. An entry is one, or holds one.
// Evicting it is safe at any time, since queued work and CUDA graphs keep what
// they need of an executable. Thread-safe.
template <typename Entry = Executable>
class ExecutableCache : public LruCache<Entry> {
 public:
  using LruCache<Entry>::LruCache;

  // No lock is held while it compiles. Threads that do so at once all get the
  // first one's entry.
  absl::StatusOr<Entry> Get(
      const std::string& key,
      absl::FunctionRef<absl::StatusOr<Entry>()> compile) {
    if (std::optional<Entry> known = this->Find(key)) return *std::move(known);
    absl::StatusOr<Entry> entry = compile();
    if (!entry.ok()) return entry;
    this->Insert(key, *entry);
    return this->Find(key).value_or(*std::move(entry));
  }
};

}  // namespace sednn
