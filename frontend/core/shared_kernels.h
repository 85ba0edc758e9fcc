#pragma once

#include <map>
#include <mutex>
#include <string>

#include "frontend/core/planner.h"

namespace sednn::frontend {

// The kernel cache. A device shares kernels by itself, among graphs that differ
// only in their shapes. This carries them to another process, as one executable
// for each graph: loading it prepares all other shapes. Thread-safe.
class SharedKernels {
 public:
  bool empty() const;
  std::string Serialize() const;
  // Only into an empty cache.
  absl::Status Deserialize(std::string_view text);

  // Loads what was deserialized, unless the device is only described.
  absl::Status Load(const DevicePtr& device);
  // The first executable of a key stays.
  void Keep(const std::string& key, DevicePtr device, Executable executable);

 private:
  struct Loaded {
    DevicePtr device;
    Executable executable;
  };

  mutable std::mutex mutex_;
  std::map<std::string, std::string> saved_;
  std::map<std::string, Loaded> loaded_;
};

}  // namespace sednn::frontend
