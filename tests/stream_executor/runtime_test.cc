#include <atomic>
#include <future>
#include <thread>

#include "absl/time/clock.h"
#include "stream_executor/plugin_registry.h"
#include "tests/harness/harness.h"

namespace sednn {
namespace {

using testing::Each;
using testing::ElementsAre;
using Mode = CommandBuffer::Mode;
using State = CommandBuffer::State;
using Handles = std::vector<const CommandBuffer::Command*>;

// data[block] += amount
constexpr std::string_view kAddPtx = R"(
.version 7.0
.target sm_80
.address_size 64
.visible .entry add(.param .u64 data, .param .u32 amount) {
  .reg .u64 at;
  .reg .u32 block, n, x;
  ld.param.u64 at, [data];
  ld.param.u32 n, [amount];
  mov.u32 block, %ctaid.x;
  mad.wide.u32 at, block, 4, at;
  ld.u32 x, [at];
  add.u32 x, x, n;
  st.u32 [at], x;
  ret;
})";

// A part of a conditional that cannot be queued.
absl::StatusOr<Handles> FailingPart(CommandBuffer* part,
                                    CommandBuffer::Dependencies after) {
  ASSIGN_OR_RETURN(const auto* command,
                   part->CreateTracedCommand(
                       [](Stream&) { return Invalid("planted"); }, after));
  return Handles{command};
}

class RuntimeTest : public DeviceTest {
 protected:
  std::shared_ptr<const Kernel> AddKernel() {
    const HostCode add = [](int64_t block, const KernelArgs& args) {
      std::bit_cast<int*>(args[0])[block] += static_cast<int>(args[1]);
    };
    return executor_
        ->LoadKernel(
            OnGpu() ? KernelSpec(DeviceCode{std::string(kAddPtx), "add"}) : add)
        .value();
  }

  static KernelArgs Args(DeviceAddressBase data, uint64_t amount) {
    return {reinterpret_cast<uintptr_t>(data.opaque()), amount};
  }

  // A part of a conditional, which adds `amount` and keeps its command.
  CommandBuffer::CreateCommands Adding(DeviceAddressBase to, int amount) {
    return [=, this](
               CommandBuffer* part,
               CommandBuffer::Dependencies after) -> absl::StatusOr<Handles> {
      ASSIGN_OR_RETURN(
          added_[part],
          part->CreateLaunch(AddKernel(), {}, Args(to, amount), after));
      return Handles{added_[part]};
    };
  }
  CommandBuffer::UpdateCommands NowAdding(DeviceAddressBase to, int amount) {
    return [=, this](CommandBuffer* part) {
      return part->UpdateLaunch(added_[part], AddKernel(), {},
                                Args(to, amount));
    };
  }

  std::map<const CommandBuffer*, const CommandBuffer::Command*> added_;

