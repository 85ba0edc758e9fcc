#include "cudnn_frontend/graph.h"

#include "dnn/compiler/piece/decline.h"
#include "frontend/api/client_graph.h"
#include "frontend/api/handles.h"
#include "frontend/api/pointers.h"
#include "support/status.h"

namespace sednn::frontend {
namespace {

using State = std::shared_ptr<StagedGraph>;

// Calls `work`, one at a time, unless the graph has a fault.
template <typename Work>
auto Examine(const State& state, Work work) -> decltype(work(*state)) {
  ClientGraph& graph = ClientGraph::Of(state);
  const std::scoped_lock lock(*graph.mutex);
  RETURN_IF_ERROR(graph.Ready());
  return work(graph);
}

absl::Status OpenDevice(StagedGraph& graph) {
  if (graph.settings().device != nullptr) return absl::OkStatus();
  ASSIGN_OR_RETURN(graph.settings().device,
                   ToDevicePtr(cli::Device::Open(CurrentDeviceName())));
  return absl::OkStatus();
}

// As `Examine`, for a method that needs the device.
template <typename Method, typename... Args>
auto Stage(const State& state, Method method, const Args&... args) {
  using Result = std::invoke_result_t<Method, StagedGraph&, const Args&...>;
  return Examine(state, [&](StagedGraph& graph) -> Result {
    RETURN_IF_ERROR(OpenDevice(graph));
    return std::invoke(method, graph, args...);
  });
}

template <typename T, typename Out>
fe::error_t Deliver(absl::StatusOr<T> result, Out& out) {
  if (!result.ok()) return ToError(result.status());
  out = *std::move(result);
  return {};
}

void KeepFault(const State& state, const absl::Status& status) {
  ClientGraph::Of(state).fault.Update(status);
}

void UseDevice(const State& state, const absl::StatusOr<DevicePtr>& device) {
  KeepFault(state, device.status());
  state->settings().device = device.value_or(nullptr);
}

void AddFilter(const State& state, const dnn::PlanFilter& filter) {
  const std::scoped_lock lock(*ClientGraph::Of(state).mutex);
  KeepFault(state, state->Filter(filter));
}

absl::StatusOr<int64_t> WorkspaceOf(const State& state,
                                    std::optional<int64_t> index) {
  ASSIGN_OR_RETURN(const auto launcher,
                   Stage(state, &StagedGraph::Built, index));
  return WorkspaceBytes(launcher->built()->executable);
}

// Calls `work` with a built plan and the handle's stream. The host's stream
// ends with the call.
template <typename Work>
fe::error_t OnStream(const State& state, cudnnHandle_t handle,
                     std::optional<int64_t> index, Work work) {
  return ToError([&]() -> absl::Status {
    ASSIGN_OR_RETURN(const auto launcher,
                     Stage(state, &StagedGraph::Built, index));
    ASSIGN_OR_RETURN(const auto stream,
                     StreamOfHandle(launcher->device(), handle));
    PointerLaunch launch(*launcher, *stream);
    absl::Status status = work(*launcher, *stream, launch);
    if (!IsGpu(launcher->device())) status.Update(stream->BlockHostUntilDone());
    return status;
  }());
}

fe::error_t Execute(const State& state, cudnnHandle_t handle,
                    std::optional<int64_t> index, const Pointers& pack,
                    void* workspace, const Overrides& overrides) {
  return OnStream(
      state, handle, index,
      [&](Launcher& launcher, Stream& stream, PointerLaunch& launch) {
        RETURN_IF_ERROR(launch.Bind(
            pack, workspace, WorkspaceBytes(launcher.built()->executable),
            overrides));
        return launch.variant().executable.Run(stream, launch.operands(),
                                               launch.workspace());
      });
}

fe::error_t ExecuteSorted(const State& state, cudnnHandle_t handle,
                          std::optional<int64_t> index, void** addresses,
                          int count, void* workspace,
                          const Overrides& overrides) {
  const auto launcher = Stage(state, &StagedGraph::Built, index);
  if (!launcher.ok()) return ToError(launcher.status());
  const Dims uids = UidsOfAddresses(**launcher);
  if (addresses == nullptr) count = 0;
  if (count != std::ssize(uids)) {
    return ToError(Invalid("the uids %s need %d addresses, got %d",
                           ToString(uids), uids.size(), count));
  }
  Pointers pack;
  for (int i = 0; i < count; ++i) pack[uids[i]] = addresses[i];
  return Execute(state, handle, index, pack, workspace, overrides);
}

fe::error_t RecordPlan(const State& state, cudnnHandle_t handle,
                       const Pointers& pack, void* workspace,
                       cudaGraph_t cuda_graph, bool update) {
  return OnStream(
      state, handle, std::nullopt,
      [&](Launcher& launcher, Stream&, PointerLaunch& launch) {
        RETURN_IF_ERROR(launch.Bind(
            pack, workspace, WorkspaceBytes(launcher.built()->executable)));
        return launcher.RecordInto(cuda_graph, update, launch.variant(),
                                   launch.operands(), launch.workspace(),
                                   launch.spare());
      });
}

// `load` replaces the graph, and so ends any fault of the old one.
template <typename Load>
fe::error_t Replace(const State& state, Load load) {
  ClientGraph& graph = ClientGraph::Of(state);
  const std::scoped_lock lock(*graph.mutex);
  const absl::Status status = load(graph);
  if (status.ok()) {
    graph.fault = absl::OkStatus();
    graph.made.clear();
  }
  return ToError(status);
}

}  // namespace
}  // namespace sednn::frontend

