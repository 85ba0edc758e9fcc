#include "dnn/dnn_graph.h"

#include <algorithm>
#include <numeric>

#include "dnn/compiler/compiler.h"
#include "dnn/dnn_support.h"
#include "dnn/graph/rewriter.h"
#include "support/status.h"

namespace sednn::dnn {

absl::StatusOr<Graph> DnnGraph::WithoutWeights() const {
  Rewriter rewriter(graph_, /*weight_role=*/Role::kInput);
  for (const Node& node : graph_.nodes()) rewriter.Keep(node);
  return std::move(rewriter).Finish();
}

absl::Status DnnGraph::Prepare(DnnSupport& dnn, const EngineOptions& options) {
  ASSIGN_OR_RETURN(const sednn::Graph graph, WithoutWeights());
  ASSIGN_OR_RETURN(plans_,
                   ListPlans(dnn.target(), graph, ToCompileOptions(options)));
  options_ = ToCompileOptions(options);
  executable_.reset();

  const std::vector<Port> ports = graph_.ports();
  ports_by_uid_.resize(ports.size());
  std::iota(ports_by_uid_.begin(), ports_by_uid_.end(), 0);
  std::ranges::sort(ports_by_uid_, {}, [&](int i) { return ports[i].uid; });
  return absl::OkStatus();
}

absl::Status DnnGraph::Build(DnnSupport& dnn, std::optional<int64_t> plan_id) {
  if (!options_) return absl::FailedPreconditionError("call Prepare first");
  if (plan_id && (*plan_id < 0 || *plan_id >= std::ssize(plans_))) {
    return Invalid("there is no plan %d: the graph has %d", *plan_id,
                   plans_.size());
  }
  ASSIGN_OR_RETURN(const sednn::Graph graph, WithoutWeights());
  CompileOptions options = *options_;
  for (size_t i = plan_id.value_or(0);; ++i) {
    if (!plans_.empty()) options.plan = plans_[i];
    absl::StatusOr<Executable> built = dnn.Compile(graph, options);
    if (IsDecline(built.status()) && !plan_id && i + 1 < plans_.size())
      continue;
    ASSIGN_OR_RETURN(executable_, std::move(built));
    return absl::OkStatus();
  }
}

absl::StatusOr<Executable> DnnGraph::executable() const {
  if (executable_) return *executable_;
  return absl::FailedPreconditionError("no plan is built; call Build first");
}

absl::StatusOr<bool> DnnGraph::SupportsExplicitCommandBufferConstruction()
    const {
  RETURN_IF_ERROR(executable().status());
  return true;
}

absl::StatusOr<StreamWork> DnnGraph::WorkFor(
    Stream& stream, absl::Span<const DeviceAddressBase> operands) const {
  ASSIGN_OR_RETURN(const Executable built, executable());
  const size_t count = ports_by_uid_.size();
  if (operands.size() != count && operands.size() != count + 1) {
    return Invalid("the graph takes %d operands and a workspace, got %d in all",
                   count, operands.size());
  }
  std::vector<DeviceAddressBase> by_port(count);
  for (size_t i = 0; i < count; ++i) by_port[ports_by_uid_[i]] = operands[i];
  return built.WorkFor(
      stream.parent(), by_port,
      operands.size() > count ? operands.back() : DeviceAddressBase());
}

absl::Status DnnGraph::Execute(Stream& stream,
                               absl::Span<DeviceAddressBase> operands,
                               int64_t /*local_device_ordinal*/) const {
  ASSIGN_OR_RETURN(const StreamWork work, WorkFor(stream, operands));
  return work(stream);
}

}  // namespace sednn::dnn
