#pragma once

#include <deque>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "cudnn_frontend/arguments.h"
#include "frontend/core/launcher.h"
#include "frontend/core/shared_kernels.h"

namespace sednn::frontend {

struct GraphSettings {
  DevicePtr device;  // Needed from `BuildOperationGraph` on.
  int sm_count = 0;  // 0 or less: all.
  bool dynamic_shapes = false;
  bool override_shapes = false;
  std::shared_ptr<SharedKernels> kernel_cache;
  EngineOptions engine_options;
  std::function<bool()> cancelled;  // As in `CompileOptions`.
};

// Refuses a GPU that is too old. A negative version is unset.
absl::Status CheckSmVersion(int version);

// Leaves room for the alignment that `WorkspaceBytes` adds.
dnn::PlanFilter WorkspaceFilter(int64_t most_bytes);

template <typename Note>
dnn::PlanFilter NoteFilter(const std::vector<Note>& notes, bool select) {
  dnn::PlanFilter filter;
  for (const Note note : notes)
    (select ? filter.select_notes : filter.deselect_notes)
        .emplace(EnumName(note));
  return filter;
}

// A graph of cudnn-frontend's API, from its nodes to its built plans. The C++
// `Graph` and Python's `pygraph` are two spellings of it, and the former's
// header describes the stages. Not thread-safe, but its launchers are.
class StagedGraph {
 public:
  // For its name and types. `AddNode` adds the nodes.
  Description& description() { return description_; }
  GraphSettings& settings() { return settings_; }

  // Gives the results, of which those that the node leaves out are null.
  absl::StatusOr<std::vector<TensorPtr>> AddNode(std::string_view kind,
                                                 const Arguments& arguments);
  // Calls the score modifications that are waiting. Whatever examines the graph
  // does this first. One that throws is called again the next time.
  absl::Status Trace();

  absl::Status Validate();
  absl::Status BuildOperationGraph();
  absl::Status CreatePlans(const std::vector<fe::HeurMode_t>& modes);
  absl::Status CreatePlan(int64_t engine, const Knobs& knobs);
  absl::Status CreatePlanFromJson(std::string_view json);
  absl::Status Filter(dnn::PlanFilter filter);
  absl::Status CheckSupport();
  absl::Status BuildPlans(fe::BuildPlanPolicy_t policy);
  absl::Status BuildPlan(int64_t index);
  // `operands` and `workspace` must suit the graph as built.
  absl::Status Autotune(Stream& stream, Executable::Operands operands,
                        DeviceAddressBase workspace);

  absl::StatusOr<int64_t> EngineCount();
  absl::StatusOr<std::vector<fe::Knob>> KnobsOf(int64_t engine);
  int64_t plan_count() const { return std::ssize(candidates_); }
  bool has_current_plan() const { return current_.has_value(); }
  int64_t LargestWorkspace() const;
  // A copy of the list that has the current plan, or else the first. Its ports
  // have the uids of their tensors.
  absl::StatusOr<dnn::DnnGraph> CurrentPlans();

  // Without an index, these take the current plan.
  absl::StatusOr<Candidate> CandidateAt(std::optional<int64_t> index);
  absl::StatusOr<std::string> PlanName(std::optional<int64_t> index);
  absl::StatusOr<std::vector<fe::BehaviorNote_t>> BehaviorNotes(
      std::optional<int64_t> index);
  absl::StatusOr<std::shared_ptr<Launcher>> Built(std::optional<int64_t> index);

  // A copy of that tensor.
  absl::StatusOr<Spec> QueryTensor(int64_t uid);
  absl::StatusOr<uint64_t> Key();

  absl::StatusOr<std::string> Print();
  absl::Status Parse(std::string_view json);
  absl::StatusOr<std::string> Serialize();
  absl::Status Deserialize(std::string_view data);

 private:
  bool HasDynamicShapes() const;
  absl::Status TraceInto(size_t position, const ScoreMod& function);
  void Restart(std::shared_ptr<Planner> planner);
  absl::StatusOr<Planner*> Planned();
  absl::Status ListPlans();
  absl::Status AppendIfItBuilds(Candidate candidate);
  // The settings that are saved with the graph.
  Json SavedOptions() const;
  void LoadOptions(const Json& options);
  absl::StatusOr<int64_t> Resolve(std::optional<int64_t> index);

  Description description_;
  GraphSettings settings_;
  // Score modifications, each with the position of its node.
  std::deque<std::pair<size_t, ScoreMod>> untraced_;
  bool is_tracing_ = false;

  std::vector<dnn::PlanFilter> filters_;
  std::shared_ptr<Planner> planner_;
  std::vector<Candidate> candidates_;
  std::map<int64_t, std::shared_ptr<Launcher>> launchers_;  // By candidate.
  std::optional<int64_t> current_;
};

}  // namespace sednn::frontend
