#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "dnn/algorithm.h"
#include "dnn/compiler/executable.h"
#include "dnn/plan_filter.h"

namespace sednn::dnn {

class DnnSupport;
class DropoutState;

// A graph built in XLA's stages: `Prepare`, `Build`, then `Execute` or record.
// Its plans are those of its costliest piece, and the rest follow by rule. A
// plan id is a position in `plans()`, which only `Prepare` and `Autotune`
// change.
//
// Operands go in the order of their uids, so that with default uids operand i
// has uid i + 1. Weights are operands like any other. The workspace comes last,
// and may be left out if its size is 0.
class DnnGraph : public Recordable {
 public:
  using RawCommandBufferHandle = void*;  // A `cudaGraph_t`.
  using OperandsByUid = std::map<int64_t, DeviceAddressBase>;

  explicit DnnGraph(sednn::Graph graph);

  const sednn::Graph& Graph() const { return graph_; }
  // Equal for graphs that differ only in names and uids and, once prepared for
  // dynamic shapes, in their ports' dims and strides.
  std::string Key() const;
  absl::StatusOr<Port> FindPort(int64_t uid) const;

  // Both list the plans that the options allow, best guess first, and drop all
  // earlier plans and filters.
  virtual absl::Status Prepare(DnnSupport& dnn, const EngineOptions& options);
  absl::Status PrepareWith(DnnSupport& dnn, CompileOptions options);
  std::vector<Plan> plans() const;
  // The piece's ops and the plan's name, as "conv_add_eng15_k5=1".
  absl::StatusOr<std::string> Tag(int64_t plan_id) const;

  // Every engine's ids and knobs, whether or not its heuristics list them.
  absl::StatusOr<std::vector<PlanFamily>> Families(DnnSupport& dnn) const;
  // Appends a plan of one of those families, and gives its id. Only its engine,
  // id and knobs are read.
  absl::StatusOr<int64_t> AddPlan(DnnSupport& dnn, const Plan& plan);

  // Filters add up. A barred plan keeps its id, and stops being the current
  // one.
  absl::Status Filter(PlanFilter filter);
  // Declines, with the reason, if the plan is barred or has failed to build.
  absl::Status CheckPlan(int64_t plan_id) const;

  // Builds that plan or, without an id, the first that builds. It becomes the
  // current one.
  virtual absl::Status Build(DnnSupport& dnn, std::optional<int64_t> plan_id);
  // In parallel. Unless there is a current plan, the first that builds becomes
  // it.
  absl::Status BuildAll(DnnSupport& dnn);
  std::optional<int64_t> current_plan() const { return current_; }
  // Of the current plan, or of a built one.
  absl::StatusOr<Executable> executable(
      std::optional<int64_t> plan_id = std::nullopt) const;
  // Serves every built plan.
  int64_t LargestWorkspaceSize() const;

  // Times the built plans on these operands, whose outputs it overwrites. Moves
  // them to the front, fastest first, and gives their times in microseconds.
  absl::StatusOr<std::vector<double>> Autotune(Stream& stream,
                                               const OperandsByUid& operands,
                                               DeviceAddressBase workspace);

  // For the attention builders' dropout: a counter per local device, to which
  // each run adds the increment first. Recordings keep the counters that they
  // had. Preparing for another device drops them.
  absl::Status InitDropoutState(int64_t local_device_count, int64_t seed,
                                int64_t increment);
  // Skips one run's mask. It waits for the device.
  absl::Status UpdateDropoutState(int64_t local_device_ordinal) const;

  // The ordinal selects a dropout counter. The other forms take their stream's.
  absl::Status Execute(Stream& stream, absl::Span<DeviceAddressBase> operands,
                       int64_t local_device_ordinal) const;
  absl::Status ExecutePlan(Stream& stream, const OperandsByUid& operands,
                           DeviceAddressBase workspace,
                           std::optional<int64_t> plan_id = std::nullopt) const;

  // True once a plan is built: all of them record.
  absl::StatusOr<bool> SupportsExplicitCommandBufferConstruction() const;

  absl::StatusOr<StreamWork> WorkFor(
      Stream& stream,
      absl::Span<const DeviceAddressBase> operands) const override;

  // Fills an empty CUDA graph with one child node or, with `do_update`,
  // replaces the node of an earlier call. This object must outlive the graph's
  // launches.
  absl::Status PopulateOrUpdateRawCommandBuffer(
      Stream& stream, absl::Span<DeviceAddressBase> operands,
      RawCommandBufferHandle cuda_graph, bool do_update) const;

 private:
  friend class DnnSupport;

  struct Slot {
    Plan plan;
    std::optional<absl::StatusOr<Executable>> built;  // Once it was tried.
  };

  absl::Status CheckPrepared() const;
  absl::Status SetDropoutState(std::shared_ptr<const DropoutState> state);
  absl::StatusOr<sednn::Graph> WithoutWeights() const;
  absl::Status TryToBuild(DnnSupport& dnn, int64_t plan_id);
  absl::StatusOr<std::vector<DeviceAddressBase>> ByPort(
      const OperandsByUid& operands) const;
  absl::Status AddDropoutState(int64_t ordinal,
                               std::vector<DeviceAddressBase>& by_port) const;
  absl::StatusOr<StreamWork> WorkOn(
      Stream& stream, absl::Span<const DeviceAddressBase> operands,
      int64_t ordinal) const;

  sednn::Graph graph_;
  std::map<int64_t, int> ports_;           // By uid.
  std::optional<CompileOptions> options_;  // Once prepared.
  std::vector<std::string> ops_;
  std::vector<Slot> slots_;
  std::vector<PlanFilter> filters_;
  std::optional<int64_t> current_;
  // Of a graph that needs no plan, or that was deserialized.
  std::optional<Executable> unlisted_;
  StreamExecutor* executor_ = nullptr;
  std::vector<int>
      dropout_ports_;  // They are no operands, and not in `ports_`.
  std::shared_ptr<const DropoutState> dropout_;
};

}  // namespace sednn::dnn
