#include "frontend/core/staged_graph.h"

#include <climits>
#include <cmath>

#include "absl/cleanup/cleanup.h"
#include "dnn/compiler/piece/decline.h"
#include "dnn/compiler/program/program.h"
#include "dnn/frontend_bytes.h"
#include "dnn/graph/strides.h"
#include "frontend/core/description_json.h"
#include "frontend/core/log.h"
#include "frontend/core/nodes/attention.h"

namespace sednn::frontend {
namespace {

constexpr int kOldestGpu = 80;
constexpr std::string_view kNoSavedGraph = "this is no graph of sednn.frontend";

// Whether the executable can stand for the graph.
bool HasSamePorts(const Graph& graph, const Executable& executable) {
  return std::ranges::equal(graph.ports(), executable.graph().ports(), {},
                            &Port::role, &Port::role);
}

}  // namespace

absl::Status CheckSmVersion(int version) {
  if (version < 0 || version >= kOldestGpu) return absl::OkStatus();
  return Decline("sednn needs sm_%d, got %d", kOldestGpu, version);
}

dnn::PlanFilter WorkspaceFilter(int64_t most_bytes) {
  constexpr int64_t kSlack = kWorkspaceAlignment - 1;
  return {.most_workspace = std::max(most_bytes, kSlack) - kSlack};
}

absl::StatusOr<std::vector<TensorPtr>> StagedGraph::AddNode(
    std::string_view kind, const Arguments& arguments) {
  ASSIGN_OR_RETURN(const NodeKind* const known, FindNodeKind(kind));
  std::vector<NodeSpec>& nodes = description_.nodes;
  Recording recording(kind, arguments, absl::StrCat(nodes.size()));
  known->record(recording);
  if (is_tracing_ && !recording.score_mods.empty())
    recording.Fail(Decline("a score_mod cannot hold another"));
  RETURN_IF_ERROR(WithContext(Mention(recording.node), recording.status()));
  for (ScoreMod& function : recording.score_mods)
    untraced_.emplace_back(nodes.size(), std::move(function));
  nodes.push_back(std::move(recording.node));
  return std::move(recording.results);
}

absl::Status StagedGraph::Trace() {
  if (is_tracing_) return Invalid("a score_mod may only add tensors and nodes");
  for (; !untraced_.empty(); untraced_.pop_front())
    RETURN_IF_ERROR(TraceInto(untraced_[0].first, untraced_[0].second));
  return absl::OkStatus();
}

// Meanwhile the graph's nodes are set aside, so that new ones form the body.
absl::Status StagedGraph::TraceInto(size_t position, const ScoreMod& function) {
  std::vector<NodeSpec> outer = std::exchange(description_.nodes, {});
  is_tracing_ = true;
  const absl::Cleanup restore = [&] {
    description_.nodes = std::move(outer);
    is_tracing_ = false;
  };
  NodeSpec& node = outer[position];
  const auto score = std::make_shared<Spec>();
  score->set_name(node.name + "::S").set_is_virtual(true);
  score->inferred = ShapeOfScores(node);
  description_.nodes.push_back(
      {.kind = "score", .name = node.name, .outputs = {{"S", score}}});
  const TensorPtr result = function(*this, score);
  if (result == nullptr)
    return Invalid("%s: its score_mod gives no tensor", Mention(node));
  const Arguments end = {
      {"name", node.name},
      {"compute_data_type", static_cast<int64_t>(DataType::FLOAT)},
      {"op", std::string("identity")},
      {"inputs", std::vector{result}}};
  RETURN_IF_ERROR(AddNode("pointwise", end).status());
  std::ranges::move(description_.nodes, std::back_inserter(node.body));
  return absl::OkStatus();
}

absl::Status StagedGraph::Validate() {
  RETURN_IF_ERROR(Trace());
  if (description_.nodes.empty()) return absl::OkStatus();
  ASSIGN_OR_RETURN(const Translated translated, Translate(description_));
  for (const TensorPtr& tensor : description_.Tensors()) {
    if (translated.shapes.contains(tensor.get()))
      tensor->inferred = translated.shapes.at(tensor.get());
  }
  return absl::OkStatus();
}

bool StagedGraph::HasDynamicShapes() const {
  return settings_.dynamic_shapes || settings_.override_shapes ||
         settings_.kernel_cache != nullptr;
}

absl::Status StagedGraph::BuildOperationGraph() {
  RETURN_IF_ERROR(Trace());
  RETURN_IF_ERROR(LogGraph(description_));
  if (settings_.kernel_cache)
    RETURN_IF_ERROR(settings_.kernel_cache->Load(settings_.device));
  CompileOptions options = ToCompileOptions(settings_.engine_options);
  options.sm_count = std::max(settings_.sm_count, 0);
  options.dynamic_shapes = HasDynamicShapes();
  options.cancelled = settings_.cancelled;
  ASSIGN_OR_RETURN(Description copy, description_.Clone());
  ASSIGN_OR_RETURN(
      std::shared_ptr<Planner> planner,
      Planner::Create(std::move(copy), settings_.device, options, filters_));
  const std::vector<TensorPtr> tensors = description_.Tensors();
  const std::vector<TensorPtr> copies = planner->description().Tensors();
  const auto& shapes = planner->translated().shapes;
  for (size_t i = 0; i < tensors.size(); ++i) {
    tensors[i]->uid = copies[i]->uid;
    if (shapes.contains(copies[i].get()))
      tensors[i]->inferred = shapes.at(copies[i].get());
  }
  Restart(std::move(planner));
  return absl::OkStatus();
}

void StagedGraph::Restart(std::shared_ptr<Planner> planner) {
  launchers_.clear();
  candidates_.clear();
  current_.reset();
  planner_ = std::move(planner);
}

absl::StatusOr<Planner*> StagedGraph::Planned() {
  if (planner_ == nullptr) RETURN_IF_ERROR(BuildOperationGraph());
  return planner_.get();
}

absl::Status StagedGraph::CreatePlans(
    const std::vector<fe::HeurMode_t>& modes) {
  ASSIGN_OR_RETURN(Planner* const planner, Planned());
  ASSIGN_OR_RETURN(const std::vector<Candidate> more,
                   planner->HeuristicPlans(modes));
  candidates_.insert(candidates_.end(), more.begin(), more.end());
  return absl::OkStatus();
}

absl::Status StagedGraph::CreatePlan(int64_t engine, const Knobs& knobs) {
  ASSIGN_OR_RETURN(Planner* const planner, Planned());
  ASSIGN_OR_RETURN(Candidate candidate, planner->PlanOf(engine, knobs));
  return AppendIfItBuilds(std::move(candidate));
}

absl::Status StagedGraph::CreatePlanFromJson(std::string_view json) {
  if (json == kNoPlanJson) return CreatePlans({fe::HeurMode_t::A});
  ASSIGN_OR_RETURN(const Plan plan, PlanFromJson(json));
  ASSIGN_OR_RETURN(Planner* const planner, Planned());
  ASSIGN_OR_RETURN(Candidate candidate, planner->Add(plan));
  return AppendIfItBuilds(std::move(candidate));
}

// Clients try knobs in turn, and take a listed plan to be one that its engine
// accepts. Only a build tells. One that a filter bars is listed, as others are.
absl::Status StagedGraph::AppendIfItBuilds(Candidate candidate) {
  const bool is_barred = std::ranges::any_of(filters_, [&](const auto& filter) {
    return !filter.Admit(candidate.plan().value_or(Plan()), nullptr).ok();
  });
  absl::Status built = is_barred
                           ? absl::OkStatus()
                           : candidate.Build(*planner_->device()).status();
  if (absl::IsCancelled(built) || absl::IsResourceExhausted(built))
    return built;
  if (!built.ok())
    return Invalid("%s does not build: %s", candidate.Name(), built.message());
  candidates_.push_back(std::move(candidate));
  return absl::OkStatus();
}

absl::StatusOr<int64_t> StagedGraph::EngineCount() {
  ASSIGN_OR_RETURN(Planner* const planner, Planned());
  return planner->EngineCount();
}

absl::StatusOr<std::vector<fe::Knob>> StagedGraph::KnobsOf(int64_t engine) {
  ASSIGN_OR_RETURN(Planner* const planner, Planned());
  return planner->KnobsOf(engine);
}

absl::Status StagedGraph::ListPlans() {
  if (!candidates_.empty()) return absl::OkStatus();
  return CreatePlans({fe::HeurMode_t::A, fe::HeurMode_t::FALLBACK});
}

absl::Status StagedGraph::Filter(dnn::PlanFilter filter) {
  RETURN_IF_ERROR(filter.Validate());
  const std::string universal(EnumName(kNoteOfAllPlans));
  if (filter.deselect_notes.contains(universal))
    return Decline("every plan has the note %s", universal);
  filter.select_notes.erase(universal);
  filters_.push_back(filter);
  if (planner_ != nullptr) RETURN_IF_ERROR(planner_->Filter(filter));
  std::erase_if(launchers_, [&](const auto& built) {
    return !candidates_[built.first].Check().ok();
  });
  if (current_ && !launchers_.contains(*current_)) current_.reset();
  return absl::OkStatus();
}

absl::Status StagedGraph::CheckSupport() {
  RETURN_IF_ERROR(ListPlans());
  for (const Candidate& candidate : candidates_) {
    if (candidate.Check().ok()) return absl::OkStatus();
  }
  return Decline("all %d plans are barred; %s", candidates_.size(),
                 candidates_[0].Check().message());
}

absl::Status StagedGraph::BuildPlans(fe::BuildPlanPolicy_t policy) {
  RETURN_IF_ERROR(ListPlans());
  dnn::DnnSupport& device = *planner_->device();
  if (policy == fe::BuildPlanPolicy_t::ALL) {
    // A list whose plans are all among the candidates is built in parallel.
    std::map<dnn::DnnGraph*, size_t> counts;
    for (const Candidate& candidate : candidates_) ++counts[&candidate.plans()];
    for (const auto& [plans, count] : counts) {
      if (count != plans->plans().size()) continue;
      if (const absl::Status built = plans->BuildAll(device); !IsDecline(built))
        RETURN_IF_ERROR(built);
    }
    for (int64_t index = 0; index < plan_count(); ++index) {
      if (const absl::Status built = BuildPlan(index); !IsDecline(built))
        RETURN_IF_ERROR(built);
    }
  }
  ASSIGN_OR_RETURN(const int64_t first, FirstThatBuilds(candidates_, device));
  return BuildPlan(first);
}

absl::Status StagedGraph::BuildPlan(int64_t index) {
  RETURN_IF_ERROR(Resolve(index).status());
  const Candidate& candidate = candidates_[index];
  const DevicePtr& device = planner_->device();
  ASSIGN_OR_RETURN(const Executable executable, candidate.Build(*device));
  if (!HasSamePorts(planner_->translated().graph, executable))
    return Invalid("the plan has other operands than the graph");
  if (!launchers_.contains(index)) {
    RETURN_IF_ERROR(LogPlan(executable));
    launchers_[index] =
        std::make_shared<Launcher>(planner_, candidate.plan(), executable);
  }
  if (settings_.kernel_cache)
    settings_.kernel_cache->Keep(candidate.plans().Key(), device, executable);
  current_ = index;
  return absl::OkStatus();
}

absl::Status StagedGraph::Autotune(Stream& stream,
                                   Executable::Operands operands,
                                   DeviceAddressBase workspace) {
  RETURN_IF_ERROR(Resolve(std::nullopt).status());
  std::map<dnn::DnnGraph*, std::vector<double>> times_of_lists;
  std::vector<double> times(candidates_.size(), INFINITY);
  for (const auto& [index, launcher] : launchers_) {
    Candidate& candidate = candidates_[index];
    dnn::DnnGraph& plans = candidate.plans();
    times[index] = 0;  // If it is the only plan of its list.
    if (!candidate.Index()) continue;
    if (!times_of_lists.contains(&plans)) {
      dnn::DnnGraph::OperandsByUid by_uid;
      for (int i = 0; i < std::ssize(operands); ++i)
        by_uid[plans.Graph().port(i).uid] = operands[i];
      RETURN_IF_ERROR(candidate.Build(*planner_->device()).status());
      ASSIGN_OR_RETURN(times_of_lists[&plans],
                       plans.Autotune(stream, by_uid, workspace));
    }
    times[index] = times_of_lists[&plans][candidate.Index().value_or(0)];
    candidate.microseconds = times[index];
  }
  Dims order = RowMajorOrder(plan_count());
  std::ranges::stable_sort(order, {}, [&](int64_t i) { return times[i]; });
  candidates_ = Permute(candidates_, order);
  const Dims places = InversePermutation(order);
  for (auto& [index, launcher] : std::exchange(launchers_, {}))
    launchers_[places[index]] = std::move(launcher);
  current_ = 0;
  return absl::OkStatus();
}

int64_t StagedGraph::LargestWorkspace() const {
  int64_t size = 0;
  for (const Candidate& candidate : candidates_) {
    if (const auto built = candidate.plans().executable(candidate.Index());
        built.ok()) {
      size = std::max(size, WorkspaceBytes(*built));
    }
  }
  return size;
}

absl::StatusOr<dnn::DnnGraph> StagedGraph::CurrentPlans() {
  RETURN_IF_ERROR(ListPlans());
  return candidates_[current_.value_or(0)].plans();
}

absl::StatusOr<int64_t> StagedGraph::Resolve(std::optional<int64_t> index) {
  if (!index) {
    if (current_) return *current_;
    return Invalid("no plan is current; call build or build_plans");
  }
  RETURN_IF_ERROR(ListPlans());
  if (*index >= 0 && *index < plan_count()) return *index;
  return Invalid("there is no plan %d: the graph has %d", *index, plan_count());
}

absl::StatusOr<Candidate> StagedGraph::CandidateAt(
    std::optional<int64_t> index) {
  ASSIGN_OR_RETURN(const int64_t position, Resolve(index));
  return candidates_[position];
}

absl::StatusOr<std::string> StagedGraph::PlanName(
    std::optional<int64_t> index) {
  ASSIGN_OR_RETURN(const Candidate candidate, CandidateAt(index));
  return candidate.Name();
}

absl::StatusOr<std::vector<fe::BehaviorNote_t>> StagedGraph::BehaviorNotes(
    std::optional<int64_t> index) {
  ASSIGN_OR_RETURN(const Candidate candidate, CandidateAt(index));
  return candidate.BehaviorNotes();
}

absl::StatusOr<std::shared_ptr<Launcher>> StagedGraph::Built(
    std::optional<int64_t> index) {
  ASSIGN_OR_RETURN(const int64_t position, Resolve(index));
  if (launchers_.contains(position)) return launchers_.at(position);
  const absl::Status barred = candidates_[position].Check();
  return Invalid("plan %d is not built: %s", position,
                 barred.ok() ? "call build_plan_at_index" : barred.message());
}

absl::StatusOr<Spec> StagedGraph::QueryTensor(int64_t uid) {
  RETURN_IF_ERROR(Trace());
  ASSIGN_OR_RETURN(const TensorPtr tensor, description_.Find(uid));
  return SpecLike(*tensor, tensor->name).set_uid(uid);
}

absl::StatusOr<uint64_t> StagedGraph::Key() {
  RETURN_IF_ERROR(Trace());
  return KeyOf(description_, /*with_shapes=*/!HasDynamicShapes());
}

Json StagedGraph::SavedOptions() const {
  Json options = Json::object();
  if (settings_.sm_count > 0) options["sm_count"] = settings_.sm_count;
  if (HasDynamicShapes()) options["dynamic_shapes"] = true;
  return options;
}

void StagedGraph::LoadOptions(const Json& options) {
  settings_.sm_count = static_cast<int>(std::clamp<int64_t>(
      IntegerOf(Member(options, "sm_count")).value_or(0), 0, INT_MAX));
  settings_.dynamic_shapes = IsTrue(Member(options, "dynamic_shapes"));
}

absl::StatusOr<std::string> StagedGraph::Print() {
  RETURN_IF_ERROR(Trace());
  ASSIGN_OR_RETURN(Json json, DescriptionToJson(description_));
  if (Json options = SavedOptions(); !options.empty())
    json["options"] = std::move(options);
  return Dump(json, /*indent=*/4);
}

absl::Status StagedGraph::Parse(std::string_view text) {
  if (is_tracing_) return Trace();
  ASSIGN_OR_RETURN(const Json json,
                   WithContext(kNoSavedGraph, ParseObject(text)));
  ASSIGN_OR_RETURN(description_,
                   WithContext(kNoSavedGraph, DescriptionFromJson(json)));
  if (json.contains("options")) LoadOptions(Member(json, "options"));
  untraced_.clear();
  Restart(nullptr);
  return absl::OkStatus();
}

absl::StatusOr<std::string> StagedGraph::Serialize() {
  ASSIGN_OR_RETURN(const int64_t index, Resolve(std::nullopt));
  Json header;
  ASSIGN_OR_RETURN(header["graph"], DescriptionToJson(planner_->description()));
  header["options"] = SavedOptions();
  const std::optional<Plan>& plan = candidates_[index].plan();
  header["plan"] = plan ? Json(ToJson(*plan)) : Json();
  const Executable& executable = launchers_.at(index)->built()->executable;
  return dnn::FrontendBytes{Dump(header), executable.Serialize()}.Join();
}

absl::Status StagedGraph::Deserialize(std::string_view data) {
  if (is_tracing_) return Trace();
  const auto parts = dnn::FrontendBytes::Split(data);
  if (!parts)
    return Invalid("these bytes are not from sednn.frontend's serialize");
  ASSIGN_OR_RETURN(const Json header,
                   WithContext(kNoSavedGraph, ParseObject(parts->header)));
  StagedGraph loaded;
  ASSIGN_OR_RETURN(
      loaded.description_,
      WithContext(kNoSavedGraph, DescriptionFromJson(Member(header, "graph"))));
  loaded.settings_ = settings_;
  loaded.LoadOptions(Member(header, "options"));
  std::optional<Plan> plan;
  if (const Json& text = Member(header, "plan"); !text.is_null()) {
    ASSIGN_OR_RETURN(plan, PlanFromJson(TextOf(text)));
  }
  ASSIGN_OR_RETURN(StreamExecutor* const executor,
                   ExecutorFor(*settings_.device));
  ASSIGN_OR_RETURN(const std::unique_ptr<Stream> stream,
                   executor->CreateStream());
  ASSIGN_OR_RETURN(
      std::shared_ptr<dnn::DnnGraph> plans,
      settings_.device->DeserializeGraph(*stream, parts->executable));
  RETURN_IF_ERROR(loaded.BuildOperationGraph());
  loaded.candidates_.emplace_back(std::move(plans), std::move(plan));
  RETURN_IF_ERROR(loaded.BuildPlan(0));
  *this = std::move(loaded);
  return absl::OkStatus();
}

}  // namespace sednn::frontend
