#include "frontend/core/planner.h"

#include <set>

#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "dnn/compiler/piece/decline.h"
#include "dnn/compiler/target.h"
#include "support/status.h"

namespace sednn::frontend {
namespace {

// cuDNN's number for each `KnobType_t` after NOT_SET.
constexpr int64_t kKnobNumbers[] = {1,  2,  4,  11, 12, 13, 14, 15, 17, 18,
                                    23, 24, 25, 27, 28, 29, 30, 31, 33, 34,
                                    35, 36, 37, 38, 39, 40, 41, 42};
constexpr std::string_view kOpsWithoutWork[] = {
    "constant", "reshape", "transpose", "slice", "broadcast"};
// Together, these lists run every graph.
constexpr Heuristic kAllEngines[] = {Heuristic::kA, Heuristic::kFallback};

Heuristic HeuristicOf(fe::HeurMode_t mode) {
  if (mode == fe::HeurMode_t::B) return Heuristic::kB;
  // A has sednn's own kernels, so it stands for OPENSOURCE too.
  return mode == fe::HeurMode_t::FALLBACK ? Heuristic::kFallback
                                          : Heuristic::kA;
}

// cuDNN's heuristics rank cuBLASLt too, and clients rely on what they put
// first.
void PutCudnnBeforeCublas(std::vector<Plan>& plans) {
  const auto is_vendors = [](const Plan& plan) {
    return plan.engine == "cudnn" || plan.engine == "cublas";
  };
  std::vector<Plan> vendors;
  std::ranges::copy_if(plans, std::back_inserter(vendors), is_vendors);
  std::ranges::stable_partition(
      vendors, [](const Plan& plan) { return plan.engine == "cudnn"; });
  auto next = vendors.begin();
  for (Plan& plan : plans) {
    if (is_vendors(plan)) plan = *next++;
  }
}

// The conversions to `half` that lose something, and that give no output.
int64_t InnerRoundings(const Graph& graph, DType half) {
  return std::ranges::count_if(graph.nodes(), [&](const Node& node) {
    return node.op.name() == "convert" &&
           BitWidth(graph.type(node.operands[0]).dtype) >= 32 &&
           graph.type(node.results[0]).dtype == half &&
           !graph.value(node.results[0]).is_output;
  });
}

// Whether the tag of a plan names all the graph's ops.
bool IsOnePiece(const Graph& graph, std::string_view tag) {
  std::map<std::string_view, int> words;
  for (const std::string_view word : absl::StrSplit(tag, '_')) ++words[word];
  bool has_work = false;
  for (const Node& node : graph.nodes()) {
    if (std::ranges::count(kOpsWithoutWork, node.op.name()) > 0) continue;
    has_work = true;
    for (const std::string_view word : absl::StrSplit(node.op.name(), '_')) {
      if (--words[word] < 0) return false;
    }
  }
  return has_work;
}

template <typename Note>
std::vector<Note> NotesAmong(const std::set<std::string>& names) {
  std::vector<Note> notes;
  for (const std::string& name : names) {
    if (const auto note = ParseEnum<Note>(name)) notes.push_back(*note);
  }
  std::ranges::sort(notes);
  return notes;
}

}  // namespace

bool IsGpu(const dnn::DnnSupport& device) {
  return device.target().device.compute_capability > 0;
}

absl::StatusOr<StreamExecutor*> ExecutorFor(const dnn::DnnSupport& device) {
  if (device.target().executor != nullptr) return device.target().executor;
  return absl::FailedPreconditionError(absl::StrCat(
      "nothing runs on the described ", device.target().device.name,
      "; serialize the graph, and load it on a GPU"));
}

std::string Candidate::Name() const {
  if (!plan_) return "copy";
  return (plan_->engine == "cudnn" ? "" : plan_->engine + ":") + plan_->Name();
}

std::vector<fe::NumericalNote_t> Candidate::NumericNotes() const {
  return NotesAmong<fe::NumericalNote_t>(plan_.value_or(Plan()).notes);
}

std::vector<fe::BehaviorNote_t> Candidate::BehaviorNotes() const {
  std::set<std::string> names = plan_.value_or(Plan()).notes;
  names.emplace(EnumName(kNoteOfAllPlans));
  return NotesAmong<fe::BehaviorNote_t>(names);
}

std::optional<int64_t> Candidate::Index() const {
  const std::vector<Plan> listed = plans_->plans();
  const auto found = std::find(listed.begin(), listed.end(), plan_);
  if (found == listed.end()) return std::nullopt;
  return found - listed.begin();
}

absl::Status Candidate::Check() const {
  const std::optional<int64_t> index = Index();
  return index ? plans_->CheckPlan(*index) : absl::OkStatus();
}

absl::StatusOr<Executable> Candidate::Build(dnn::DnnSupport& device) const {
  const std::optional<int64_t> index = Index();
  if (index || !plans_->executable().ok())
    RETURN_IF_ERROR(plans_->Build(device, index));
  return plans_->executable();
}

absl::StatusOr<int64_t> FirstThatBuilds(
    const std::vector<Candidate>& candidates, dnn::DnnSupport& device) {
  constexpr size_t kMostReasons = 3;
  std::vector<std::string> reasons;
  for (int64_t i = 0; i < std::ssize(candidates); ++i) {
    absl::Status status = candidates[i].Build(device).status();
    if (status.ok()) return i;
    if (!IsDecline(status)) return status;
    if (reasons.size() < kMostReasons)
      reasons.push_back(
          absl::StrCat(candidates[i].Name(), ": ", status.message()));
  }
  return Decline("none of %d plans builds; %s", candidates.size(),
                 absl::StrJoin(reasons, "; "));
}

absl::StatusOr<std::shared_ptr<Planner>> Planner::Create(
    Description description, DevicePtr device, CompileOptions options,
    std::vector<dnn::PlanFilter> filters) {
  auto planner = std::make_shared<Planner>();
  ASSIGN_OR_RETURN(planner->translated_, Translate(description));
  planner->description_ = std::move(description);
  planner->device_ = std::move(device);
  planner->options_ = std::move(options);
  planner->filters_ = std::move(filters);
  return planner;
}

int Planner::alignment() const {
  int64_t least = IsGpu(*device_) ? CompileOptions().alignment : 1;
  for (const Spec* spec : translated_.operands) {
    if (IsGpu(*device_)) least = std::min(least, spec->alignment);
  }
  return static_cast<int>(std::max<int64_t>(least, 0));
}

absl::StatusOr<std::vector<Candidate>> Planner::HeuristicPlans(
    const std::vector<fe::HeurMode_t>& modes) {
  std::vector<Heuristic> heuristics;
  const auto add = [&](Heuristic heuristic) {
    if (std::ranges::count(heuristics, heuristic) == 0)
      heuristics.push_back(heuristic);
  };
  for (const fe::HeurMode_t mode : modes) add(HeuristicOf(mode));
  absl::StatusOr<Plans> plans = Prepare(heuristics);
  // A step may have plans in only one of the lists.
  const size_t asked = heuristics.size();
  for (const Heuristic heuristic : kAllEngines) add(heuristic);
  if (IsDecline(plans.status()) && asked > 0 && heuristics.size() > asked)
    plans = Prepare(heuristics);
  RETURN_IF_ERROR(plans.status());
  std::vector<Plan> listed = (*plans)->plans();
  PutCudnnBeforeCublas(listed);
  std::vector<Candidate> candidates;
  candidates.reserve(listed.size());
  for (Plan& plan : listed) candidates.emplace_back(*plans, std::move(plan));
  if (candidates.empty()) candidates.emplace_back(*plans, std::nullopt);
  return candidates;
}

absl::Status Planner::Filter(const dnn::PlanFilter& filter) {
  filters_.push_back(filter);
  for (const Plans& plans : lists_) RETURN_IF_ERROR(plans->Filter(filter));
  return absl::OkStatus();
}

absl::Status Planner::ListEngines() {
  if (by_hand_ != nullptr) return absl::OkStatus();
  ASSIGN_OR_RETURN(Plans plans, Prepare(options_.heuristics));
  ASSIGN_OR_RETURN(const std::vector<PlanFamily> families,
                   plans->Families(*device_));
  for (const PlanFamily& family : families) {
    if (family.plan.engine == "cudnn") engines_[family.plan.id] = family;
  }
  int64_t next = engines_.empty() ? 0 : engines_.rbegin()->first + 1;
  for (const PlanFamily& family : families) {
    if (family.plan.engine != "cudnn") engines_[next++] = family;
  }
  by_hand_ = std::move(plans);
  return absl::OkStatus();
}

absl::StatusOr<int64_t> Planner::EngineCount() {
  RETURN_IF_ERROR(ListEngines());
  return engines_.empty() ? 0 : engines_.rbegin()->first + 1;
}

absl::StatusOr<const PlanFamily*> Planner::FamilyOf(int64_t engine) {
  RETURN_IF_ERROR(ListEngines());
  if (engines_.contains(engine)) return &engines_.at(engine);
  return Invalid("engine %d does not take this graph", engine);
}

absl::StatusOr<std::vector<fe::Knob>> Planner::KnobsOf(int64_t engine) {
  ASSIGN_OR_RETURN(const PlanFamily* const family, FamilyOf(engine));
  std::vector<fe::Knob> knobs;
  if (family->plan.engine != "cudnn") return knobs;
  for (const auto& [number, choices] : family->knobs) {
    const int64_t* known = std::ranges::find(kKnobNumbers, number);
    if (known == std::end(kKnobNumbers) || choices.empty()) continue;
    const int64_t low = *choices.begin();
    knobs.emplace_back(static_cast<fe::KnobType_t>(known - kKnobNumbers + 1),
                       *choices.rbegin(), low,
                       choices.size() > 1 ? *++choices.begin() - low : 1);
  }
  return knobs;
}

absl::StatusOr<Candidate> Planner::PlanOf(int64_t engine, const Knobs& knobs) {
  ASSIGN_OR_RETURN(const std::vector<fe::Knob> known, KnobsOf(engine));
  Plan plan = engines_.at(engine).plan;
  for (const auto& [type, value] : knobs) {
    if (std::ranges::count(known, type, &fe::Knob::type) == 0)
      return Invalid("engine %d has no knob %s", engine, EnumName(type));
    plan.knobs[kKnobNumbers[static_cast<int>(type) - 1]] = value;
  }
  if (plan.engine != "cudnn") {  // Clients cannot name its knobs.
    for (const Plan& listed : by_hand_->plans()) {
      if (listed.engine != plan.engine || listed.id != plan.id) continue;
      plan.knobs = listed.knobs;
      break;
    }
  }
  return Add(plan);
}

absl::StatusOr<Candidate> Planner::Add(const Plan& plan) {
  RETURN_IF_ERROR(ListEngines());
  ASSIGN_OR_RETURN(const int64_t index, by_hand_->AddPlan(*device_, plan));
  return Candidate(by_hand_, by_hand_->plans()[index]);
}

absl::StatusOr<Planner::Plans> Planner::Prepare(
    std::vector<Heuristic> heuristics) {
  CompileOptions options = options_;
  options.tuning = Tuning::kOff;
  options.heuristics = std::move(heuristics);
  options.alignment = alignment();
  for (const NodeSpec& node : description_.nodes)
    options.deterministic |= IsTrue(node.attribute("deterministic"));
  ASSIGN_OR_RETURN(Plans plans, PrepareFused(options));
  if (plans == nullptr) {
    plans = std::make_shared<dnn::DnnGraph>(translated_.graph);
    RETURN_IF_ERROR(plans->PrepareWith(*device_, options));
  }
  for (const dnn::PlanFilter& filter : filters_)
    RETURN_IF_ERROR(plans->Filter(filter));
  lists_.push_back(plans);
  return plans;
}

// The plans of the graph in 16 bits throughout, if it then is one piece on a
// GPU. Otherwise null.
//
// Clients ask for FLOAT between 16-bit tensors, and the vendor's engines fuse
// only ops of one type. Both mean the same if the piece does not round in
// between.
absl::StatusOr<Planner::Plans> Planner::PrepareFused(
    const CompileOptions& options) const {
  const Graph& graph = translated_.graph;
  std::set<DType> halves;
  for (const Port& port : graph.ports()) {
    if (IsHalf(port.type.dtype)) halves.insert(port.type.dtype);
  }
  if (!IsGpu(*device_) || halves.size() != 1) return nullptr;
  const DType half = *halves.begin();
  ASSIGN_OR_RETURN(const Translated narrow, Translate(description_, half));
  if (narrow.graph.Fingerprint() == graph.Fingerprint() ||
      InnerRoundings(narrow.graph, half) > InnerRoundings(graph, half)) {
    return nullptr;
  }
  auto plans = std::make_shared<dnn::DnnGraph>(narrow.graph);
  const absl::Status prepared = plans->PrepareWith(*device_, options);
  if (IsDecline(prepared)) return nullptr;
  RETURN_IF_ERROR(prepared);
  // Generated loops take any mix of types, and may store a value between
  // passes.
  const std::vector<Plan> listed = plans->plans();
  if (listed.empty() || listed[0].engine == "fusion") return nullptr;
  ASSIGN_OR_RETURN(const std::string tag, plans->Tag(0));
  return IsOnePiece(narrow.graph, tag) ? plans : nullptr;
}

}  // namespace sednn::frontend
