#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <vector>

#include "dnn/compiler/executable.h"

namespace sednn {

// Runs an executable, and spares the host the launches that come again with the
// same addresses and scalars: it replays those from command buffers.
//
// A long run is cut into parts, each with recordings of its own. So an operand
// that moves costs only the launches of the parts that use it. Thread-safe.
class Replayer {
 public:
  explicit Replayer(Executable executable);
  ~Replayer();

  // As `Executable::Run`. It records nothing.
  absl::Status Run(Stream& stream, Executable::Operands operands,
                   DeviceAddressBase workspace);

  // Records what has come often enough, if anything. Meanwhile no thread may
  // synchronize the whole device, which CUDA refuses during any capture.
  void RecordRepeats();

  int recordings() const;

 private:
  class Part;

  Executable executable_;
  mutable std::mutex mutex_;
  std::vector<Part> parts_;
  std::atomic<bool> has_repeats_ = false;
};

}  // namespace sednn
