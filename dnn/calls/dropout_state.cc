#include "dnn/calls/dropout_state.h"

#include <array>

#include "dnn/ops/pointwise.h"
#include "support/status.h"

namespace sednn::dnn {
namespace {

using Pair = std::array<int64_t, 2>;

constexpr int64_t kMaxDevices = 1 << 16;
// Saved graphs are known by these, so they never change.
constexpr int64_t kCounterUid = INT64_MAX;
constexpr int64_t kNextUid = INT64_MAX - 1;
constexpr int64_t kStepUid = INT64_MAX - 2;

}  // namespace

Value DropoutState::Declare(GraphBuilder& builder) {
  const Value counter =
      builder.Input("dropout.counter", kI64, {2}, {.uid = kCounterUid});
  const Value next =
      counter + builder.Input("dropout.step", kI64, {2}, {.uid = kStepUid});
  builder.Output("dropout.next", next,
                 {.uid = kNextUid, .aliases = "dropout.counter"});
  return next;
}

bool DropoutState::Owns(const Port& port) {
  return port.uid >= kStepUid && port.name.starts_with("dropout.");
}

absl::StatusOr<std::shared_ptr<const DropoutState>> DropoutState::Create(
    StreamExecutor& executor, int64_t count, int64_t seed, int64_t increment) {
  if (count < 1 || count > kMaxDevices)
    return Invalid("the count of local devices must lie in [1, %d], got %d",
                   kMaxDevices, count);
  std::vector<Pair> pairs(count, {seed, 0});
  pairs.push_back({0, increment});
  auto state = std::make_shared<DropoutState>();
  state->executor_ = &executor;
  state->count_ = count;
  state->increment_ = increment;
  ASSIGN_OR_RETURN(state->pairs_,
                   ExecutorAllocator(executor)(pairs.size() * sizeof(Pair)));
  DeviceAddressBase address = state->pairs_.address();
  RETURN_IF_ERROR(executor.SynchronousMemcpy(&address, pairs.data(),
                                             pairs.size() * sizeof(Pair)));
  return state;
}

absl::StatusOr<DeviceAddressBase> DropoutState::Counter(int64_t ordinal) const {
  if (ordinal < 0 || ordinal >= count_)
    return Invalid("the dropout state is for %d local devices, got ordinal %d",
                   count_, ordinal);
  return pairs_.address().GetByteSlice(ordinal * sizeof(Pair), sizeof(Pair));
}

absl::StatusOr<DeviceAddressBase> DropoutState::AddressOf(
    const Port& port, int64_t ordinal) const {
  if (port.uid != kStepUid) return Counter(ordinal);
  return pairs_.address().GetByteSlice(count_ * sizeof(Pair), sizeof(Pair));
}

absl::Status DropoutState::Advance(int64_t ordinal) const {
  ASSIGN_OR_RETURN(DeviceAddressBase address, Counter(ordinal));
  if (!executor_->SynchronizeAllActivity())
    return absl::InternalError("waiting for the device failed");
  std::array<uint64_t, 2> counter = {};  // It wraps, as on the device.
  RETURN_IF_ERROR(
      executor_->SynchronousMemcpy(counter.data(), address, sizeof(counter)));
  counter[1] += increment_;
  return executor_->SynchronousMemcpy(&address, counter.data(),
                                      sizeof(counter));
}

}  // namespace sednn::dnn
