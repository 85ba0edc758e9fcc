#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "dnn/algorithm.h"
#include "dnn/compiler/executable.h"

namespace sednn::dnn {

class DnnSupport;

// A graph built in XLA's stages: `Prepare`, `Build`, then `Execute` or record.
//
// Operands go in the order of their uids, so that with default uids operand i
// has uid i + 1. Weights are operands like any other. The workspace comes last,
// and may be left out if its size is 0.
class DnnGraph : public Recordable {
 public:
  explicit DnnGraph(sednn::Graph graph) : graph_(std::move(graph)) {}

  const sednn::Graph& Graph() const { return graph_; }

  // Lists the plans that the options allow, and drops any that was built.
  virtual absl::Status Prepare(DnnSupport& dnn, const EngineOptions& options);
  // Those of the costliest piece, best guess first. A plan id indexes this.
  const std::vector<Plan>& plans() const { return plans_; }

  // Builds that plan or, without an id, the first that builds.
  absl::Status Build(DnnSupport& dnn, std::optional<int64_t> plan_id);
  // What `Build` made.
  absl::StatusOr<Executable> executable() const;

  // The ordinal selects per-device state, and no op has any.
  absl::Status Execute(Stream& stream, absl::Span<DeviceAddressBase> operands,
                       int64_t local_device_ordinal) const;

  // True once a plan is built: all of them record.
  absl::StatusOr<bool> SupportsExplicitCommandBufferConstruction() const;

  absl::StatusOr<StreamWork> WorkFor(
      Stream& stream,
      absl::Span<const DeviceAddressBase> operands) const override;

 private:
  absl::StatusOr<sednn::Graph> WithoutWeights() const;

  sednn::Graph graph_;
  std::optional<CompileOptions> options_;  // Once prepared.
  std::vector<Plan> plans_;
  std::optional<Executable> executable_;
  std::vector<int> ports_by_uid_;
};

}  // namespace sednn::dnn
