#include "dnn/dnn_support.h"

#include "dnn/compiler/compiler.h"
#include "dnn/compiler/serialization.h"
#include "support/status.h"

namespace sednn::dnn {

absl::StatusOr<Executable> DnnSupport::Compile(
    const Graph& graph, const CompileOptions& options) const {
  return sednn::Compile(target_, graph, options);
}

absl::StatusOr<Executable> DnnSupport::Load(std::string_view serialized,
                                            const LoadOptions& options) const {
  return LoadExecutable(target_, serialized, options);
}

absl::Status DnnSupport::CheckStream(const Stream* stream) const {
  if (stream == nullptr || stream->parent() == target_.executor) {
    return absl::OkStatus();
  }
  return Invalid("the stream belongs to another executor");
}

}  // namespace sednn::dnn
