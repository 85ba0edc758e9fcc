#include "stream_executor/allocator.h"

#include <atomic>

#include "stream_executor/stream_executor.h"
#include "support/status.h"

namespace sednn {

Allocator ExecutorAllocator(StreamExecutor& executor, int64_t limit) {
  const auto held = std::make_shared<std::atomic<uint64_t>>(0);
  return
      [&executor, limit, held](uint64_t bytes) -> absl::StatusOr<DeviceBuffer> {
        if (bytes == 0) return DeviceBuffer();
        const uint64_t before = held->fetch_add(bytes);
        const bool allowed = limit < 0 || before + bytes <= limit;
        const DeviceAddressBase address =
            allowed ? executor.Allocate(bytes) : DeviceAddressBase();
        if (address.is_null()) {
          *held -= bytes;
          return absl::ResourceExhaustedError(
              absl::StrCat("cannot allocate ", bytes, " bytes: ",
                           allowed ? "the device is out of memory"
                                   : absl::StrCat(before, " of the limit of ",
                                                  limit, " are in use")));
        }
        return DeviceBuffer(address, [&executor, held, bytes](void* memory) {
          DeviceAddressBase freed(memory, bytes);
          executor.Deallocate(&freed);
          *held -= bytes;
        });
      };
}

absl::StatusOr<DeviceAddress<uint8_t>> OwningScratchAllocator::AllocateBytes(
    int64_t byte_size) {
  if (byte_size < 0) return Invalid("cannot allocate %d bytes", byte_size);
  ASSIGN_OR_RETURN(DeviceBuffer buffer, allocate_(byte_size));
  return DeviceAddress<uint8_t>(
      buffers_.emplace_back(std::move(buffer)).address());
}

}  // namespace sednn
