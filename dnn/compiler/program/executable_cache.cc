#include "dnn/compiler/program/executable_cache.h"

#include "absl/strings/str_cat.h"
#include "dnn/compiler/tuning/tuning_cache.h"

namespace sednn {

std::string ExecutableKey(const Graph& graph, const CompileOptions& options) {
  std::string key = absl::StrCat(
      graph.Fingerprint(), "|", ConstraintsOf(options), "|",
      static_cast<int>(options.tuning), " ", options.alignment, " ",
      options.sm_count, " ", options.dynamic_shapes, " ",
      options.plan ? options.plan->engine + options.plan->Name() : "");
  // A fingerprint leaves out names and uids, but an executable reports them.
  for (const Port& port : graph.ports())
    absl::StrAppend(&key, " ", port.uid, " ", port.name.size(), " ", port.name);
  return key;
}

}  // namespace sednn
