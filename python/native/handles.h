// What stands behind Python's devices, executables and plan lists.
#pragma once

#include <memory>
#include <vector>

#include "cli/device.h"
#include "dnn/compiler/replayer.h"
#include "dnn/dnn_graph.h"

namespace sednn::python {

class Callbacks;

using cli::Device;

// Raises for a described device.
StreamExecutor& ExecutorOf(const Device& device);

// Ports in the order in which a call takes them.
struct Signature {
  explicit Signature(std::vector<Port> ports);

  std::vector<Port> ports;
  Dims bytes;
};

struct ExecutableHandle {
  ExecutableHandle(std::shared_ptr<Device> device, Executable executable);

  std::shared_ptr<Device> device;  // A described one owns the engines.
  Executable executable;
  Signature operands;
  std::shared_ptr<Replayer> replayer;
};

struct PlansHandle {
  std::shared_ptr<Device> device;
  std::unique_ptr<dnn::DnnGraph> graph;
  std::shared_ptr<Callbacks> callbacks;
};

}  // namespace sednn::python
