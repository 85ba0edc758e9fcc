#pragma once

#include <array>
#include <memory>

#include "dnn/exchange.h"

namespace sednn::gpu {

// Loads libnccl.so.2 on first use, or takes the copy that the process has.
class NcclExchange final : public dnn::Exchange {
 public:
  // An `ncclUniqueId`. One rank makes it, and the caller takes it to the
  // others.
  using Id = std::array<char, 128>;
  static absl::StatusOr<Id> NewId();

  // Returns once all ranks have called it.
  static absl::StatusOr<std::unique_ptr<NcclExchange>> Create(
      StreamExecutor& executor, const Id& id, int rank, int ranks);
  // Borrows a caller's `ncclComm_t`.
  static absl::StatusOr<std::unique_ptr<NcclExchange>> Wrap(void* communicator);

  int ranks() const override { return ranks_; }
  absl::Status AllReduce(Stream& stream,
                         DeviceAddress<double> numbers) override;

 private:
  std::shared_ptr<void> communicator_;
  int ranks_ = 0;
};

}  // namespace sednn::gpu
