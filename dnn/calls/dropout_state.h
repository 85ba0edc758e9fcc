#pragma once

#include <memory>

#include "dnn/graph/builder.h"
#include "stream_executor/stream_executor.h"

namespace sednn::dnn {

// XLA's dropout counters, one for each of its local devices. They lie and
// advance on the device, so a replay draws what a direct run would.
class DropoutState {
 public:
  // Gives the state for a random op, after the increment. Its ports are no
  // operands.
  static Value Declare(GraphBuilder& builder);
  static bool Owns(const Port& port);

  static absl::StatusOr<std::shared_ptr<const DropoutState>> Create(
      StreamExecutor& executor, int64_t count, int64_t seed, int64_t increment);

  absl::StatusOr<DeviceAddressBase> AddressOf(const Port& port,
                                              int64_t ordinal) const;
  // Adds the increment now, as a run would.
  absl::Status Advance(int64_t ordinal) const;

 private:
  absl::StatusOr<DeviceAddressBase> Counter(int64_t ordinal) const;

  StreamExecutor* executor_ = nullptr;
  int64_t count_ = 0;
  int64_t increment_ = 0;
  DeviceBuffer pairs_;  // (seed, offset) for each, and then (0, increment).
};

}  // namespace sednn::dnn
