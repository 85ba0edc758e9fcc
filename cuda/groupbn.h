// The parts of apex's groupbn that only CUDA has. `dnn::NhwcBatchNorm` has the
// rest.
#pragma once

#include <array>
#include <map>
#include <memory>
#include <mutex>

#include "dnn/nhwc_batch_norm.h"

namespace sednn::gpu {

// The blocks per multiprocessor of each training kernel.
absl::StatusOr<int> BnFwdNhwcOccupancy(StreamExecutor& executor);
absl::StatusOr<int> BnBwdNhwcOccupancy(StreamExecutor& executor);
absl::StatusOr<int> BnAddReluFwdNhwcOccupancy(StreamExecutor& executor);
absl::StatusOr<int> BnAddReluBwdNhwcOccupancy(StreamExecutor& executor);

// The bytes of a mailbox, in a group of 2^`bn_sync_steps` ranks.
absl::StatusOr<int64_t> GetBufferSize(int bn_sync_steps);

inline void* GetDataPtr(const DeviceAddressBase& data) { return data.opaque(); }

// A `cudaIpcMemHandle_t`, which another process on this machine can open.
using IpcHandle = std::array<char, 64>;

// `allocation` is all that one call of the executor gave.
absl::StatusOr<IpcHandle> ExportData(StreamExecutor& executor,
                                     DeviceAddressBase allocation);

// The memory of other processes that one device has mapped. Thread-safe.
class RemoteData {
 public:
  explicit RemoteData(StreamExecutor& executor) : executor_(executor) {}
  ~RemoteData();

  // Maps a handle once, however often it is asked for. The last close unmaps
  // it.
  absl::StatusOr<void*> GetRemoteDataPtr(const IpcHandle& handle,
                                         int64_t offset = 0);
  absl::Status CloseRemoteData(const IpcHandle& handle);

 private:
  struct Mapping {
    void* base;
    int users;
  };

  StreamExecutor& executor_;
  std::mutex mutex_;
  std::map<IpcHandle, Mapping> mappings_;
};

}  // namespace sednn::gpu
