// The command that lists devices, and describes one in a file.
#include <iostream>

#include "cli/job.h"
#include "support/file.h"
#include "support/status.h"

namespace sednn::cli {

absl::Status ListDevices(const Flags& flags) {
  if (!flags.output.empty()) {
    ASSIGN_OR_RETURN(const Device device, Device::Open(flags.device));
    OverwriteGuard guard;
    if (device.described) guard.Protect(flags.device, "the device");
    RETURN_IF_ERROR(guard.Claim(flags.output));
    ASSIGN_OR_RETURN(const std::string description, DescriptionFile(device));
    RETURN_IF_ERROR(AsBadInput(WriteFile(flags.output, description)));
  }
  Json list = Json::array();
  std::string text;
  for (const auto& [name, d] : PresentDevices()) {
    list.push_back({{"device", name},
                    {"name", d.name},
                    {"compute_capability", d.compute_capability},
                    {"core_count", d.core_count},
                    {"memory_bytes", d.memory_size},
                    {"driver_version", d.driver_version},
                    {"dnn_version", d.dnn_version}});
    absl::StrAppendFormat(&text, "%-7s %s, %d cores, %d GiB", name, d.name,
                          d.core_count, d.memory_size >> 30);
    if (d.compute_capability > 0) {
      absl::StrAppendFormat(
          &text, ", sm_%d, %d GB/s, driver %d, cuDNN %d", d.compute_capability,
          d.memory_bandwidth / 1'000'000'000, d.driver_version, d.dnn_version);
    }
    text += "\n";
  }
  if (list.size() == 1) absl::StrAppend(&text, "No GPU: ", WhyNoGpu(), ".\n");
  if (flags.json) {
    Print({{"devices", list}});
  } else {
    std::cout << text;
  }
  return absl::OkStatus();
}

}  // namespace sednn::cli
