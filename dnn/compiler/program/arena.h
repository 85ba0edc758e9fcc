#pragma once

#include <cstdint>
#include <vector>

#include "dnn/compiler/program/program.h"

namespace sednn {

// Lays out blocks in one buffer, so that those in use together do not overlap.
// Take and release them in the order of a run, and then call `Pack`.
class Arena {
 public:
  using BlockId = int;

  struct Place {
    int port = kNone;    // kNone: in the arena's own buffer.
    int64_t offset = 0;  // A multiple of `kWorkspaceAlignment`.
  };

  BlockId Take(int64_t bytes);
  // A second release of one block does nothing.
  void Release(BlockId id);
  // Takes and releases a block that borrows no port, which is less aligned.
  BlockId TakeScratch(int64_t bytes);
  // Puts a block that is in use in the caller's memory, for good. Blocks that
  // were released before it was taken may borrow that memory.
  void MoveToPort(BlockId id, int port);

  void Pack();

  // After `Pack`.
  Place PlaceOf(BlockId id) const { return places_[id]; }
  int64_t size() const { return SizeWith(places_); }

 private:
  using Places = std::vector<Place>;  // By block.

  struct Block {
    int64_t room() const;

    int64_t bytes;
    bool borrows = true;
    int port = kNone;
    // It overlaps in time with the later blocks before this one.
    BlockId end = INT32_MAX;
  };

  BlockId EndOf(BlockId id) const;
  int64_t CountOverlaps() const;
  Places InOrderOfTime() const;
  // Of equal blocks, the later or the earlier goes first.
  Places LargestFirst(bool later_first) const;
  int64_t SizeWith(const Places& places) const;

  std::vector<Block> blocks_;
  std::vector<BlockId> released_;  // In that order.
  Places places_;
};

}  // namespace sednn
