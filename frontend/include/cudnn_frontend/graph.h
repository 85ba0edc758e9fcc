#pragma once

#include <ostream>
#include <unordered_map>

#include "devices.h"
#include "execution_plan.h"
#include "nodes.h"

namespace cudnn_frontend::graph {

// Add tensors and nodes, mark results with `set_output`, `build`, and
// `execute`.
//
// `build_operation_graph` takes a copy, so later changes need it to be called
// again. Each stage runs those before it that were skipped. The graph is for
// the GPU that is current at its first stage, or without one for the host.
//
// Once its nodes are added, threads may build and execute a graph at once.
class Graph : public Nodes {
 public:
  // Addresses are on the graph's device, but on the host for a tensor that is
  // passed by value.
  using UidPack = std::unordered_map<int64_t, void*>;
  using TensorPack = std::unordered_map<Tensor, void*>;
  using Shapes = std::vector<std::vector<int64_t>>;
  enum class Type { COMPOSITE };

  Graph();
  // A copy shares its tensors and its lists of plans with the original.
  Graph(const Graph& other);
  Graph& operator=(const Graph& other);
  virtual ~Graph();

  Type getType() const { return Type::COMPOSITE; }

  Graph& set_name(const std::string& name);
  Graph& set_io_data_type(DataType_t type);
  Graph& set_intermediate_data_type(DataType_t type);
  Graph& set_compute_data_type(DataType_t type);
  Graph& set_dynamic_shape_enabled(bool is_enabled);
  Graph& set_override_shape_enabled(bool is_enabled);
  Graph& set_sm_count(int32_t count);
  // Only refuses what is too old. The device decides what is built.
  Graph& set_sm_version(int32_t version);
  Graph& set_kernel_cache(const std::shared_ptr<KernelCache>& cache);
  Graph& set_device_properties(
      const std::shared_ptr<const DeviceProperties>& properties);
  // sednn's own: "cpu", "cuda:N", or a GPU that is only described, as "h200".
  Graph& set_device(const std::string& name);

  // Checks the graph, and infers the types, dims and strides that are unset.
  error_t validate();
  // Assigns the uids that are unset.
  error_t build_operation_graph(cudnnHandle_t = nullptr);
  // Appends the plans of these heuristics, from all of sednn's engines.
  error_t create_execution_plans(const std::vector<HeurMode_t>& modes);
  // These two build the plan, and append it unless its engine refuses.
  error_t create_execution_plan(
      int64_t engine, const std::unordered_map<KnobType_t, int64_t>& knobs);
  // sednn's own: from `ExecutionPlan::getJsonRepresentation`.
  error_t create_execution_plan(const std::string& json);
  // Fails if the filters bar every plan.
  error_t check_support(cudnnHandle_t = nullptr);
  // Makes the first plan that builds the current one. ALL always uses threads.
  error_t build_plans(
      BuildPlanPolicy_t policy = BuildPlanPolicy_t::HEURISTICS_CHOICE,
      bool multithreaded = false);
  error_t build_plans(
      cudnnHandle_t,
      BuildPlanPolicy_t policy = BuildPlanPolicy_t::HEURISTICS_CHOICE,
      bool multithreaded = false) {
    return build_plans(policy, multithreaded);
  }
  // Makes it the current plan.
  error_t build_plan_at_index(int64_t index);
  error_t build_plan_at_index(cudnnHandle_t, int64_t index) {
    return build_plan_at_index(index);
  }
  error_t build(const std::vector<HeurMode_t>& modes,
                BuildPlanPolicy_t policy = BuildPlanPolicy_t::HEURISTICS_CHOICE,
                bool multithreaded = false);
  error_t build(cudnnHandle_t, const std::vector<HeurMode_t>& modes,
                BuildPlanPolicy_t policy = BuildPlanPolicy_t::HEURISTICS_CHOICE,
                bool multithreaded = false) {
    return build(modes, policy, multithreaded);
  }

  // Filters add up, and bar even a plan that is built.
  Graph& deselect_workspace_greater_than(int64_t bytes);
  Graph& deselect_shared_mem_greater_than(int64_t bytes);
  // Bars the plans whose names hold any of these.
  Graph& deselect_engines(const std::vector<std::string>& names);
  Graph& select_behavior_notes(const std::vector<BehaviorNote_t>& notes);
  Graph& deselect_behavior_notes(const std::vector<BehaviorNote_t>& notes);
  Graph& select_numeric_notes(const std::vector<NumericalNote_t>& notes);
  Graph& deselect_numeric_notes(const std::vector<NumericalNote_t>& notes);

