#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/types/span.h"
#include "dnn/compiler/executable.h"

namespace sednn::dnn {

// All that `Plan::notes` may hold: cuDNN's numerical notes and then its
// behavior notes, each in the order of its enum.
absl::Span<const std::string_view> PlanNotes();

// Which plans to bar. Notes are those of `PlanNotes`.
struct PlanFilter {
  std::set<std::string> select_notes;    // A plan must have all of these,
  std::set<std::string> deselect_notes;  // and none of these.
  // Parts of "ENGINE:NAME", such as "cublas" or "eng1", which also bars eng10.
  std::vector<std::string> deselect_names;
  std::optional<int64_t> most_workspace;  // Of the whole graph.

  // Of a block of any step. It bars what does not say: cuBLASLt, and cuDNN's
  // precompiled kernels.
  std::optional<int64_t> most_shared_memory;

  // Refuses a note that does not exist.
  absl::Status Validate() const;
  // Declines, with the reason, if it bars the plan. Sizes count only once it is
  // `built`, which is null before.
  absl::Status Admit(const Plan& plan, const Executable* built) const;
};

}  // namespace sednn::dnn
