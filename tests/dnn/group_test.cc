// A group's batch norm against the reference on the joined batch. Its ranks are
// streams of one device.
#include "tests/harness/group.h"

#include <barrier>
#include <cmath>
#include <deque>
#include <thread>

namespace sednn {
namespace {

using dnn::NhwcBatchNorm;
using dnn::PeerGroup;
using testing::Each;

class GroupTest : public DeviceTest {
 protected:
  void Join(int count, absl::Duration timeout = absl::Seconds(20)) {
    std::vector<DeviceAddressBase> addresses;
    addresses.reserve(count);
    for (int i = 0; i < count; ++i)
      addresses.push_back(
          mailboxes_
              .emplace_back(PeerGroup::NewMailbox(*executor_, count).value())
              .address());
    for (int i = 0; i < count; ++i)
      peers_.push_back(
          PeerGroup::Create(*executor_, i, addresses, timeout).value());
  }

  // All ranks must fit on one GPU, and load their kernels before any waits.
  void Start(JoinedBatch joined) {
    const JoinedBatch& batch = batch_.emplace(std::move(joined));
    const int cores = executor_->GetDeviceDescription().core_count;
    for (int i = 0; i < batch.ranks(); ++i) {
      JoinedBatch::Rank& rank = ranks_.emplace_back(
          batch, i, *executor_,
          NhwcBatchNorm::Options{
              .peers = &peers_[i],
              .cta_launch_margin =
                  OnGpu() ? cores - cores / (batch.ranks() + 1) : 0});
      commands_.push_back(NewCommands());
      ASSERT_OK(commands_[i]->CreateTracedCommand(
          [&rank](Stream& on) { return rank.Step(on); }, {}));
      ASSERT_OK(commands_[i]->Finalize());
    }
  }

  void Check(int variant) {
    for (size_t i = 0; i < ranks_.size(); ++i) {
      ASSERT_OK(peers_[i].Check(ranks_[i].stream()));
      EXPECT_OK(ranks_[i].Check(variant));
      EXPECT_EQ(ranks_[i].Read("inv_std"), ranks_[0].Read("inv_std"));
    }
  }

  std::vector<DeviceBuffer> mailboxes_;
  std::deque<PeerGroup> peers_;
  std::optional<JoinedBatch> batch_;
  std::vector<std::unique_ptr<CommandBuffer>> commands_;
  std::deque<JoinedBatch::Rank> ranks_;
};

struct Setting {
  std::vector<int64_t> pixels;
  int64_t channels;
  JoinedBatch::Tail tail;
  DType dtype = kF32;
};

class EveryGroupTest : public GroupTest,
                       public testing::WithParamInterface<Setting> {
 protected:
  static JoinedBatch Batch() {
    return {GetParam().pixels, GetParam().channels, GetParam().tail,
            GetParam().dtype};
  }
};

// The data changes with each replay, so a stale sum shows.
TEST_P(EveryGroupTest, PeersMatchTheJoinedBatchDirectlyAndByReplay) {
  // Set for every test, it would exhaust the GPU's queues among parallel
  // shards.
  if (OnGpu() && std::getenv("CUDA_DEVICE_MAX_CONNECTIONS") == nullptr)
    GTEST_SKIP()
        << "Ranks must not share a queue: set CUDA_DEVICE_MAX_CONNECTIONS=32.";
  Join(static_cast<int>(GetParam().pixels.size()));
  ASSERT_NO_FATAL_FAILURE(Start(Batch()));
  std::vector<std::vector<float>> direct;
  for (int variant = 0; variant < JoinedBatch::kVariants; ++variant) {
    for (JoinedBatch::Rank& rank : ranks_) ASSERT_OK(rank.Feed(variant));
    for (JoinedBatch::Rank& rank : ranks_) ASSERT_OK(rank.Step(rank.stream()));
    ASSERT_NO_FATAL_FAILURE(Check(variant));
    direct.push_back(Download(ranks_.back()["dscale"]));
  }

  const int replays = OnGpu() || GetParam().channels < 16 ? 1000 : 10;
  const int64_t bytes = ranks_.back()["dscale"].size();
  const DeviceAddressBase log = Allocate(replays * bytes);
  for (int i = 0; i < replays; ++i) {
    for (size_t r = 0; r < ranks_.size(); ++r) {
      ASSERT_OK(ranks_[r].Feed(i % JoinedBatch::kVariants));
      ASSERT_OK(commands_[r]->Submit(ranks_[r].stream()));
    }
    DeviceAddressBase entry = log.GetByteSlice(i * bytes, bytes);
    ASSERT_OK(
        ranks_.back().stream().Memcpy(&entry, ranks_.back()["dscale"], bytes));
  }
  ASSERT_NO_FATAL_FAILURE(Check((replays - 1) % JoinedBatch::kVariants));
  for (int i = 0; i < replays; ++i)
    ASSERT_EQ(Download(log.GetByteSlice(i * bytes, bytes)),
              direct[i % JoinedBatch::kVariants])
        << i;
}

// Each rank is a thread, and the sums meet on the host.
class ThreadExchange final : public dnn::Exchange {
 public:
  struct Table {
    explicit Table(int ranks) : numbers(ranks), barrier(ranks) {}

