#include "dnn/compiler/arena.h"

#include <algorithm>
#include <random>

#include "dnn/compiler/program.h"
#include "gtest/gtest.h"

namespace sednn {
namespace {

constexpr int64_t kUnit = kWorkspaceAlignment;

TEST(ArenaTest, ASmallBlockDoesNotSplitTheRoomOfLargeOnes) {
  Arena arena;
  const Arena::BlockId first = arena.Take(2 * kUnit);
  arena.Take(kUnit);
  arena.Release(first);
  arena.Take(4 * kUnit);
  arena.Pack();
  EXPECT_EQ(arena.size(), 5 * kUnit);
}

TEST(ArenaTest, BlocksInUseTogetherNeverOverlap) {
  for (int seed = 0; seed < 300; ++seed) {
    std::mt19937 random(seed);
    Arena arena;
    if (seed % 2 == 0) arena.RestBlocks();
    std::vector<int64_t> sizes;
    std::vector<Arena::BlockId> live;
    std::vector<std::pair<Arena::BlockId, Arena::BlockId>> together;
    for (int step = 0; step < 200; ++step) {
      if (!live.empty() && random() % 2 == 0) {
        std::ranges::shuffle(live, random);
        arena.Release(live.back());
        arena.Release(live.back());
        live.pop_back();
        continue;
      }
      sizes.push_back(static_cast<int64_t>(random() % (1 << random() % 25)));
      const Arena::BlockId id = arena.Take(sizes.back());
      for (const Arena::BlockId other : live) together.emplace_back(id, other);
      live.push_back(id);
    }
    arena.Pack();
    const auto end = [&](Arena::BlockId id) {
      return arena.OffsetOf(id) + sizes[id];
    };
    for (const auto& [a, b] : together) {
      ASSERT_LE(std::min(end(a), end(b)),
                std::max(arena.OffsetOf(a), arena.OffsetOf(b)))
          << seed;
      ASSERT_LE(end(a), arena.size());
      ASSERT_EQ(arena.OffsetOf(a) % kUnit, 0);
    }
  }
}

}  // namespace
}  // namespace sednn