namespace cudnn_frontend::graph {

// The methods below only spell those of that namespace.
using namespace ::sednn::frontend;

Graph::Graph() : Nodes(std::make_shared<ClientGraph>()) {}

Graph::Graph(const Graph& other)
    : Nodes(std::make_shared<ClientGraph>(ClientGraph::Of(other.staged_))) {}

Graph& Graph::operator=(const Graph& other) {
  if (this != &other) staged_ = Graph(other).staged_;
  return *this;
}

Graph::~Graph() = default;

Graph& Graph::set_name(const std::string& name) {
  staged_->description().name = name;
  return *this;
}

Graph& Graph::set_io_data_type(DataType_t type) {
  staged_->description().io_data_type = type;
  return *this;
}

Graph& Graph::set_intermediate_data_type(DataType_t type) {
  staged_->description().intermediate_data_type = type;
  return *this;
}

Graph& Graph::set_compute_data_type(DataType_t type) {
  staged_->description().compute_data_type = type;
  return *this;
}

Graph& Graph::set_dynamic_shape_enabled(bool is_enabled) {
  staged_->settings().dynamic_shapes = is_enabled;
  return *this;
}

Graph& Graph::set_override_shape_enabled(bool is_enabled) {
  staged_->settings().override_shapes = is_enabled;
  return *this;
}

Graph& Graph::set_sm_count(int32_t count) {
  staged_->settings().sm_count = count;
  return *this;
}

Graph& Graph::set_sm_version(int32_t version) {
  KeepFault(staged_, CheckSmVersion(version));
  return *this;
}

Graph& Graph::set_kernel_cache(const std::shared_ptr<KernelCache>& cache) {
  staged_->settings().kernel_cache = cache ? cache->kernels_ : nullptr;
  return *this;
}

Graph& Graph::set_device_properties(
    const std::shared_ptr<const DeviceProperties>& properties) {
  if (properties == nullptr) {
    UseDevice(staged_, nullptr);
  } else if (const std::string& json = properties->description_; json.empty()) {
    UseDevice(staged_, sednn::Invalid("the device properties are not built"));
  } else {
    UseDevice(staged_, ToDevicePtr(sednn::cli::Device::FromDescription(json)));
  }
  return *this;
}

Graph& Graph::set_device(const std::string& name) {
  UseDevice(staged_, ToDevicePtr(sednn::cli::Device::Open(name)));
  return *this;
}

error_t Graph::validate() {
  return ToError(Examine(staged_, std::mem_fn(&StagedGraph::Validate)));
}

error_t Graph::build_operation_graph(cudnnHandle_t) {
  return ToError(Stage(staged_, &StagedGraph::BuildOperationGraph));
}

error_t Graph::create_execution_plans(const std::vector<HeurMode_t>& modes) {
  return ToError(Stage(staged_, &StagedGraph::CreatePlans, modes));
}

error_t Graph::create_execution_plan(
    int64_t engine, const std::unordered_map<KnobType_t, int64_t>& knobs) {
  return ToError(Stage(staged_, &StagedGraph::CreatePlan, engine,
                       Knobs(knobs.begin(), knobs.end())));
}

error_t Graph::create_execution_plan(const std::string& json) {
  return ToError(Stage(staged_, &StagedGraph::CreatePlanFromJson, json));
}

error_t Graph::check_support(cudnnHandle_t) {
  return ToError(Stage(staged_, &StagedGraph::CheckSupport));
}

error_t Graph::build_plans(BuildPlanPolicy_t policy, bool) {
  return ToError(Stage(staged_, &StagedGraph::BuildPlans, policy));
}

error_t Graph::build_plan_at_index(int64_t index) {
  return ToError(Stage(staged_, &StagedGraph::BuildPlan, index));
}

error_t Graph::build(const std::vector<HeurMode_t>& modes,
                     BuildPlanPolicy_t policy, bool) {
  error_t error = build_operation_graph();
  if (error.is_good()) error = create_execution_plans(modes);
  return error.is_good() ? build_plans(policy) : error;
}

Graph& Graph::deselect_workspace_greater_than(int64_t bytes) {
  AddFilter(staged_, WorkspaceFilter(bytes));
  return *this;
}

Graph& Graph::deselect_shared_mem_greater_than(int64_t bytes) {
  AddFilter(staged_, {.most_shared_memory = bytes});
  return *this;
}

Graph& Graph::deselect_engines(const std::vector<std::string>& names) {
  AddFilter(staged_, {.deselect_names = names});
  return *this;
}

Graph& Graph::select_behavior_notes(const std::vector<BehaviorNote_t>& notes) {
  AddFilter(staged_, NoteFilter(notes, /*select=*/true));
  return *this;
}

Graph& Graph::deselect_behavior_notes(
    const std::vector<BehaviorNote_t>& notes) {
  AddFilter(staged_, NoteFilter(notes, /*select=*/false));
  return *this;
}

Graph& Graph::select_numeric_notes(const std::vector<NumericalNote_t>& notes) {
  AddFilter(staged_, NoteFilter(notes, /*select=*/true));
  return *this;
}

Graph& Graph::deselect_numeric_notes(
    const std::vector<NumericalNote_t>& notes) {
  AddFilter(staged_, NoteFilter(notes, /*select=*/false));
  return *this;
}

int64_t Graph::get_execution_plan_count() const {
  const std::scoped_lock lock(*ClientGraph::Of(staged_).mutex);
  return staged_->plan_count();
}

error_t Graph::get_engine_count(int64_t& count) {
  return Deliver(Stage(staged_, &StagedGraph::EngineCount), count);
}

error_t Graph::get_knobs_for_engine(int64_t engine, std::vector<Knob>& knobs) {
  return Deliver(Stage(staged_, &StagedGraph::KnobsOf, engine), knobs);
}

error_t Graph::get_plan_name(std::string& name) const {
  return Deliver(Stage(staged_, &StagedGraph::PlanName, std::nullopt), name);
}

error_t Graph::get_plan_name_at_index(int64_t index, std::string& name) const {
  return Deliver(Stage(staged_, &StagedGraph::PlanName, index), name);
}

error_t Graph::get_behavior_notes(std::vector<BehaviorNote_t>& notes) const {
  return Deliver(Stage(staged_, &StagedGraph::BehaviorNotes, std::nullopt),
                 notes);
}

error_t Graph::get_behavior_notes_for_plan_at_index(
    int64_t index, std::vector<BehaviorNote_t>& notes) const {
  return Deliver(Stage(staged_, &StagedGraph::BehaviorNotes, index), notes);
}

error_t Graph::get_workspace_size(int64_t& bytes) const {
  return Deliver(WorkspaceOf(staged_, std::nullopt), bytes);
}

error_t Graph::get_workspace_size_plan_at_index(int64_t index,
                                                int64_t& bytes) const {
  return Deliver(WorkspaceOf(staged_, index), bytes);
}

int64_t Graph::get_workspace_size() const {
  return WorkspaceOf(staged_, std::nullopt).value_or(0);
}

int64_t Graph::get_workspace_size_plan_at_index(int64_t index) const {
  return WorkspaceOf(staged_, index).value_or(0);
}

int64_t Graph::get_autotune_workspace_size() const {
  const std::scoped_lock lock(*ClientGraph::Of(staged_).mutex);
  return staged_->LargestWorkspace();
}

error_t Graph::query_tensor_attributes_of_uid(int64_t uid,
                                              Tensor_attributes& tensor) const {
  const auto query = [&](StagedGraph& graph) -> absl::StatusOr<Spec> {
    absl::StatusOr<Spec> used = graph.QueryTensor(uid);
    for (const TensorPtr& made : ClientGraph::Of(staged_).made) {
      if (!used.ok() && made->uid == uid) return *made;
    }
    return used;
  };
  return Deliver(Examine(staged_, query), tensor);
}

error_t Graph::get_execution_plan(ExecutionPlan& plan) const {
  return GetPlan(std::nullopt, plan);
}

error_t Graph::get_execution_plan_at_index(int64_t index,
                                           ExecutionPlan& plan) const {
  return GetPlan(index, plan);
}

error_t Graph::GetPlan(std::optional<int64_t> index,
                       ExecutionPlan& plan) const {
  return ToError(Examine(staged_, [&](StagedGraph& graph) -> absl::Status {
    ASSIGN_OR_RETURN(plan.workspace_size_, WorkspaceOf(staged_, index));
    ASSIGN_OR_RETURN(const Candidate candidate, graph.CandidateAt(index));
    plan.tag_ = candidate.Name();
    plan.numeric_notes_ = candidate.NumericNotes();
    plan.behavior_notes_ = candidate.BehaviorNotes();
    plan.milliseconds_ = static_cast<float>(candidate.microseconds / 1000);
    plan.json_ = candidate.plan() ? ToJson(*candidate.plan()) : kNoPlanJson;
    return absl::OkStatus();
  }));
}

error_t Graph::explain(std::string& text) const {
  const auto launcher = Stage(staged_, &StagedGraph::Built, std::nullopt);
  if (launcher.ok()) text = (*launcher)->built()->executable.Explain();
  return ToError(launcher.status());
}

error_t Graph::execute(cudnnHandle_t handle, const UidPack& pack,
                       void* workspace,
                       const std::vector<int64_t>& override_uids,
                       const Shapes& override_shapes,
                       const Shapes& override_strides) const {
  return Execute(staged_, handle, std::nullopt, pack, workspace,
                 {override_uids, override_shapes, override_strides});
}

error_t Graph::execute_plan_at_index(cudnnHandle_t handle, const UidPack& pack,
                                     void* workspace, int64_t index,
                                     const std::vector<int64_t>& override_uids,
                                     const Shapes& override_shapes,
                                     const Shapes& override_strides) const {
  return Execute(staged_, handle, index, pack, workspace,
                 {override_uids, override_shapes, override_strides});
}

std::vector<int64_t> Graph::get_variant_pack_uids_sorted() const {
  const auto launcher = Stage(staged_, &StagedGraph::Built, std::nullopt);
  return launcher.ok() ? UidsOfAddresses(**launcher) : std::vector<int64_t>();
}

error_t Graph::execute(cudnnHandle_t handle, void** addresses, int count,
                       void* workspace) const {
  return ExecuteSorted(staged_, handle, std::nullopt, addresses, count,
                       workspace, {});
}

error_t Graph::execute_plan_at_index(cudnnHandle_t handle, void** addresses,
                                     int count, void* workspace, int64_t index,
                                     const std::vector<int64_t>& override_uids,
                                     const Shapes& override_shapes,
                                     const Shapes& override_strides) const {
  return ExecuteSorted(staged_, handle, index, addresses, count, workspace,
                       {override_uids, override_shapes, override_strides});
}

error_t Graph::autotune(cudnnHandle_t handle, const UidPack& pack,
                        void* workspace, void*) {
  return OnStream(
      staged_, handle, std::nullopt,
      [&](Launcher& launcher, sednn::Stream& stream, PointerLaunch& launch) {
        const int64_t room = get_autotune_workspace_size();
        if (workspace == nullptr && room > 0)
          return sednn::Invalid("autotune needs a workspace of %d bytes", room);
        RETURN_IF_ERROR(launch.Bind(pack, workspace, room));
        if (&launch.variant() != launcher.built().get()) {
          return sednn::Decline(
              "autotune takes no buffers that are ragged, less aligned than "
              "declared, or both input and output");
        }
        return Examine(staged_, [&](StagedGraph& graph) {
          return graph.Autotune(stream, launch.operands(), launch.workspace());
        });
      });
}

error_t Graph::warmup(cudnnHandle_t handle) {
  return OnStream(
      staged_, handle, std::nullopt,
      [](Launcher& launcher, sednn::Stream& stream, PointerLaunch&) {
        return WarmUp(launcher.built()->executable, stream);
      });
}

error_t Graph::populate_cuda_graph(cudnnHandle_t handle, const UidPack& pack,
                                   void* workspace, cudaGraph_t cuda_graph) {
  return RecordPlan(staged_, handle, pack, workspace, cuda_graph,
                    /*update=*/false);
}

error_t Graph::update_cuda_graph(cudnnHandle_t handle, const UidPack& pack,
                                 void* workspace, cudaGraph_t cuda_graph) {
  return RecordPlan(staged_, handle, pack, workspace, cuda_graph,
                    /*update=*/true);
}

size_t Graph::key() {
  return Examine(staged_, std::mem_fn(&StagedGraph::Key)).value_or(0);
}

std::string Graph::print() const {
  const auto text = Examine(staged_, std::mem_fn(&StagedGraph::Print));
  return text.ok() ? *text : Dump({{"error", text.status().message()}});
}

error_t Graph::serialize(std::vector<uint8_t>& data) const {
  const auto bytes = Examine(staged_, std::mem_fn(&StagedGraph::Serialize));
  if (bytes.ok()) data.assign(bytes->begin(), bytes->end());
  return ToError(bytes.status());
}

error_t Graph::deserialize(cudnnHandle_t, const std::vector<uint8_t>& data) {
  return Replace(staged_, [&](StagedGraph& graph) {
    DevicePtr& device = graph.settings().device;
    const DevicePtr old = device;
    if (device && !ExecutorFor(*device).ok()) device = nullptr;  // Described.
    absl::Status status = OpenDevice(graph);
    if (status.ok()) {
      status = graph.Deserialize(
          {reinterpret_cast<const char*>(data.data()), data.size()});
    }
    if (!status.ok()) device = old;
    return status;
  });
}

error_t Graph::FromJson(const std::string& json) {
  return Replace(staged_,
                 [&](StagedGraph& graph) { return graph.Parse(json); });
}

Graph::UidPack Graph::ByUid(const TensorPack& pack) {
  UidPack by_uid;
  for (const auto& [tensor, address] : pack) {
    if (tensor != nullptr && tensor->has_uid())
      by_uid[tensor->get_uid()] = address;
  }
  return by_uid;
}

}  // namespace cudnn_frontend::graph
