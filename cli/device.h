#pragma once

#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "dnn/dnn_support.h"

namespace sednn::cli {

struct Device {
  // Takes what --device does.
  static absl::StatusOr<Device> Open(const std::string& name);
  // Takes what `DescriptionFile` gave.
  static absl::StatusOr<Device> FromDescription(std::string_view json);

  std::string name;   // As "cuda:0".
  std::string label;  // As "cuda:0 (NVIDIA H200)".
  dnn::DnnSupport* dnn = nullptr;
  std::vector<std::string> notes;  // What the user should know of it.
  std::unique_ptr<dnn::DnnSupport> described;  // Owns `dnn` if it is absent.
};

// The devices that are present, by their names for --device.
std::vector<std::pair<std::string, DeviceDescription>> PresentDevices();

// The file that --device reads back.
absl::StatusOr<std::string> DescriptionFile(const Device& device);

// Why no GPU is listed.
std::string WhyNoGpu();

}  // namespace sednn::cli
