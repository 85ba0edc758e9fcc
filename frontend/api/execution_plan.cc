#include "cudnn_frontend/execution_plan.h"

#include "absl/strings/str_cat.h"
#include "frontend/core/types.h"

namespace cudnn_frontend {

std::string ExecutionPlan::describe() const {
  std::string text = tag_;
  const auto append = [&](const auto& notes) {
    for (const auto note : notes)
      absl::StrAppend(&text, ", ", sednn::frontend::EnumName(note));
  };
  append(numeric_notes_);
  append(behavior_notes_);
  return absl::StrCat(text, ", ", workspace_size_, " bytes of workspace");
}

}  // namespace cudnn_frontend
