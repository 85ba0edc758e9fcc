#pragma once

#include <map>
#include <string>

#include "absl/functional/function_ref.h"
#include "tests/harness/harness.h"

namespace sednn::dnn {

// Tests a call of the plugin against a graph that says, by hand, what it must
// do.
class CallTest : public DeviceTest {
 protected:
  // The memory of the graph's ports, by name.
  struct Ports {
    DeviceAddressBase& operator[](const char* name) {
      return addresses.at(name);
    }
    // Names with spaces between.
    std::vector<DeviceAddressBase> List(std::string_view names) const;
    template <typename T = float>
    DeviceAddress<T>* Typed(const char* name) {
      auto typed = std::make_shared<DeviceAddress<T>>(addresses.at(name));
      kept.push_back(typed);
      return typed.get();
    }

    std::map<std::string, DeviceAddressBase> addresses;
    std::vector<std::shared_ptr<void>> kept;
  };
  using Data = std::map<std::string, std::vector<double>>;

  // Fills the inputs, from `data` or at random, and poisons the outputs. Fails
  // unless `call` then leaves the reference's results there. In the text, ";"
  // ends a line.
  absl::Status Check(std::string_view text,
                     absl::FunctionRef<absl::Status(Ports&)> call,
                     const Data& data = {}, int alignment = 256);
};

BatchDescriptor Batch(const Dims& dims,
                      DataLayout layout = DataLayout::kBatchDepthYX);
FilterDescriptor Filter(const Dims& dims,
                        FilterLayout layout = FilterLayout::kOutputInputYX);

}  // namespace sednn::dnn
