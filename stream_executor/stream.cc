#include "stream_executor/stream.h"

#include <limits>

#include "stream_executor/stream_executor.h"
#include "support/status.h"

namespace sednn {
namespace {

absl::Status CheckRange(std::string_view role, DeviceAddressBase range,
                        uint64_t size) {
  if (size > 0 && range.is_null()) return Invalid("the %s is null", role);
  if (size > range.size()) {
    return Invalid("the %s has %d bytes, fewer than the %d asked for", role,
                   range.size(), size);
  }
  return absl::OkStatus();
}

}  // namespace

uint64_t ByteWidth(BitPattern pattern) {
  return std::visit([](auto bits) { return sizeof(bits); }, pattern);
}

absl::Status Stream::Copy(DeviceAddressBase to, DeviceAddressBase from,
                          uint64_t size) {
  RETURN_IF_ERROR(CheckRange("destination", to, size));
  RETURN_IF_ERROR(CheckRange("source", from, size));
  if (size == 0) return absl::OkStatus();
  return DoCopy(to.opaque(), from.opaque(), size);
}

absl::Status Stream::Memcpy(DeviceAddressBase* to, const void* from,
                            uint64_t size) {
  return Copy(AddressIn(to), DeviceAddressBase(const_cast<void*>(from), size),
              size);
}

absl::Status Stream::Memcpy(void* to, const DeviceAddressBase& from,
                            uint64_t size) {
  return Copy(DeviceAddressBase(to, size), from, size);
}

absl::Status Stream::Memcpy(DeviceAddressBase* to,
                            const DeviceAddressBase& from, uint64_t size) {
  return Copy(AddressIn(to), from, size);
}

absl::Status Stream::Memset(DeviceAddressBase* to, BitPattern pattern,
                            uint64_t size) {
  const DeviceAddressBase range = AddressIn(to);
  RETURN_IF_ERROR(CheckRange("destination", range, size));
  const uint64_t width = ByteWidth(pattern);
  if (size % width != 0 ||
      reinterpret_cast<uintptr_t>(range.opaque()) % width != 0) {
    return Invalid("the size (%d) and address (%p) must be multiples of %d",
                   size, range.opaque(), width);
  }
  if (size == 0) return absl::OkStatus();
  return DoFill(range.opaque(), pattern, size / width);
}

absl::Status Stream::LaunchKernel(const Kernel& kernel,
                                  LaunchDimensions dimensions,
                                  const KernelArgs& args) {
  if (kernel.parent() != parent_) {
    return Invalid("the kernel was loaded by another executor");
  }
  if (dimensions.blocks < 1 || dimensions.threads_per_block < 1 ||
      dimensions.blocks > std::numeric_limits<int32_t>::max()) {
    return Invalid("cannot launch %d blocks of %d threads", dimensions.blocks,
                   dimensions.threads_per_block);
  }
  if (dimensions.block_rows < 1 ||
      dimensions.block_rows > std::numeric_limits<uint16_t>::max())
    return Invalid("cannot launch %d rows of blocks", dimensions.block_rows);
  if (dimensions.cluster < 1 || dimensions.blocks % dimensions.cluster != 0) {
    return Invalid("%d blocks do not divide into clusters of %d",
                   dimensions.blocks, dimensions.cluster);
  }
  if (dimensions.thread_rows < 1 ||
      dimensions.threads_per_block % dimensions.thread_rows != 0) {
    return Invalid("%d threads do not divide into %d rows",
                   dimensions.threads_per_block, dimensions.thread_rows);
  }
  const DeviceDescription& device = parent_->GetDeviceDescription();
  if (dimensions.cluster > 1 && !HasClusters(device))
    return Invalid("%s has no clusters", device.name);
  if (dimensions.shared_bytes < 0 ||
      dimensions.shared_bytes > device.shared_memory_per_block) {
    return Invalid("a block cannot have %d bytes of shared memory; %s has %d",
                   dimensions.shared_bytes, device.name,
                   device.shared_memory_per_block);
  }
  return DoLaunch(kernel, dimensions, args);
}

absl::Status Stream::KeepAlive(const std::shared_ptr<const void>& owner) {
  return DoHostCallback([held = owner]() mutable { held.reset(); });
}

absl::Status Stream::EnqueueInBranches(
    absl::Span<const std::vector<int>> after,
    absl::FunctionRef<absl::Status(int)> enqueue) {
  for (int i = 0; i < std::ssize(after); ++i) RETURN_IF_ERROR(enqueue(i));
  return absl::OkStatus();
}

absl::Status Stream::WaitFor(Stream* other) {
  if (other == nullptr) return Invalid("the stream to wait for is null");
  ASSIGN_OR_RETURN(std::unique_ptr<Event> event,
                   other->parent()->CreateEvent());
  RETURN_IF_ERROR(other->RecordEvent(event.get()));
  return WaitFor(event.get());
}

absl::StatusOr<Stream*> Stream::GetOrCreateSubStream() {
  const std::scoped_lock lock(sub_streams_mutex_);
  for (SubStream& sub : sub_streams_) {
    if (!sub.lent && sub.stream->ok()) {
      sub.lent = true;
      return sub.stream.get();
    }
  }
  ASSIGN_OR_RETURN(std::unique_ptr<Stream> stream, parent_->CreateStream());
  sub_streams_.push_back({std::move(stream), /*lent=*/true});
  return sub_streams_.back().stream.get();
}

void Stream::ReturnSubStream(Stream* sub_stream) {
  const std::scoped_lock lock(sub_streams_mutex_);
  for (SubStream& sub : sub_streams_) {
    if (sub.stream.get() == sub_stream) sub.lent = false;
  }
}

}  // namespace sednn
