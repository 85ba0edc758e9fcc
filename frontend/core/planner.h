// A graph's candidate plans, as cudnn-frontend lists, numbers and filters them.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "cudnn_frontend/devices.h"
#include "dnn/dnn_graph.h"
#include "dnn/dnn_support.h"
#include "frontend/core/translation.h"

namespace sednn::frontend {

// It keeps a described device alive.
using DevicePtr = std::shared_ptr<dnn::DnnSupport>;
using Knobs = std::map<fe::KnobType_t, int64_t>;

// Every plan can fill a CUDA graph, whether or not its engine has this note.
constexpr auto kNoteOfAllPlans =
    fe::BehaviorNote_t::SUPPORTS_CUDA_GRAPH_NATIVE_API;
// Stands for the plan of a graph that needs none.
constexpr std::string_view kNoPlanJson = "null";

bool IsGpu(const dnn::DnnSupport& device);
// Refuses a described device.
absl::StatusOr<StreamExecutor*> ExecutorFor(const dnn::DnnSupport& device);

class Candidate {
 public:
  // `plan` is unset for a graph that needs none. `plans` may list none, and
  // then have only the executable of that plan.
  Candidate(std::shared_ptr<dnn::DnnGraph> plans, std::optional<Plan> plan)
      : plans_(std::move(plans)), plan_(std::move(plan)) {}

  dnn::DnnGraph& plans() const { return *plans_; }
  const std::optional<Plan>& plan() const { return plan_; }
  // cuDNN's plans have their usual names. Others start with their engine's.
  std::string Name() const;
  std::vector<fe::NumericalNote_t> NumericNotes() const;
  std::vector<fe::BehaviorNote_t> BehaviorNotes() const;
  // Its place in `plans()`, which tuning changes.
  std::optional<int64_t> Index() const;

  // Declines if a filter bars it, or it has failed to build.
  absl::Status Check() const;
  // Also makes it the current one of `plans()`.
  absl::StatusOr<Executable> Build(dnn::DnnSupport& device) const;

  double microseconds = 0;  // Once it is timed.

 private:
  std::shared_ptr<dnn::DnnGraph> plans_;
  std::optional<Plan> plan_;
};

absl::StatusOr<int64_t> FirstThatBuilds(
    const std::vector<Candidate>& candidates, dnn::DnnSupport& device);

// Lists the plans of one description, or of others that differ from it a
// little.
class Planner {
 public:
  // Nothing else may change the description's tensors.
  static absl::StatusOr<std::shared_ptr<Planner>> Create(
      Description description, DevicePtr device, CompileOptions options,
      std::vector<dnn::PlanFilter> filters);
  // With this one's device, options and filters.
  absl::StatusOr<std::shared_ptr<Planner>> For(Description other) const {
    return Create(std::move(other), device_, options_, filters_);
  }

  const Description& description() const { return description_; }
  const Translated& translated() const { return translated_; }
  const DevicePtr& device() const { return device_; }
  // What every operand's address is taken to be a multiple of.
  int alignment() const;

  // One or more.
  absl::StatusOr<std::vector<Candidate>> HeuristicPlans(
      const std::vector<fe::HeurMode_t>& modes);
  // Applies to the plans that were listed, and to those that will be.
  absl::Status Filter(const dnn::PlanFilter& filter);

  // cuDNN's engines keep their numbers, and the others follow.
  absl::StatusOr<int64_t> EngineCount();
  absl::StatusOr<std::vector<fe::Knob>> KnobsOf(int64_t engine);
  absl::StatusOr<Candidate> PlanOf(int64_t engine, const Knobs& knobs);
  // Only its engine, id and knobs are read.
  absl::StatusOr<Candidate> Add(const Plan& plan);

 private:
  using Plans = std::shared_ptr<dnn::DnnGraph>;

  absl::Status ListEngines();
  absl::StatusOr<const PlanFamily*> FamilyOf(int64_t engine);
  absl::StatusOr<Plans> Prepare(std::vector<Heuristic> heuristics);
  absl::StatusOr<Plans> PrepareFused(const CompileOptions& options) const;

  Description description_;
  Translated translated_;
  DevicePtr device_;
  CompileOptions options_;
  std::vector<dnn::PlanFilter> filters_;
  std::vector<Plans> lists_;
  Plans by_hand_;  // Null until the engines are listed.
  std::map<int64_t, PlanFamily> engines_;
};

}  // namespace sednn::frontend
