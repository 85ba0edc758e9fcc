#include "dnn/exchange.h"

#include <algorithm>

#include "dnn/ops/norm/group_mail.h"
#include "support/status.h"

namespace sednn::dnn {
namespace {

static_assert(sizeof(GroupState) == GroupState::kWords * sizeof(int64_t));

absl::Status CheckRanks(int64_t ranks) {
  if (ranks >= 1 && ranks <= GroupState::kMaxRanks) return absl::OkStatus();
  return Invalid("a peer group has 1 to %d ranks, got %d",
                 GroupState::kMaxRanks, ranks);
}

absl::StatusOr<DeviceBuffer> Upload(StreamExecutor& executor, const void* from,
                                    int64_t bytes) {
  ASSIGN_OR_RETURN(DeviceBuffer buffer, ExecutorAllocator(executor)(bytes));
  DeviceAddressBase address = buffer.address();
  RETURN_IF_ERROR(executor.SynchronousMemcpy(&address, from, bytes));
  return buffer;
}

}  // namespace

int64_t PeerGroup::MailboxBytes(int ranks) {
  return GroupState::MailboxWords(ranks) * int64_t{sizeof(uint64_t)};
}

absl::StatusOr<DeviceBuffer> PeerGroup::NewMailbox(StreamExecutor& executor,
                                                   int ranks) {
  RETURN_IF_ERROR(CheckRanks(ranks));
  const std::vector<char> zeros(MailboxBytes(ranks));
  return Upload(executor, zeros.data(), std::ssize(zeros));
}

absl::StatusOr<PeerGroup> PeerGroup::Create(
    StreamExecutor& executor, int rank,
    absl::Span<const DeviceAddressBase> mailboxes, absl::Duration timeout) {
  RETURN_IF_ERROR(CheckRanks(std::ssize(mailboxes)));
  PeerGroup group;
  group.ranks_ = static_cast<int>(mailboxes.size());
  if (rank < 0 || rank >= group.ranks_)
    return Invalid("rank %d is not in a group of %d", rank, group.ranks_);
  if (timeout <= absl::ZeroDuration())
    return Invalid("the timeout must be positive");
  GroupState state = {GroupState::kMagic, rank, group.ranks_,
                      absl::ToInt64Nanoseconds(timeout)};
  for (int i = 0; i < group.ranks_; ++i) {
    auto* const words = static_cast<uint64_t*>(mailboxes[i].opaque());
    if (words == nullptr || mailboxes[i].size() < MailboxBytes(group.ranks_) ||
        reinterpret_cast<uintptr_t>(words) % sizeof(uint64_t) != 0 ||
        std::ranges::count(state.mailboxes, words) > 0) {
      return Invalid(
          "rank %d needs a mailbox of its own, of %d aligned bytes; got %d at "
          "%p",
          i, MailboxBytes(group.ranks_), mailboxes[i].size(), words);
    }
    state.mailboxes[i] = words;
  }
  ASSIGN_OR_RETURN(group.state_, Upload(executor, &state, sizeof(state)));
  return group;
}

absl::Status PeerGroup::Check(Stream& stream) const {
  GroupState now;
  RETURN_IF_ERROR(stream.Memcpy(&now, state(), sizeof(now)));
  RETURN_IF_ERROR(stream.BlockHostUntilDone());
  if (now.failure == GroupState::kNoFailure) return absl::OkStatus();
  if (now.failure != GroupState::kTimedOut)
    return absl::DataLossError("the group's state was overwritten");
  return absl::DeadlineExceededError(absl::StrFormat(
      "rank %d of %d waited %s for a peer; all ranks must make the same calls "
      "in the same order",
      now.rank, now.ranks,
      absl::FormatDuration(absl::Nanoseconds(now.timeout_nanoseconds))));
}

}  // namespace sednn::dnn