  // Holds `stream` until the result is destroyed.
  static std::shared_ptr<void> Hold(Stream& stream) {
    auto gate = std::make_shared<std::promise<void>>();
    EXPECT_OK(stream.DoHostCallback(
        [opened = gate->get_future().share()] { opened.wait(); }));
    return gate;
  }
};

TEST_F(RuntimeTest, DescribesItsDevice) {
  const Platform& platform = *executor_->GetPlatform();
  ASSERT_OK_AND_ASSIGN(const DeviceDescription device,
                       platform.DescriptionForDevice(0));
  EXPECT_GT(device.core_count, 0);
  EXPECT_GT(device.memory_bandwidth, 0);
  EXPECT_EQ(device.dnn_version >= 91400, OnGpu());
  EXPECT_ERROR(platform.DescriptionForDevice(99), kNotFound, "device 99");
  EXPECT_EQ(TestExecutor(), executor_);
  EXPECT_EQ(executor_->AsDnn(), dnn_);
  int64_t free = 0;
  int64_t total = 0;
  ASSERT_TRUE(executor_->DeviceMemoryUsage(&free, &total));
  EXPECT_TRUE(0 < free && free <= total);
  EXPECT_OK(executor_->EnablePeerAccessTo(executor_));
}

TEST_F(RuntimeTest, CopiesFillsAndLaunchesInOrder) {
  DeviceAddressBase a = Upload<int>({1, 2, 3, 4});
  DeviceAddressBase b = Allocate(16);
  DeviceAddressBase tail = a.GetByteSlice(8, 8);
  const auto kernel = AddKernel();
  ASSERT_OK(stream_->Memset32(&tail, 0x01020304, 8));
  ASSERT_OK(stream_->MemZero(&tail, 4));
  ASSERT_OK(stream_->LaunchKernel(*kernel, {3, 1}, Args(a, 10)));
  ASSERT_OK(stream_->Memcpy(&b, a, 16));
  EXPECT_THAT(Download<int>(b), ElementsAre(11, 12, 10, 0x01020304));
  EXPECT_TRUE(stream_->ok());
}

TEST_F(RuntimeTest, RefusesAGridThatCannotBeLaunched) {
  const auto launch = [&](LaunchDimensions dimensions) {
    return stream_->LaunchKernel(*AddKernel(), dimensions, Args({}, 0));
  };
  EXPECT_ERROR(launch({.blocks = 0}), kInvalidArgument, "0 blocks");
  EXPECT_ERROR(launch({.blocks = 3, .cluster = 2}), kInvalidArgument,
               "clusters of 2");
  EXPECT_ERROR(launch({.threads_per_block = 5, .thread_rows = 2}),
               kInvalidArgument, "2 rows");
  EXPECT_ERROR(launch({.shared_bytes = 1 << 20}), kInvalidArgument,
               "shared memory");
  if (OnGpu()) return;
  EXPECT_ERROR(launch({.blocks = 2, .cluster = 2}), kInvalidArgument,
               "no clusters");
  EXPECT_ERROR(launch({.blocks = 2, .cooperative = true}), kInvalidArgument,
               "cooperate");
}

TEST(KernelArgsTest, HoldNumbersAndStructsOfAnySize) {
  std::array<int, 201> large = {};
  large.back() = 7;
  const KernelArgs args = KernelArgs::Of(-2, large, 1.5F);
  ASSERT_EQ(args.size(), 3);
  EXPECT_EQ(static_cast<int64_t>(args[0]), -2);
  EXPECT_EQ(std::memcmp(args.address(1), &large, sizeof(large)), 0);
  EXPECT_EQ(args[2], std::bit_cast<uint32_t>(1.5F));
}

TEST_F(RuntimeTest, RefusesRangesOutsideABuffer) {
  DeviceAddressBase a = Allocate(16);
  EXPECT_ERROR(stream_->MemZero(&a, 17), kInvalidArgument, "has 16 bytes");
  EXPECT_ERROR(stream_->Memset32(&a, 0, 6), kInvalidArgument, "multiples of 4");
  EXPECT_ERROR(stream_->Memcpy(&a, DeviceAddressBase(), 4), kInvalidArgument,
               "null");
  EXPECT_TRUE(a.GetByteSlice(8, 9).is_null());
  EXPECT_EQ(DeviceAddress<float>(a).GetSlice(1, 3), a.GetByteSlice(4, 12));
}

TEST_F(RuntimeTest, RefusesNullPointers) {
  const DeviceAddressBase a = Allocate(4);
  DeviceAddressBase* const nowhere = nullptr;
  Stream* const no_stream = nullptr;
  EXPECT_ERROR(stream_->Memcpy(nowhere, a, 4), kInvalidArgument, "is null");
  EXPECT_ERROR(stream_->Memcpy(nowhere, "abc", 4), kInvalidArgument, "is null");
  EXPECT_ERROR(stream_->MemZero(nowhere, 4), kInvalidArgument, "is null");
  EXPECT_ERROR(stream_->WaitFor(no_stream), kInvalidArgument, "is null");
  const auto commands = NewCommands();
  EXPECT_ERROR(commands->CreateMemcpyD2D(nowhere, a, 4, {}), kInvalidArgument,
               "to one of 0");
  EXPECT_ERROR(commands->CreateMemset(nowhere, uint8_t{0}, 4, {}),
               kInvalidArgument, "a buffer of 0");
}

TEST_F(RuntimeTest, EventsArePendingUntilTheStreamGetsThere) {
  ASSERT_OK_AND_ASSIGN(const auto event, executor_->CreateEvent());
  EXPECT_EQ(event->PollForStatus(), Event::Status::kComplete);
  auto hold = Hold(*stream_);
  ASSERT_OK(stream_->RecordEvent(event.get()));
  EXPECT_EQ(event->PollForStatus(), Event::Status::kPending);
  hold.reset();
  EXPECT_TRUE(executor_->SynchronizeAllActivity());
  EXPECT_EQ(event->PollForStatus(), Event::Status::kComplete);
}

TEST_F(RuntimeTest, AStreamWaitsForAnother) {
  ASSERT_OK_AND_ASSIGN(const auto other,
                       executor_->CreateStream(StreamPriority::Highest));
  ASSERT_OK_AND_ASSIGN(const auto reached, executor_->CreateEvent());
  auto hold = Hold(*other);
  ASSERT_OK(stream_->WaitFor(other.get()));
  ASSERT_OK(stream_->RecordEvent(reached.get()));
  absl::SleepFor(absl::Milliseconds(20));
  EXPECT_EQ(reached->PollForStatus(), Event::Status::kPending);
}

TEST_F(RuntimeTest, WaitingForTheDeviceGoesOnPastAFailedStream) {
  if (OnGpu()) GTEST_SKIP() << "Only on the host can one stream fail alone.";
  const auto commands = NewCommands();
  ASSERT_OK(commands->CreateCase(DeviceAddress<int32_t>(Upload<int>({0})),
                                 {FailingPart}, {}));
  ASSERT_OK(commands->Finalize());
  std::atomic<int> done = 0;
  std::vector<std::unique_ptr<Stream>> streams;
  for (const int milliseconds : {0, 0, 100, 0, 0}) {
    ASSERT_OK_AND_ASSIGN(streams.emplace_back(), executor_->CreateStream());
    ASSERT_OK(commands->Submit(*streams.back()));
    ASSERT_OK(streams.back()->DoHostCallback([&done, milliseconds] {
      absl::SleepFor(absl::Milliseconds(milliseconds));
      ++done;
    }));
  }
  EXPECT_FALSE(executor_->SynchronizeAllActivity());
  EXPECT_EQ(done.load(), 5);
}

TEST_F(RuntimeTest, ACopyGoesOnWhileAnotherThreadWaitsForTheDevice) {
  if (OnGpu()) GTEST_SKIP() << "The driver decides that.";
  auto hold = Hold(*stream_);
  const std::jthread waiter(
      [&] { EXPECT_TRUE(executor_->SynchronizeAllActivity()); });
  absl::SleepFor(absl::Milliseconds(20));
  auto copy = std::async(std::launch::async, [&] { Upload({1}); });
  EXPECT_TRUE(copy.wait_for(std::chrono::seconds(20)) ==
              std::future_status::ready);
  hold.reset();
}

TEST_F(RuntimeTest, SubStreamsAreReused) {
  ASSERT_OK_AND_ASSIGN(Stream* const first, stream_->GetOrCreateSubStream());
  EXPECT_NE(stream_->GetOrCreateSubStream().value(), first);
  stream_->ReturnSubStream(first);
  EXPECT_EQ(stream_->GetOrCreateSubStream().value(), first);
}

TEST_F(RuntimeTest, ATimerCoversQueuedWorkAndReadsOnce) {
  for (const bool delay : {false, true}) {
    ASSERT_OK_AND_ASSIGN(const auto timer,
                         stream_->CreateEventBasedTimer(delay));
    ASSERT_OK(stream_->DoHostCallback(
        [] { absl::SleepFor(absl::Milliseconds(50)); }));
    EXPECT_GT(timer->GetElapsedDuration().value(), absl::Milliseconds(10));
    EXPECT_ERROR(timer->GetElapsedDuration(), kFailedPrecondition, "was read");
  }
}

TEST_F(RuntimeTest, AllocatorsKeepTheirLimit) {
  OwningScratchAllocator scratch(*executor_, 1000);
  EXPECT_EQ(scratch.GetMemoryLimitInBytes(), 1000);
  EXPECT_OK(scratch.AllocateBytes(600));
  EXPECT_ERROR(scratch.AllocateBytes(600), kResourceExhausted, "limit of 1000");
  const Allocator allocate = ExecutorAllocator(*executor_, 1000);
  EXPECT_OK(allocate(600));
  EXPECT_OK(allocate(600));  // The first was freed.
  EXPECT_TRUE(executor_->Allocate(uint64_t{1} << 50).is_null());
  EXPECT_OK(executor_->HostMemoryAllocate(64));
}

TEST_F(RuntimeTest, TheRegistryHoldsOneFactoryPerPlatformAndKind) {
  using FftFactory = std::function<int()>;
  PluginRegistry registry;
  const Platform::Id id = executor_->GetPlatform()->id();
  EXPECT_FALSE(registry.HasFactory<FftFactory>(id));
  EXPECT_ERROR(registry.GetFactory<FftFactory>(id), kFailedPrecondition,
               "no plugin");
  EXPECT_OK(
      registry.RegisterFactory<FftFactory>(id, "first", [] { return 1; }));
  EXPECT_ERROR(
      registry.RegisterFactory<FftFactory>(id, "second", [] { return 2; }),
      kAlreadyExists, "first");
  EXPECT_EQ(registry.GetFactory<FftFactory>(id).value()(), 1);
  EXPECT_FALSE(registry.HasFactory<PluginRegistry::DnnFactory>(id));
}

TEST_F(RuntimeTest, CommandsFollowTheirDependenciesAndUpdate) {
  DeviceAddressBase a = Upload<int>({0, 0});
  DeviceAddressBase b = Upload<int>({0, 0});
  DeviceAddressBase c = Upload<int>({0, 0});
  const auto commands = NewCommands();
  ASSERT_OK_AND_ASSIGN(const auto* fill,
                       commands->CreateMemset(&a, uint16_t{1}, 4, {}));
  ASSERT_OK_AND_ASSIGN(const auto* clear,
                       commands->CreateMemset(&b, uint8_t{0}, 8, {}));
  ASSERT_OK_AND_ASSIGN(const auto* both,
                       commands->CreateEmptyCmd({fill, clear}));
  ASSERT_OK_AND_ASSIGN(
      const auto* add,
      commands->CreateLaunch(AddKernel(), {2, 1}, Args(a, 1), {both}));
  ASSERT_OK_AND_ASSIGN(const auto* copy,
                       commands->CreateMemcpyD2D(&b, a, 4, {add}));
  ASSERT_OK(commands->Finalize());
  EXPECT_THAT(Download<int>(a), Each(0));  // Recording runs nothing.
  ASSERT_OK(commands->Submit(*stream_));
  EXPECT_THAT(Download<int>(b), ElementsAre(0x10002, 0));

  ASSERT_OK(commands->Update());
  ASSERT_OK(commands->UpdateMemset(fill, &a, uint16_t{2}, 4));
  ASSERT_OK(commands->UpdateLaunch(add, AddKernel(), {2, 1}, Args(a, 5)));
  ASSERT_OK(commands->UpdateMemcpyD2D(copy, &c, a, 8));
  ASSERT_OK(commands->Finalize());
  ASSERT_OK(commands->Submit(*stream_));
  EXPECT_THAT(Download<int>(c), Each(0x20007));
  EXPECT_THAT(Download<int>(b), Each(0));
}

TEST_F(RuntimeTest, ChildrenAreClonedAndUpdate) {
  const DeviceAddressBase a = Upload<int>({0});
  const auto adding = [&](uint64_t amount, int times) {
    auto nested = NewCommands(Mode::kNested);
    std::vector<const CommandBuffer::Command*> last;
    while (times-- > 0) {
      last.assign(
          1,
          nested->CreateLaunch(AddKernel(), {}, Args(a, amount), last).value());
    }
    EXPECT_OK(nested->Finalize());
    return nested;
  };
  const auto commands = NewCommands();
  ASSERT_OK_AND_ASSIGN(const auto* child,
                       commands->CreateChildCommand(*adding(1, 2), {}));
  ASSERT_OK(commands->CreateChildCommand(*adding(10, 1), {child}));
  ASSERT_OK(commands->Finalize());
  ASSERT_OK(commands->Submit(*stream_));
  ASSERT_OK(commands->Update());
  EXPECT_ERROR(commands->UpdateChildCommand(child, *adding(1, 3)),
               kInvalidArgument, "topology");
  ASSERT_OK(commands->UpdateChildCommand(child, *adding(100, 2)));
  ASSERT_OK(commands->Finalize());
  ASSERT_OK(commands->Submit(*stream_));
  EXPECT_THAT(Download<int>(a), ElementsAre(222));
  EXPECT_ERROR(adding(1, 1)->Submit(*stream_), kInvalidArgument, "kPrimary");
}

TEST_F(RuntimeTest, ACaseReadsItsIndexWhenItIsReached) {
  DeviceAddressBase index = Allocate(4);
  DeviceAddressBase sum = Allocate(4);
  const auto commands = NewCommands();
  ASSERT_OK_AND_ASSIGN(
      const auto* step,
      commands->CreateLaunch(AddKernel(), {}, Args(index, 1), {}));
  ASSERT_OK_AND_ASSIGN(
      const auto* choice,
      commands->CreateCase(DeviceAddress<int32_t>(index),
                           {Adding(sum, 1), Adding(sum, 2), Adding(sum, 3)},
                           {step}));
  ASSERT_OK(commands->CreateLaunch(AddKernel(), {}, Args(sum, 100), {choice}));
  ASSERT_OK(commands->Finalize());
  const auto sum_for = [&](int value) {
    EXPECT_OK(stream_->Memset32(&index, value - 1, 4));
    EXPECT_OK(stream_->MemZero(&sum, 4));
    EXPECT_OK(commands->Submit(*stream_));
    return Download<int>(sum)[0];
  };
  EXPECT_THAT((std::vector{sum_for(0), sum_for(1), sum_for(2), sum_for(3),
                           sum_for(-1)}),
              ElementsAre(101, 102, 103, 103, 103));

  const DeviceAddress<int32_t> one(Upload<int>({1}));
  ASSERT_OK(commands->Update());
  EXPECT_ERROR(commands->UpdateCase(choice, one, {NowAdding(sum, 1)}),
               kInvalidArgument, "topology");
  EXPECT_ERROR(
      commands->UpdateCase(choice, one, {NowAdding(sum, 1), nullptr, nullptr}),
      kInvalidArgument, "null");
  ASSERT_OK(commands->UpdateCase(
      choice, one,
      {NowAdding(sum, 10), NowAdding(sum, 20), NowAdding(sum, 30)}));
  ASSERT_OK(commands->Finalize());
  EXPECT_EQ(sum_for(0), 120);
}

// The low byte of `left` is the predicate, and the condition counts it down.
TEST_F(RuntimeTest, AWhileRunsItsConditionFirstAndHoldsACase) {
  const DeviceAddressBase left = Upload<int>({4});
  const DeviceAddressBase sum = Upload<int>({0});
  const DeviceAddress<bool> yes(Upload<int>({1}));
  const DeviceAddress<bool> no(Upload<int>({0}));
  const auto commands = NewCommands();
  const CommandBuffer::Command* choice = nullptr;
  const auto body =
      [&](CommandBuffer* part,
          CommandBuffer::Dependencies after) -> absl::StatusOr<Handles> {
    ASSIGN_OR_RETURN(
        choice,
        part->CreateCase(yes, {Adding(sum, 1), Adding(sum, 10)}, after));
    return Handles{choice};
  };
  ASSERT_OK_AND_ASSIGN(const auto* loop,
                       commands->CreateWhile(DeviceAddress<bool>(left),
                                             Adding(left, -1), body, {}));
  ASSERT_OK(commands->Finalize());
  ASSERT_OK(commands->Submit(*stream_));
  EXPECT_THAT(Download<int>(sum), ElementsAre(3));

  for (const auto& [start, total] : {std::pair(1, 3), {6, 103}}) {
    const DeviceAddressBase other = Upload<int>({start});
    ASSERT_OK(commands->Update());
    ASSERT_OK(commands->UpdateWhile(
        loop, DeviceAddress<bool>(other), NowAdding(other, -1),
        [&](CommandBuffer* part) {
          return part->UpdateCase(choice, no,
                                  {NowAdding(sum, 2), NowAdding(sum, 20)});
        }));
    ASSERT_OK(commands->Finalize());
    ASSERT_OK(commands->Submit(*stream_));
    EXPECT_THAT(Download<int>(sum), ElementsAre(total));
  }
}

TEST_F(RuntimeTest, ConditionalsRefuseWhatDoesNotFit) {
  const DeviceAddressBase a = Upload<int>({0});
  const auto commands = NewCommands();
  EXPECT_ERROR(commands->CreateCase(DeviceAddress<int32_t>(a), {}, {}),
               kInvalidArgument, "a branch");
  EXPECT_ERROR(commands->CreateCase(DeviceAddress<bool>(a), {Adding(a, 1)}, {}),
               kInvalidArgument, "2 branches");
  EXPECT_ERROR(commands->CreateWhile({}, Adding(a, 1), Adding(a, 1), {}),
               kInvalidArgument, "predicate");

  // A part that cannot be queued fails the recording, or on the host the
  // stream.
  ASSERT_OK(commands->CreateCase(DeviceAddress<int32_t>(a), {FailingPart}, {}));
  ASSERT_OK_AND_ASSIGN(const auto other, executor_->CreateStream());
  absl::Status status = commands->Finalize();
  if (status.ok()) status = commands->Submit(*other);
  status.Update(other->BlockHostUntilDone());
  EXPECT_ERROR(status, kInvalidArgument, "planted");
}

TEST_F(RuntimeTest, CommandBuffersKeepTheirStates) {
  DeviceAddressBase a = Allocate(4);
  const auto commands = NewCommands();
  const auto other = NewCommands();
  ASSERT_OK_AND_ASSIGN(const auto* empty, commands->CreateEmptyCmd({}));
  EXPECT_ERROR(other->CreateEmptyCmd({empty}), kInvalidArgument,
               "does not belong");
  EXPECT_ERROR(other->CreateMemset(&a, uint32_t{0}, 2, {}), kInvalidArgument,
               "do not fit");
  EXPECT_ERROR(commands->Submit(*stream_), kFailedPrecondition, "kFinalized");
  EXPECT_ERROR(commands->Update(), kFailedPrecondition, "kFinalized");
  ASSERT_OK(commands->Finalize());
  EXPECT_OK(commands->Submit(*stream_));
  EXPECT_ERROR(commands->Finalize(), kFailedPrecondition, "already");
  EXPECT_ERROR(commands->CreateEmptyCmd({}), kFailedPrecondition, "kCreate");
  EXPECT_ERROR(commands->UpdateMemset(empty, &a, uint8_t{0}, 1),
               kFailedPrecondition, "kUpdate");
  ASSERT_OK(commands->Update());
  EXPECT_EQ(commands->state(), State::kUpdate);
  EXPECT_ERROR(commands->UpdateMemset(empty, &a, uint8_t{0}, 1),
               kInvalidArgument, "topology");
}

}  // namespace
}  // namespace sednn
