#include "dnn/dnn_support.h"

#include <algorithm>

#include "dnn/calls/immediate_calls.h"
#include "dnn/compiler/compiler.h"
#include "dnn/compiler/program/serialization.h"
#include "dnn/dnn_graph.h"
#include "dnn/frontend_bytes.h"
#include "support/status.h"

namespace sednn::dnn {

DnnSupport::DnnSupport()
    : target_(std::make_unique<Target>()),
      immediate_calls_(std::make_unique<ImmediateCalls>(*target_)) {}
DnnSupport::~DnnSupport() = default;

void DnnSupport::set_target(Target target) { *target_ = std::move(target); }

absl::StatusOr<Executable> DnnSupport::Compile(
    const Graph& graph, const CompileOptions& options) const {
  return sednn::Compile(target(), graph, options);
}

absl::StatusOr<Executable> DnnSupport::Load(std::string_view serialized,
                                            const LoadOptions& options) const {
  return LoadExecutable(target(), serialized, options);
}

absl::StatusOr<std::unique_ptr<DnnGraph>> DnnSupport::DeserializeGraph(
    Stream& stream, std::string_view serialized_data) const {
  RETURN_IF_ERROR(CheckStream(target(), &stream));
  if (const auto parts = FrontendBytes::Split(serialized_data))
    serialized_data = parts->executable;
  ASSIGN_OR_RETURN(const Executable executable, Load(serialized_data));
  if (std::ranges::count(executable.graph().inputs(), Role::kWeight,
                         &Port::role) > 0) {
    return Invalid(
        "the executable has weights to bind, so it is none of a DnnGraph; use "
        "Load");
  }
  auto graph = std::make_unique<DnnGraph>(executable.graph());
  graph->executor_ = target().executor;
  graph->unlisted_ = executable;
  return graph;
}

absl::StatusOr<std::unique_ptr<DnnGraph>> DnnSupport::DeserializeGraph(
    Stream& stream, std::string_view serialized_data,
    const DeviceDescription& device) const {
  RETURN_IF_ERROR(CheckDescription(device));
  return DeserializeGraph(stream, serialized_data);
}

absl::Status DnnSupport::CheckDescription(
    const DeviceDescription& device) const {
  if (device.compute_capability == target().device.compute_capability)
    return absl::OkStatus();
  return Invalid("the description is of %s, but the plugin is for %s",
                 device.name, target().device.name);
}

void DnnSupport::NotifyStreamDestroyed(Stream* stream) {
  immediate_calls_->Forget(stream);
}

absl::Status DnnSupport::RecordInto(void*, const StreamWork&, bool,
                                    const std::shared_ptr<const void>&) const {
  return Invalid("a CUDA graph needs a CUDA stream");
}

}  // namespace sednn::dnn
