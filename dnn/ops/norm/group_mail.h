// How the ranks of a group add up numbers, on the host and inside a kernel.
//
// Each rank has a mailbox that the others can write. A number travels as two
// words, each with half of its bits and the epoch, so a word shows by itself
// whether it is fresh. Nothing depends on a rank's plan or batch. A rank can be
// at most one round ahead of another, so two sets of slots take turns.
#pragma once

#include <bit>
#include <cstdint>
#include <limits>

#ifdef __CUDACC__
#define SEDNN_ANYWHERE __host__ __device__
#else
#define SEDNN_ANYWHERE
#endif

namespace sednn {

// The operand `state` of `group_sum`. Zeros stand for a group of one.
struct GroupState {
  // Ends in the version. No f64 equals it, so no number in a graph does.
  static constexpr int64_t kMagic = 0x7365'646e'6e67'0001;
  static constexpr int kMaxRanks = 8;
  static constexpr int kWords = 5 + kMaxRanks;
  // Numbers in a round: two for each of 16,384 channels, and a count.
  static constexpr int64_t kCapacity = 2 * 16384 + 1;

  // A mailbox starts as zeros. Its first word counts the rounds that have
  // ended.
  SEDNN_ANYWHERE static constexpr int64_t MailboxWords(
      int64_t ranks, int64_t numbers = kCapacity) {
    return 2 + numbers * 4 * ranks;
  }

  enum Failure : uint8_t { kNoFailure, kTimedOut, kInvalid };

  int64_t magic = 0;
  int64_t rank = 0;
  int64_t ranks = 0;
  int64_t timeout_nanoseconds = 0;
  int64_t failure = kNoFailure;  // Once it is set, no round waits.

  uint64_t* mailboxes[kMaxRanks] = {};
};

// One round, as any thread of a rank sees it. Each number is sent once and
// received by any number of threads. `Mail` has the machine's static functions
// `Read` and `Write` for a word that others see, `Yield`, and `Now` in
// nanoseconds.
template <typename Mail>
class GroupRound {
 public:
  // A failure is noted in `next`, which may be null or `state` itself.
  SEDNN_ANYWHERE GroupRound(const GroupState* state, GroupState* next)
      : state_(state),
        next_(next),
        ranks_(state->magic == GroupState::kMagic ? state->ranks : 0),
        failed_(state->failure != GroupState::kNoFailure ||
                (state->magic != 0 && ranks_ == 0)),
        epoch_(ranks_ > 0 ? Mail::Read(mailbox(state->rank)) + 1 : 0) {}

  SEDNN_ANYWHERE void Send(int64_t position, double number) const {
    const auto bits = std::bit_cast<uint64_t>(number);
    for (int to = 0; to < ranks_ && !failed_; ++to) {
      if (to == state_->rank) continue;
      uint64_t* const slot = Slot(to, position, state_->rank);
      Mail::Write(slot, bits << 32 | epoch_);
      Mail::Write(slot + 1, bits >> 32 << 32 | epoch_);
    }
  }

  // Adds in the order of the ranks, so all get the same bits. NaN on a failure.
  SEDNN_ANYWHERE double Receive(int64_t position, double own) {
    double total = ranks_ == 0 ? own : 0;
    for (int from = 0; from < ranks_ && !failed_; ++from) {
      const uint64_t* const slot = Slot(state_->rank, position, from);
      total += from == state_->rank
                   ? own
                   : std::bit_cast<double>(Await(slot) | Await(slot + 1) << 32);
    }
    return failed_ ? std::numeric_limits<double>::quiet_NaN() : total;
  }

  SEDNN_ANYWHERE bool failed() const { return failed_; }

  // For one thread, once all others of its rank have made their `GroupRound`.
  SEDNN_ANYWHERE void Count() const {
    if (ranks_ > 0) Mail::Write(mailbox(state_->rank), epoch_);
    if (ranks_ == 0 && failed_ && next_ != nullptr)
      next_->failure = GroupState::kInvalid;
  }

 private:
  SEDNN_ANYWHERE uint64_t* mailbox(int64_t rank) const {
    return state_->mailboxes[rank];
  }

  SEDNN_ANYWHERE uint64_t* Slot(int64_t to, int64_t position,
                                int64_t from) const {
    return mailbox(to) + GroupState::MailboxWords(ranks_, position) + 4 * from +
           epoch_ % 2 * 2;
  }

  SEDNN_ANYWHERE uint64_t Await(const uint64_t* slot) {
    const int64_t start = Mail::Now();
    while (!failed_) {
      const uint64_t word = Mail::Read(slot);
      if (static_cast<uint32_t>(word) == epoch_) return word >> 32;
      failed_ = Mail::Now() - start > state_->timeout_nanoseconds;
      if (failed_ && next_ != nullptr) next_->failure = GroupState::kTimedOut;
      Mail::Yield();
    }
    return 0;
  }

  const GroupState* state_;
  GroupState* next_;
  int ranks_;
  bool failed_;
  uint32_t epoch_;
};

}  // namespace sednn
