// The device and the stream that the client's own CUDA and cuDNN stand for.
#pragma once

#include <memory>
#include <string>

#include "cli/device.h"
#include "frontend/core/planner.h"

namespace sednn::frontend {

// For `cli::Device::Open`: the GPU of this thread's CUDA context, else the
// first, else the host.
std::string CurrentDeviceName();

DevicePtr ToDevicePtr(const std::shared_ptr<cli::Device>& device);
absl::StatusOr<DevicePtr> ToDevicePtr(absl::StatusOr<cli::Device> device);

// On a GPU the handle's stream, or for a null handle the default one. On the
// host a new one.
absl::StatusOr<std::unique_ptr<Stream>> StreamOfHandle(
    const dnn::DnnSupport& device, cudnnHandle_t handle);

}  // namespace sednn::frontend
