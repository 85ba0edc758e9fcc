#pragma once

#include <cstdint>
#include <deque>
#include <vector>

namespace sednn {

// Lays out blocks in one buffer, so that those in use together do not overlap.
// Take and release them in the order of a run, and then call `Pack`.
class Arena {
 public:
  using BlockId = int;

  // From now on, the blocks that were released last are not used again at once.
  // That would keep the steps that use them from running side by side.
  void RestBlocks();

  BlockId Take(int64_t bytes);
  // A second release of one block does nothing.
  void Release(BlockId id);

  void Pack();

  // After `Pack`. Multiples of `kWorkspaceAlignment`.
  int64_t OffsetOf(BlockId id) const { return offsets_[id]; }
  int64_t size() const { return SizeWith(offsets_); }

 private:
  using Offsets = std::vector<int64_t>;  // By block.

  struct Block {
    int64_t bytes;
    // It overlaps in time with the later blocks before this one.
    BlockId end = INT32_MAX;
    bool released = false;
  };

  void End(BlockId id);
  BlockId EndOf(BlockId id) const;
  int64_t CountOverlaps() const;
  Offsets InOrderOfTime() const;
  Offsets LargestFirst() const;
  int64_t SizeWith(const Offsets& offsets) const;

  std::vector<Block> blocks_;
  std::vector<BlockId> ended_;  // In that order.
  int64_t live_bytes_ = 0;
  int64_t peak_bytes_ = 0;

  std::deque<BlockId> resting_;
  int64_t resting_bytes_ = 0;
  int64_t most_resting_ = 0;

  Offsets offsets_;
};

}  // namespace sednn
