#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <string>

#include "absl/status/statusor.h"
#include "stream_executor/stream_executor.h"

namespace sednn {

// A kind of device. Thread-safe.
class Platform {
 public:
  using Id = const void*;

  virtual ~Platform() = default;

  Id id() const { return this; }
  virtual std::string Name() const = 0;
  virtual int VisibleDeviceCount() const = 0;

  // `NotFound` if there is no such device, and `FailedPrecondition` if a driver
  // is installed that cannot be used.
  absl::StatusOr<DeviceDescription> DescriptionForDevice(int ordinal) const;

  // The device's one executor, which the platform owns.
  absl::StatusOr<StreamExecutor*> ExecutorForDevice(int ordinal);

 private:
  virtual absl::Status CheckDriver() const { return absl::OkStatus(); }
  virtual absl::StatusOr<DeviceDescription> Describe(int ordinal) const = 0;
  virtual absl::StatusOr<std::unique_ptr<StreamExecutor>> CreateExecutor(
      int ordinal, DeviceDescription description) = 0;

  std::mutex mutex_;
  std::map<int, std::unique_ptr<StreamExecutor>> executors_;
};

}  // namespace sednn
