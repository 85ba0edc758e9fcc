// The emulator must show the faults that it is trusted to find.
#include "tests/cuda/emulator/machine.h"

#include <array>

#include "gmock/gmock.h"
#include "gtest/gtest.h"

namespace sednn::emulator {
namespace {

using testing::ElementsAre;

constexpr int kPoison = -1;
constexpr unsigned kBarrier = 128;

struct alignas(128) {
  int box[4];
  char rest[240];
} shared;
std::array<int, 2> seen;

// On a cluster of two blocks, with one thread each.
void Launch(void (*kernel)()) {
  seen = {};
  Run({.kernel = kernel,
       .blocks = 2,
       .threads = 1,
       .cluster = 2,
       .shared = reinterpret_cast<char*>(&shared),
       .shared_size = sizeof(shared)});
}

template <bool AwaitsWrite, bool AwaitsRead>
void ReadNeighbour() {
  const int rank = static_cast<int>(block_index.x);
  shared.box[0] = 10 + rank;
  if (AwaitsWrite) SynchronizeCluster();
  seen[rank] = *static_cast<int*>(InBlock(shared.box, 1 - rank));
  if (AwaitsRead) SynchronizeCluster();
}

TEST(MachineTest, ABlockReadsItsNeighbourOnlyBetweenTwoBarriers) {
  Launch(ReadNeighbour<true, true>);
  EXPECT_THAT(seen, ElementsAre(11, 10));
  Launch(ReadNeighbour<false, true>);
  EXPECT_THAT(seen, ElementsAre(kPoison, 10));
  Launch(ReadNeighbour<true, false>);
  EXPECT_THAT(seen, ElementsAre(kPoison, 10));
}

// The second block's box lies past the row's end.
template <bool Awaits, int ExpectedBytes>
void ReadBox() {
  static constexpr int kRow[] = {5, 6, 7, 8};
  const RowMap map = {reinterpret_cast<const char*>(kRow), 16, 1, 16, 4, 16};
  InitBarrier(kBarrier, 1);
  ArriveExpecting(kBarrier, ExpectedBytes);
  LoadBox(0, map, kBarrier, 4 * static_cast<int>(block_index.x), 0);
  if (Awaits) AwaitPhase(kBarrier, 0);
  seen[block_index.x] = shared.box[1];
}

TEST(MachineTest, ABoxArrivesOnlyWhenItsBarrierIsAwaited) {
  Launch(ReadBox<true, 16>);
  EXPECT_THAT(seen, ElementsAre(6, 0));
  Launch(ReadBox<false, 16>);
  EXPECT_THAT(seen, ElementsAre(kPoison, kPoison));
}

TEST(MachineDeathTest, BytesThatNeverComeAreNoHang) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  EXPECT_DEATH(Launch(ReadBox<true, 32>), "wait forever");
}

}  // namespace

}  // namespace sednn::emulator
