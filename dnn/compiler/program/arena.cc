#include "dnn/compiler/program/arena.h"

#include <algorithm>
#include <map>
#include <ranges>
#include <utility>

#include "support/cancellation.h"
#include "support/math.h"

namespace sednn {
namespace {

// `LargestFirst` takes time and memory with the pairs that overlap in time, and
// with the ports that each block tries.
constexpr int64_t kMostOverlaps = 1 << 22;
constexpr int kMostLenders = 64;

struct Extent {
  int port;
  int64_t start;
  int64_t end;

  auto operator<=>(const Extent&) const = default;
};

// The lowest offset in a port at which so many bytes miss all that is `taken`,
// which is sorted.
int64_t FirstGap(const std::vector<Extent>& taken, int port, int64_t bytes) {
  int64_t offset = 0;
  for (const Extent& other :
       std::ranges::equal_range(taken, port, {}, &Extent::port)) {
    if (other.start >= offset + bytes) break;
    offset = std::max(offset, other.end);
  }
  return offset;
}

}  // namespace

int64_t Arena::Block::room() const {
  return RoundUp(bytes, kWorkspaceAlignment);
}

Arena::BlockId Arena::Take(int64_t bytes) {
  blocks_.push_back({bytes});
  return static_cast<BlockId>(blocks_.size()) - 1;
}

void Arena::Release(BlockId id) {
  if (blocks_[id].end <= std::ssize(blocks_)) return;
  blocks_[id].end = static_cast<BlockId>(blocks_.size());
  released_.push_back(id);
}

Arena::BlockId Arena::TakeScratch(int64_t bytes) {
  const BlockId id = Take(bytes);
  blocks_[id].borrows = false;
  Release(id);
  return id;
}

void Arena::MoveToPort(BlockId id, int port) {
  blocks_[id].port = port;
  blocks_[id].end = id + 1;  // It is in no later block's way.
}

// Placing blocks in order of time is quick, but small ones fragment the buffer.
// Largest first usually needs less. It is tried with both ways to break ties,
// since neither always wins.
void Arena::Pack() {
  places_ = InOrderOfTime();
  // Without a release, every order gives the same size.
  if (released_.empty() || CountOverlaps() > kMostOverlaps) return;
  for (const bool later_first : {false, true}) {
    if (!CheckCancelled().ok()) return;
    if (Places sorted = LargestFirst(later_first); SizeWith(sorted) < size())
      places_ = std::move(sorted);
  }
}

Arena::BlockId Arena::EndOf(BlockId id) const {
  return std::min(blocks_[id].end, static_cast<BlockId>(blocks_.size()));
}

int64_t Arena::CountOverlaps() const {
  int64_t count = 0;
  for (BlockId id = 0; id < std::ssize(blocks_); ++id)
    count += EndOf(id) - id - 1;
  return count;
}

Arena::Places Arena::InOrderOfTime() const {
  Places places(blocks_.size());
  // From start to end. The last has no end, so one always fits.
  std::map<int64_t, int64_t> gaps = {{0, INT64_MAX}};
  const auto free = [&](BlockId id) {
    const int64_t start = places[id].offset;
    int64_t end = start + blocks_[id].room();
    if (start == end) return;
    if (const auto above = gaps.extract(end)) end = above.mapped();
    const auto next = gaps.lower_bound(start);
    if (next != gaps.begin() && std::prev(next)->second == start) {
      std::prev(next)->second = end;
    } else {
      gaps[start] = end;
    }
  };
  auto released = released_.begin();
  for (BlockId id = 0; id < std::ssize(blocks_); ++id) {
    while (released != released_.end() && blocks_[*released].end <= id)
      free(*released++);
    places[id].port = blocks_[id].port;
    if (places[id].port != kNone) continue;
    const int64_t room = blocks_[id].room();
    const auto gap = std::ranges::find_if(
        gaps, [&](const auto& g) { return g.second - g.first >= room; });
    const auto [start, end] = *gap;
    gaps.erase(gap);
    if (start + room < end) gaps[start + room] = end;
    places[id].offset = start;
  }
  return places;
}

Arena::Places Arena::LargestFirst(bool later_first) const {
  const auto rank = [&](BlockId id) {
    return std::pair(-blocks_[id].bytes, later_first ? -id : id);
  };
  Places places(blocks_.size());
  std::vector<BlockId> order;
  std::vector<BlockId> lenders;
  std::vector<std::vector<BlockId>> neighbours(blocks_.size());
  for (BlockId id = 0; id < std::ssize(blocks_); ++id) {
    places[id].port = blocks_[id].port;
    (blocks_[id].port == kNone ? order : lenders).push_back(id);
    for (BlockId later = id + 1; later < EndOf(id); ++later) {
      // Each learns of those that are placed before it.
      if (rank(later) < rank(id)) {
        neighbours[id].push_back(later);
      } else {
        neighbours[later].push_back(id);
      }
    }
  }
  std::ranges::sort(order, {}, rank);
  std::vector<Extent> taken;
  for (const BlockId id : order) {
    const Block& block = blocks_[id];
    taken.clear();
    for (const BlockId other : neighbours[id]) {
      const auto [port, offset] = places[other];
      taken.push_back({port, offset, offset + blocks_[other].room()});
    }
    std::ranges::sort(taken);
    const auto later =
        std::ranges::subrange(std::ranges::lower_bound(lenders, block.end),
                              lenders.end()) |
        std::views::take(block.borrows ? kMostLenders : 0);
    const auto lender = std::ranges::find_if(later, [&](BlockId other) {
      const int64_t spare = blocks_[other].bytes - block.bytes;
      return spare >= 0 &&
             FirstGap(taken, blocks_[other].port, block.bytes) <= spare;
    });
    const int port = lender == later.end() ? kNone : blocks_[*lender].port;
    places[id] = {port, FirstGap(taken, port, block.bytes)};
  }
  return places;
}

int64_t Arena::SizeWith(const Places& places) const {
  int64_t size = 0;
  for (size_t id = 0; id < blocks_.size(); ++id) {
    if (places[id].port == kNone)
      size = std::max(size, places[id].offset + blocks_[id].room());
  }
  return size;
}

}  // namespace sednn
