#pragma once

#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "stream_executor/stream_executor.h"

namespace sednn {

// Gives the repeats of a timed step the L2 cache of a running model, in which
// some inputs are cold and the others were just written.
//
// It has a spare buffer of twice the cache's size. Each repeat within a sample
// reads the cold inputs from another copy in that buffer. Between samples it
// reads the whole buffer, which evicts everything, and then the warm inputs.
// Eviction by writing would leave dirty lines, and charge the step for their
// write-back.
//
// It does none of that if the cold inputs are a negligible share of the bytes,
// or if the device has no room for the buffer.
class L2State {
 public:
  enum Use : uint8_t { kWarm, kCold, kOutput, kOnHost };
  struct Operand {
    DeviceAddressBase address;
    Use use;
  };

  // The inputs must hold their data already.
  static absl::StatusOr<L2State> Create(Stream& stream,
                                        const Allocator& allocate,
                                        int64_t cache_size,
                                        const std::vector<Operand>& operands,
                                        int repeats);

  // An address for each operand, for each repeat.
  const std::vector<std::vector<void*>>& repeats() const { return repeats_; }

  // Call it before each sample. Waits for the stream.
  absl::Status Restore() const;

 private:
  explicit L2State(Stream& stream) : stream_(&stream) {}

  absl::Status Rotate(const std::vector<Operand>& operands,
                      const std::vector<int>& cold);
  absl::Status Read(DeviceAddressBase memory) const;

  Stream* stream_;
  DeviceBuffer memory_;  // The next two.
  DeviceAddressBase spare_;
  DeviceAddressBase sink_;  // A read is a copy to here.
  std::vector<DeviceAddressBase> warm_;
  std::vector<std::vector<void*>> repeats_;
};

}  // namespace sednn
