#include "dnn/compiler/tuning/l2_state.h"

#include <algorithm>

#include "support/math.h"
#include "support/status.h"

namespace sednn {
namespace {

constexpr uint64_t kAlignment = 256;  // An allocator's.
constexpr uint64_t kSinksPerCache = 8;
constexpr uint64_t kNegligibleShare = 16;  // One part in so many.
// Loading kernels takes memory too, and a caller's pool may keep what it lends.
constexpr int64_t kHeadroom = int64_t{512} << 20;

// A copy lies as far from a multiple of `kAlignment` as its original.
uint64_t Misalignment(DeviceAddressBase address) {
  return reinterpret_cast<uintptr_t>(address.opaque()) % kAlignment;
}

uint64_t RoomFor(DeviceAddressBase address) {
  return RoundUp(Misalignment(address) + address.size(), kAlignment);
}

bool HasRoom(const StreamExecutor& executor, int64_t bytes) {
  int64_t free = 0;
  int64_t total = 0;
  return executor.GetDeviceDescription().compute_capability == 0 ||
         !executor.DeviceMemoryUsage(&free, &total) ||
         free - bytes >= kHeadroom;
}

}  // namespace

absl::StatusOr<L2State> L2State::Create(Stream& stream,
                                        const Allocator& allocate,
                                        int64_t cache_size,
                                        const std::vector<Operand>& operands,
                                        int repeats) {
  const uint64_t cache =
      RoundUp(std::max<int64_t>(cache_size, 0), kAlignment * kSinksPerCache);
  const uint64_t spare = 2 * cache;
  const uint64_t sink = cache / kSinksPerCache;
  L2State state(stream);
  std::vector<void*> pointers;
  std::vector<int> cold;
  uint64_t cold_bytes = 0;
  uint64_t all_bytes = 0;
  for (int i = 0; i < std::ssize(operands); ++i) {
    const auto& [address, use] = operands[i];
    pointers.push_back(address.opaque());
    all_bytes += address.size();
    if (use == kWarm) {  // Its producer leaves the end of a large one.
      const uint64_t size = std::min(address.size(), cache);
      state.warm_.push_back(address.GetByteSlice(address.size() - size, size));
    } else if (use == kCold &&
               address.size() <= spare) {  // Else it evicts itself.
      cold.push_back(i);
      cold_bytes += address.size();
    }
  }
  state.repeats_.assign(repeats, pointers);
  if (cold.empty() || cold_bytes * kNegligibleShare < all_bytes ||
      !HasRoom(*stream.parent(), static_cast<int64_t>(spare + sink)))
    return state;

  absl::StatusOr<DeviceBuffer> memory = allocate(spare + sink);
  if (absl::IsResourceExhausted(memory.status())) return state;
  ASSIGN_OR_RETURN(state.memory_, std::move(memory));
  state.spare_ = state.memory_.address().GetByteSlice(0, spare);
  state.sink_ = state.memory_.address().GetByteSlice(spare, sink);
  absl::Status status = state.Rotate(operands, cold);
  status.Update(
      stream.BlockHostUntilDone());  // Before the buffer can be freed.
  RETURN_IF_ERROR(status);
  return state;
}

// If fewer copies fit than there are repeats, they take turns with the
// originals. A turn then reads more than the spare buffer's size, so each copy
// is evicted before its next use.
absl::Status L2State::Rotate(const std::vector<Operand>& operands,
                             const std::vector<int>& cold) {
  RETURN_IF_ERROR(stream_->MemZero(&spare_, spare_.size()));
  uint64_t room = 0;
  for (const int i : cold) room += RoomFor(operands[i].address);
  const uint64_t turn = spare_.size() / room + 1;
  uint64_t offset = 0;
  for (size_t repeat = 1; repeat < repeats_.size(); ++repeat) {
    if (repeat >= turn) {
      repeats_[repeat] = repeats_[repeat - turn];
      continue;
    }
    for (const int i : cold) {
      const DeviceAddressBase original = operands[i].address;
      DeviceAddressBase copy =
          spare_.GetByteSlice(offset + Misalignment(original), original.size());
      RETURN_IF_ERROR(stream_->Memcpy(&copy, original, original.size()));
      repeats_[repeat][i] = copy.opaque();
      offset += RoomFor(original);
    }
  }
  return absl::OkStatus();
}

absl::Status L2State::Read(DeviceAddressBase memory) const {
  DeviceAddressBase sink = sink_;
  for (uint64_t done = 0; done < memory.size(); done += sink.size()) {
    const uint64_t size = std::min(sink.size(), memory.size() - done);
    RETURN_IF_ERROR(
        stream_->Memcpy(&sink, memory.GetByteSlice(done, size), size));
  }
  return absl::OkStatus();
}

absl::Status L2State::Restore() const {
  if (spare_.is_null()) return absl::OkStatus();
  absl::Status status = Read(spare_);
  for (const DeviceAddressBase input : warm_) status.Update(Read(input));
  status.Update(stream_->BlockHostUntilDone());
  return status;
}

}  // namespace sednn
