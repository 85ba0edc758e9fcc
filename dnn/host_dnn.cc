// The DNN plugin of the host platform. Linking this file registers it.
#include "Eigen/Version"
#include "dnn/dnn_support.h"
#include "dnn/host/host_engine.h"
#include "dnn/register_plugin.h"
#include "stream_executor/host/host_platform.h"

namespace sednn::host {
namespace {

class HostDnn final : public dnn::DnnSupport {
 public:
  explicit HostDnn(StreamExecutor* parent) : parent_(parent) {}

  absl::Status Init() override {
    set_target(MakeHostTarget(*parent_));
    return absl::OkStatus();
  }

  absl::StatusOr<dnn::VersionInfo> GetVersion() override {
    return dnn::VersionInfo(EIGEN_MAJOR_VERSION, EIGEN_MINOR_VERSION,
                            EIGEN_PATCH_VERSION);
  }

 private:
  StreamExecutor* parent_;
};

[[maybe_unused]] const bool kRegistered =
    dnn::RegisterPlugin<HostDnn>(GetHostPlatform, "Eigen");

}  // namespace
}  // namespace sednn::host
