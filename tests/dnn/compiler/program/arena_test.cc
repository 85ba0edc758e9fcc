#include "dnn/compiler/program/arena.h"

#include <algorithm>
#include <random>

#include "dnn/compiler/program/program.h"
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

TEST(ArenaTest, AChainTakesNoMoreThanItsLargestPair) {
  for (const std::vector<int>& chain :
       {std::vector{2, 4, 1, 4, 4}, {1, 4, 4, 1, 4, 2}}) {
    Arena arena;
    for (const int units : chain) {
      const Arena::BlockId id = arena.Take(units * kUnit);
      if (id > 0) arena.Release(id - 1);
    }
    arena.Pack();
    EXPECT_EQ(arena.size(), 8 * kUnit) << chain[0];
  }
}

TEST(ArenaTest, OnlyAValueThatEndsFirstAndFitsBorrowsAPort) {
  const auto size_with = [](int64_t bytes, bool scratch, bool ends_first) {
    Arena arena;
    const Arena::BlockId id =
        scratch ? arena.TakeScratch(bytes) : arena.Take(bytes);
    if (ends_first) arena.Release(id);
    arena.MoveToPort(arena.Take(kUnit - 8), 0);
    arena.Release(id);
    arena.Pack();
    return arena.size();
  };
  EXPECT_EQ(size_with(kUnit - 8, /*scratch=*/false, /*ends_first=*/true), 0);
  EXPECT_EQ(size_with(kUnit - 7, false, true), kUnit);
  EXPECT_EQ(size_with(8, true, true), kUnit);
  EXPECT_EQ(size_with(8, false, false), kUnit);
}

TEST(ArenaTest, BlocksInUseTogetherNeverOverlap) {
  int borrowers = 0;
  for (int seed = 0; seed < 300; ++seed) {
    std::mt19937 random(seed);
    Arena arena;
    std::vector<int64_t> sizes;
    std::vector<Arena::BlockId> live;
    std::vector<Arena::BlockId> in_ports;  // By port. They never end.
    std::vector<std::pair<Arena::BlockId, Arena::BlockId>> together;
    for (int step = 0; step < 200; ++step) {
      if (!live.empty() && random() % 2 == 0) {
        std::ranges::shuffle(live, random);
        if (seed % 2 == 0 && random() % 4 == 0) {
          arena.MoveToPort(live.back(), static_cast<int>(in_ports.size()));
          in_ports.push_back(live.back());
        } else {
          arena.Release(live.back());
          arena.Release(live.back());
        }
        live.pop_back();
        continue;
      }
      sizes.push_back(static_cast<int64_t>(random() % (1 << random() % 25)));
      const Arena::BlockId id = arena.Take(sizes.back());
      for (const Arena::BlockId other : live) together.emplace_back(id, other);
      for (const Arena::BlockId other : in_ports)
        together.emplace_back(id, other);
      live.push_back(id);
    }
    arena.Pack();
    const auto start = [&](Arena::BlockId id) {
      return arena.PlaceOf(id).offset;
    };
    const auto end = [&](Arena::BlockId id) { return start(id) + sizes[id]; };
    for (Arena::BlockId id = 0; id < std::ssize(sizes); ++id) {
      const int port = arena.PlaceOf(id).port;
      ASSERT_LE(end(id), port == kNone ? arena.size() : sizes[in_ports[port]]);
      ASSERT_EQ(start(id) % kUnit, 0);
      borrowers += port != kNone && in_ports[port] != id;
    }
    for (const auto& [a, b] : together) {
      if (arena.PlaceOf(a).port != arena.PlaceOf(b).port) continue;
      ASSERT_LE(std::min(end(a), end(b)), std::max(start(a), start(b))) << seed;
    }
  }
  EXPECT_GT(borrowers, 1000);
}

}  // namespace
}  // namespace sednn
