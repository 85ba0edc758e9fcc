#include <atomic>
#include <future>

#include "absl/time/clock.h"
#include "stream_executor/plugin_registry.h"
#include "tests/harness/harness.h"

namespace sednn {
namespace {

using testing::Each;
using testing::ElementsAre;
using Mode = CommandBuffer::Mode;
using State = CommandBuffer::State;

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

TEST_F(RuntimeTest, RefusesRangesOutsideABuffer) {
  DeviceAddressBase a = Allocate(16);
  EXPECT_ERROR(stream_->MemZero(&a, 17), kInvalidArgument, "has 16 bytes");
  EXPECT_ERROR(stream_->Memset32(&a, 0, 6), kInvalidArgument, "multiples of 4");
  EXPECT_ERROR(stream_->Memcpy(&a, DeviceAddressBase(), 4), kInvalidArgument,
               "null");
  EXPECT_TRUE(a.GetByteSlice(8, 9).is_null());
  EXPECT_EQ(DeviceAddress<float>(a).GetSlice(1, 3), a.GetByteSlice(4, 12));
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
