#include "dnn/plan_filter.h"

#include <algorithm>

#include "absl/strings/match.h"
#include "dnn/compiler/piece/decline.h"
#include "support/spelling.h"
#include "support/status.h"

namespace sednn::dnn {

absl::Span<const std::string_view> PlanNotes() {
  static constexpr std::string_view kNotes[] = {
      "TENSOR_CORE",
      "DOWN_CONVERT_INPUTS",
      "REDUCED_PRECISION_REDUCTION",
      "FFT",
      "NONDETERMINISTIC",
      "WINOGRAD",
      "WINOGRAD_TILE_4x4",
      "WINOGRAD_TILE_6x6",
      "WINOGRAD_TILE_13x13",
      "STRICT_NAN_PROP",
      "RUNTIME_COMPILATION",
      "REQUIRES_FILTER_INT8x32_REORDER",
      "REQUIRES_BIAS_INT8x32_REORDER",
      "SUPPORTS_CUDA_GRAPH_NATIVE_API",
      "CUBLASLT_DEPENDENCY"};
  return kNotes;
}

absl::Status PlanFilter::Validate() const {
  for (const auto* notes : {&select_notes, &deselect_notes}) {
    for (const std::string& note : *notes) {
      if (std::ranges::count(PlanNotes(), note) > 0) continue;
      return Invalid(
          "unknown note \"%s\"%s", note,
          DidYouMean(note, {PlanNotes().begin(), PlanNotes().end()}));
    }
  }
  return absl::OkStatus();
}

absl::Status PlanFilter::Admit(const Plan& plan,
                               const Executable* built) const {
  for (const std::string& note : select_notes) {
    if (!plan.notes.contains(note))
      return Decline("it lacks the note %s", note);
  }
  for (const std::string& note : deselect_notes) {
    if (plan.notes.contains(note)) return Decline("it has the note %s", note);
  }
  for (const std::string& part : deselect_names) {
    if (absl::StrContains(absl::StrCat(plan.engine, ":", plan.Name()), part))
      return Decline("its name holds \"%s\"", part);
  }
  if (built == nullptr) return absl::OkStatus();
  if (most_workspace && built->workspace_size() > *most_workspace) {
    return Decline("it needs %d bytes of workspace, above %d",
                   built->workspace_size(), *most_workspace);
  }
  if (!most_shared_memory) return absl::OkStatus();
  for (const PieceReport& piece : built->pieces()) {
    if (!piece.shared_memory_size)
      return Decline("%s does not give its shared memory", piece.plan.engine);
    if (*piece.shared_memory_size > *most_shared_memory) {
      return Decline("it needs %d bytes of shared memory, above %d",
                     *piece.shared_memory_size, *most_shared_memory);
    }
  }
  return absl::OkStatus();
}

}  // namespace sednn::dnn