  // Of candidates, whether they are built or not.
  int64_t get_execution_plan_count() const;
  // One more than the last engine's number. Not every number takes this graph.
  error_t get_engine_count(int64_t& count);
  error_t get_knobs_for_engine(int64_t engine, std::vector<Knob>& knobs);
  error_t get_plan_name(std::string& name) const;
  error_t get_plan_name_at_index(int64_t index, std::string& name) const;
  error_t get_behavior_notes(std::vector<BehaviorNote_t>& notes) const;
  error_t get_behavior_notes_for_plan_at_index(
      int64_t index, std::vector<BehaviorNote_t>& notes) const;
  error_t get_workspace_size(int64_t& bytes) const;
  error_t get_workspace_size_plan_at_index(int64_t index, int64_t& bytes) const;
  // These two give 0 for a plan that is not built.
  int64_t get_workspace_size() const;
  int64_t get_workspace_size_plan_at_index(int64_t index) const;
  // Serves every built plan.
  int64_t get_autotune_workspace_size() const;
  error_t query_tensor_attributes_of_uid(int64_t uid,
                                         Tensor_attributes& tensor) const;
  // sednn's own, as are the next two. The plan must be built.
  error_t get_execution_plan(ExecutionPlan& plan) const;
  error_t get_execution_plan_at_index(int64_t index, ExecutionPlan& plan) const;
  // Who runs each piece of the current plan, and why.
  error_t explain(std::string& text) const;

  // Queues the current plan on the handle's stream, or for a null handle on the
  // default one. On the host it ignores the handle, and waits.
  error_t execute(cudnnHandle_t handle, const UidPack& pack, void* workspace,
                  const std::vector<int64_t>& override_uids = {},
                  const Shapes& override_shapes = {},
                  const Shapes& override_strides = {}) const;
  error_t execute(cudnnHandle_t handle, const TensorPack& pack,
                  void* workspace) const {
    return execute(handle, ByUid(pack), workspace);
  }
  error_t execute_plan_at_index(cudnnHandle_t handle, const UidPack& pack,
                                void* workspace, int64_t index,
                                const std::vector<int64_t>& override_uids = {},
                                const Shapes& override_shapes = {},
                                const Shapes& override_strides = {}) const;
  error_t execute_plan_at_index(cudnnHandle_t handle, const TensorPack& pack,
                                void* workspace, int64_t index) const {
    return execute_plan_at_index(handle, ByUid(pack), workspace, index);
  }
  // The uids of the tensors that need an address, ascending. Empty until a plan
  // is current.
  std::vector<int64_t> get_variant_pack_uids_sorted() const;
  // These two take an address for each of those.
  error_t execute(cudnnHandle_t handle, void** addresses, int count,
                  void* workspace) const;
  error_t execute_plan_at_index(cudnnHandle_t handle, void** addresses,
                                int count, void* workspace, int64_t index,
                                const std::vector<int64_t>& override_uids = {},
                                const Shapes& override_shapes = {},
                                const Shapes& override_strides = {}) const;

  // Times the built plans, which overwrites the outputs, and moves them to the
  // front, fastest first. That one becomes current.
  error_t autotune(cudnnHandle_t handle, const UidPack& pack, void* workspace,
                   void* unused = nullptr);
  error_t autotune(cudnnHandle_t handle, const TensorPack& pack,
                   void* workspace, void* unused = nullptr) {
    return autotune(handle, ByUid(pack), workspace, unused);
  }
  // Loads the current plan's kernels, and runs nothing. It allocates buffers.
  error_t warmup(cudnnHandle_t handle);

  // Fills an empty CUDA graph with the current plan.
  error_t populate_cuda_graph(cudnnHandle_t handle, const UidPack& pack,
                              void* workspace, cudaGraph_t cuda_graph);
  error_t populate_cuda_graph(cudnnHandle_t handle, const TensorPack& pack,
                              void* workspace, cudaGraph_t cuda_graph) {
    return populate_cuda_graph(handle, ByUid(pack), workspace, cuda_graph);
  }
  // Gives other buffers to a graph that was so filled.
  error_t update_cuda_graph(cudnnHandle_t handle, const UidPack& pack,
                            void* workspace, cudaGraph_t cuda_graph);
  error_t update_cuda_graph(cudnnHandle_t handle, const TensorPack& pack,
                            void* workspace, cudaGraph_t cuda_graph) {
    return update_cuda_graph(handle, ByUid(pack), workspace, cuda_graph);
  }

  // A hash of all but the names, and with dynamic shapes, the dims and strides.
  // 0 for a graph with a fault that `validate` names.
  size_t key();
  // The graph as JSON. For one with such a fault, an object with its "error".
  std::string print() const;
  // The graph and its current plan, with the compiled kernels.
  error_t serialize(std::vector<uint8_t>& data) const;
  // Replaces this graph, ready to run. Trust `data` as you would a program.
  error_t deserialize(cudnnHandle_t handle, const std::vector<uint8_t>& data);
  // These take the client's `nlohmann::json`. What it holds has to be built.
  template <typename Json, typename = decltype(Json::parse(""))>
  void serialize(Json& json) const {
    json = Json::parse(print());
  }
  template <typename Json, typename = decltype(Json::parse(""))>
  error_t deserialize(const Json& json) {
    return FromJson(json.dump());
  }

 private:
  friend sednn::frontend::ScoreMod sednn::frontend::ToScoreMod(
      sednn::frontend::ScoreModifier modifier);

  explicit Graph(std::shared_ptr<sednn::frontend::StagedGraph> staged)
      : Nodes(std::move(staged)) {}

  static UidPack ByUid(const TensorPack& pack);
  error_t GetPlan(std::optional<int64_t> index, ExecutionPlan& plan) const;
  error_t FromJson(const std::string& json);
};

inline std::ostream& operator<<(std::ostream& out, const Graph& graph) {
  return out << graph.print();
}

}  // namespace cudnn_frontend::graph
