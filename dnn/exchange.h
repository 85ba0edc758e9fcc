// The ways in which the ranks of a group add up their sums.
#pragma once

#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "stream_executor/stream_executor.h"

namespace sednn::dnn {

// Between kernels, for ranks anywhere. `gpu::NcclExchange` is one.
class Exchange {
 public:
  virtual ~Exchange() = default;

  virtual int ranks() const = 0;
  // Queues work that replaces the numbers by their sums over all ranks.
  virtual absl::Status AllReduce(Stream& stream,
                                 DeviceAddress<double> numbers) = 0;
};

// Inside a kernel, for up to 8 ranks that can write each other's memory. It is
// one rank's `state` for `group_sum`. All ranks must make the same calls in the
// same order, and a rank's own calls must not overlap.
class PeerGroup {
 public:
  static int64_t MailboxBytes(int ranks);
  // Zeroed by the time that it returns.
  static absl::StatusOr<DeviceBuffer> NewMailbox(StreamExecutor& executor,
                                                 int ranks);

  // Takes every rank's new mailbox, in the order of the ranks, as this rank
  // reaches it. They must outlive the work of all ranks.
  static absl::StatusOr<PeerGroup> Create(
      StreamExecutor& executor, int rank,
      absl::Span<const DeviceAddressBase> mailboxes,
      absl::Duration timeout = absl::Seconds(60));

  int ranks() const { return ranks_; }
  DeviceAddressBase state() const { return state_.address(); }

  // Waits for the stream. `DeadlineExceeded` if a peer was ever missed: results
  // have been NaN since then, and the group needs new mailboxes.
  absl::Status Check(Stream& stream) const;

 private:
  int ranks_ = 0;
  DeviceBuffer state_;
};

}  // namespace sednn::dnn
