#include "dnn/compiler/arena.h"

#include <algorithm>
#include <functional>
#include <map>
#include <numeric>
#include <utility>

#include "dnn/compiler/program.h"
#include "support/math.h"

namespace sednn {
namespace {

constexpr int64_t kRestingBytes = 8 << 20;
constexpr size_t kRestingBlocks = 8;
constexpr int64_t kUnplaced = -1;
// `LargestFirst` takes time and memory with the pairs that overlap in time.
constexpr int64_t kMostOverlaps = 1 << 22;

}  // namespace

void Arena::RestBlocks() { most_resting_ = kRestingBytes; }

Arena::BlockId Arena::Take(int64_t bytes) {
  blocks_.push_back({RoundUp(bytes, kWorkspaceAlignment)});
  live_bytes_ += blocks_.back().bytes;
  peak_bytes_ = std::max(peak_bytes_, live_bytes_);
  return static_cast<BlockId>(blocks_.size()) - 1;
}

void Arena::Release(BlockId id) {
  if (std::exchange(blocks_[id].released, true)) return;
  if (blocks_[id].bytes > most_resting_) return End(id);
  resting_.push_back(id);
  resting_bytes_ += blocks_[id].bytes;
  while (resting_bytes_ > most_resting_ || resting_.size() > kRestingBlocks) {
    resting_bytes_ -= blocks_[resting_.front()].bytes;
    End(resting_.front());
    resting_.pop_front();
  }
}

void Arena::End(BlockId id) {
  blocks_[id].end = static_cast<BlockId>(blocks_.size());
  live_bytes_ -= blocks_[id].bytes;
  ended_.push_back(id);
}

// The first order is quick, but lets small blocks split the room of large ones.
void Arena::Pack() {
  offsets_ = InOrderOfTime();
  if (size() == peak_bytes_ || CountOverlaps() > kMostOverlaps) return;
  if (Offsets sorted = LargestFirst(); SizeWith(sorted) < size())
    offsets_ = std::move(sorted);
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

Arena::Offsets Arena::InOrderOfTime() const {
  Offsets offsets(blocks_.size());
  // From start to end. The last has no end, so one always fits.
  std::map<int64_t, int64_t> gaps = {{0, INT64_MAX}};
  const auto free = [&](BlockId id) {
    const int64_t start = offsets[id];
    int64_t end = start + blocks_[id].bytes;
    if (start == end) return;
    if (const auto above = gaps.extract(end)) end = above.mapped();
    const auto next = gaps.lower_bound(start);
    if (next != gaps.begin() && std::prev(next)->second == start) {
      std::prev(next)->second = end;
    } else {
      gaps[start] = end;
    }
  };
  auto ended = ended_.begin();
  for (BlockId id = 0; id < std::ssize(blocks_); ++id) {
    while (ended != ended_.end() && blocks_[*ended].end <= id) free(*ended++);
    const int64_t bytes = blocks_[id].bytes;
    const auto gap = std::ranges::find_if(
        gaps, [&](const auto& g) { return g.second - g.first >= bytes; });
    const auto [start, end] = *gap;
    gaps.erase(gap);
    if (start + bytes < end) gaps[start + bytes] = end;
    offsets[id] = start;
  }
  return offsets;
}

Arena::Offsets Arena::LargestFirst() const {
  std::vector<BlockId> order(blocks_.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(),
                           [&](BlockId id) { return blocks_[id].bytes; });
  std::vector<std::vector<BlockId>> earlier(blocks_.size());
  for (BlockId id = 0; id < std::ssize(blocks_); ++id) {
    for (BlockId later = id + 1; later < EndOf(id); ++later)
      earlier[later].push_back(id);
  }
  Offsets offsets(blocks_.size(), kUnplaced);
  const auto offset_of = [&](BlockId id) { return offsets[id]; };
  for (const BlockId id : order) {
    std::vector<BlockId> others = std::move(earlier[id]);
    for (BlockId later = id + 1; later < EndOf(id); ++later)
      others.push_back(later);
    std::erase_if(others,
                  [&](BlockId other) { return offsets[other] == kUnplaced; });
    std::ranges::sort(others, {}, offset_of);
    int64_t offset = 0;
    for (const BlockId other : others) {
      if (offsets[other] >= offset + blocks_[id].bytes) break;
      offset = std::max(offset, offsets[other] + blocks_[other].bytes);
    }
    offsets[id] = offset;
  }
  return offsets;
}

int64_t Arena::SizeWith(const Offsets& offsets) const {
  int64_t size = 0;
  for (size_t id = 0; id < blocks_.size(); ++id)
    size = std::max(size, offsets[id] + blocks_[id].bytes);
  return size;
}

}  // namespace sednn