    std::vector<std::vector<double>> numbers;
    std::barrier<> barrier;
  };

  ThreadExchange(Table& table, int rank) : table_(table), rank_(rank) {}

  int ranks() const override { return static_cast<int>(table_.numbers.size()); }

  absl::Status AllReduce(Stream& stream,
                         DeviceAddress<double> numbers) override {
    std::vector<double> total(numbers.size() / sizeof(double));
    table_.numbers[rank_] = total;
    absl::Status status =
        stream.Memcpy(table_.numbers[rank_].data(), numbers, numbers.size());
    status.Update(stream.BlockHostUntilDone());
    table_.barrier.arrive_and_wait();
    for (const std::vector<double>& own : table_.numbers)
      std::ranges::transform(total, own, total.begin(), std::plus());
    table_.barrier.arrive_and_wait();
    status.Update(stream.Memcpy(&numbers, total.data(), numbers.size()));
    status.Update(stream.BlockHostUntilDone());
    return status;
  }

 private:
  Table& table_;
  int rank_;
};

TEST_P(EveryGroupTest, AnExchangeMatchesTheJoinedBatch) {
  const JoinedBatch batch = Batch();
  ThreadExchange::Table table(batch.ranks());
  std::vector<std::jthread> threads;
  threads.reserve(batch.ranks());
  for (int i = 0; i < batch.ranks(); ++i) {
    threads.emplace_back([&, i] {
      ThreadExchange exchange(table, i);
      JoinedBatch::Rank rank(batch, i, *executor_, {.exchange = &exchange});
      EXPECT_OK(rank.Step(rank.stream()));
      EXPECT_OK(rank.Check(0));
    });
  }
}

TEST_P(EveryGroupTest, ARankAloneTrainsAndEvaluates) {
  const JoinedBatch batch({99}, GetParam().channels, GetParam().tail,
                          GetParam().dtype);
  JoinedBatch::Rank rank(batch, 0, *executor_, {});
  ASSERT_OK(rank.Evaluate());
  EXPECT_OK(rank.Check(0, {"evaluated"}));
  ASSERT_OK(rank.Step(rank.stream()));
  EXPECT_OK(rank.Check(0));
}

// Unequal and empty batches, and any count of channels.
INSTANTIATE_TEST_SUITE_P(
    All, EveryGroupTest,
    testing::Values(
        Setting{{70, 3}, 5, JoinedBatch::kAddRelu},
        Setting{{2, 19}, 1030, JoinedBatch::kPlain, kBF16},
        Setting{{300, 0, 1, 45}, 72, JoinedBatch::kAddRelu},
        Setting{{9, 8, 7}, 64, JoinedBatch::kPlain, kF16},
        Setting{{5, 130, 17, 1, 64, 33, 2, 90}, 32, JoinedBatch::kRelu}),
    [](const auto& info) {
      return absl::StrCat(info.param.pixels.size(), "_ranks_",
                          info.param.channels);
    });

TEST_F(GroupTest, AMissingPeerIsATimeoutAndSparesTheRunningStatistics) {
  Join(2, absl::Milliseconds(50));
  ASSERT_NO_FATAL_FAILURE(Start({{40, 40}, 8, JoinedBatch::kAddRelu}));
  const std::vector<double> before = ranks_[0].Read("running_variance");
  // Only the first waits, or these would take most of a minute.
  for (int i = 0; i < 400; ++i)
    ASSERT_OK(commands_[0]->Submit(ranks_[0].stream()));
  EXPECT_ERROR(peers_[0].Check(ranks_[0].stream()), kDeadlineExceeded,
               "rank 0 of 2 waited 50ms");
  EXPECT_THAT(ranks_[0].Read("y"), Each(testing::IsNan()));
  EXPECT_EQ(ranks_[0].Read("running_variance"), before);
}

TEST_F(GroupTest, AStateOfZerosIsAloneAndAnyOtherStrangeOneFails) {
  ASSERT_OK_AND_ASSIGN(const Executable executable, dnn_->Compile(Parse(R"(
    input x: f64[2]
    input state: i64[13]
    total, next = group_sum(x, state)
    output total
    output next)"),
                                                                  ByRule()));
  EXPECT_OK(CheckAgainstReference(executable, *stream_));
  const DeviceAddressBase total = Allocate(16);
  ASSERT_OK(executable.Run(
      *stream_,
      {Upload<double>({1, 2}), Upload(std::vector<int64_t>(13, 5)), total,
       Allocate(104)},
      Allocate(executable.workspace_size())));
  EXPECT_THAT(Download<double>(total), Each(testing::IsNan()));
}

TEST_F(GroupTest, RefusesWhatCannotWork) {
  Join(2);
  const DeviceAddressBase first = mailboxes_[0].address();
  EXPECT_ERROR(PeerGroup::NewMailbox(*executor_, 9), kInvalidArgument,
               "1 to 8 ranks");
  EXPECT_ERROR(PeerGroup::Create(*executor_, 1, {first}), kInvalidArgument,
               "not in a group of 1");
  EXPECT_ERROR(PeerGroup::Create(*executor_, 0, {first, first}),
               kInvalidArgument, "of its own");
  EXPECT_ERROR(PeerGroup::Create(*executor_, 0, {first, Allocate(64)}),
               kInvalidArgument, "got 64");
  EXPECT_ERROR(
      NhwcBatchNorm::Create(*dnn_, {.channels = 16385, .peers = &peers_[0]}),
      kInvalidArgument, "at most 16384");
  EXPECT_ERROR(
      NhwcBatchNorm::Create(*dnn_, {.channels = 4, .cta_launch_margin = 999}),
      kInvalidArgument, "cta_launch_margin");
  ASSERT_OK_AND_ASSIGN(const auto layer,
                       NhwcBatchNorm::Create(*dnn_, {.channels = 4}));
  EXPECT_ERROR(layer->BnFwdNhwc({stream_.get(), 2}, Allocate(16), {}, false,
                                Allocate(16)),
               kInvalidArgument, "\"scale\" is null");
}

// A second forward does not spoil the first one's backward, and both kinds
// of ReLU block the gradient at 0. Here x̂ is -1, 0 and 1, times √1.5.
TEST_F(GroupTest, CallsKeepNoStateAndBlockTheGradientAtZero) {
  ASSERT_OK_AND_ASSIGN(
      const auto layer,
      NhwcBatchNorm::Create(*dnn_,
                            {.channels = 1, .type = dnn::DataType::kFloat}));
  const NhwcBatchNorm::Call call = {stream_.get(), 3};
  const auto parameters = [&] {
    return NhwcBatchNorm::Parameters{Upload({1}), Upload({0}), Upload({0}),
                                     Upload({1}), Allocate(4), Allocate(4)};
  };
  const NhwcBatchNorm::Parameters first = parameters();
  const DeviceAddressBase x = Upload({1, 2, 3});
  const DeviceAddressBase dy = Upload({1, 10, 100});
  const DeviceAddressBase mask = Allocate(1);
  const NhwcBatchNorm::Gradients out = {Allocate(12), Allocate(4), Allocate(4)};
  ASSERT_OK(layer->BnAddReluFwdNhwc(call, x, Upload({0, 0, 0}), first, mask,
                                    Allocate(12)));
  ASSERT_OK(layer->BnFwdNhwc(call, Upload({-7, -8, 30}), parameters(), true,
                             Allocate(12)));
  ASSERT_OK(
      layer->BnAddReluBwdNhwc(call, x, dy, first, mask, out, Allocate(12)));
  EXPECT_THAT(Download(out.dbias), testing::ElementsAre(100));
  ASSERT_OK(layer->BnBwdNhwc(call, x, dy, first, true, out));
  EXPECT_THAT(Download(out.dbias), testing::ElementsAre(100));
  EXPECT_NEAR(Download(out.dscale)[0], 100 * std::sqrt(1.5), 0.01);
}

}  // namespace
}  // namespace sednn
