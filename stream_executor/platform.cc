#include "stream_executor/platform.h"

#include "support/fork.h"
#include "support/status.h"

namespace sednn {

absl::StatusOr<DeviceDescription> Platform::DescriptionForDevice(
    int ordinal) const {
  RETURN_IF_ERROR(CheckDriver());
  const int count = VisibleDeviceCount();
  if (ordinal < 0 || ordinal >= count) {
    return absl::NotFoundError(absl::StrFormat(
        "there is no %s device %d: %d are visible", Name(), ordinal, count));
  }
  return Describe(ordinal);
}

absl::StatusOr<StreamExecutor*> Platform::ExecutorForDevice(int ordinal) {
  const DelayForks delay;
  const std::scoped_lock lock(mutex_);
  if (!executors_.contains(ordinal)) {
    ASSIGN_OR_RETURN(DeviceDescription description,
                     DescriptionForDevice(ordinal));
    ASSIGN_OR_RETURN(executors_[ordinal],
                     CreateExecutor(ordinal, std::move(description)));
  }
  return executors_[ordinal].get();
}

}  // namespace sednn
