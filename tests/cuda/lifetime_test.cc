// What a caller's CUDA graph holds lives as long as that graph, and no longer.
#include <cuda_runtime_api.h>

#include <atomic>
#include <thread>

#include "absl/time/clock.h"
#include "cuda/cuda_dnn.h"
#include "cuda/runtime/capture.h"
#include "cuda/runtime/cuda_stream.h"
#include "dnn/dnn_graph.h"
#include "dnn/shapes.h"
#include "tests/harness/harness.h"

namespace sednn::gpu {
namespace {

using testing::ElementsAre;

constexpr std::string_view kFolding = R"(
  input x: f32[2]
  weight w: f32[2]
  output y = add(x, mul(w, w)))";

class LifetimeTest : public DeviceTest {
 protected:
  void TearDown() override {
    if (instance_ != nullptr) cudaGraphExecDestroy(instance_);
    DeviceTest::TearDown();
  }

  // Keeps the instance alone, as PyTorch does.
  void Instantiate(cudaGraph_t graph) {
    ASSERT_EQ(cudaGraphInstantiate(&instance_, graph, 0), cudaSuccess);
    ASSERT_EQ(cudaGraphDestroy(graph), cudaSuccess);
  }

  void CaptureAsCaller(const std::function<void()>& work) {
    cudaGraph_t graph = nullptr;
    ASSERT_EQ(cudaStreamBeginCapture(NativeHandle(*stream_),
                                     cudaStreamCaptureModeGlobal),
              cudaSuccess);
    work();
    ASSERT_EQ(cudaStreamEndCapture(NativeHandle(*stream_), &graph),
              cudaSuccess);
    Instantiate(graph);
  }

  // Other kernels first take the place of any that were unloaded.
  std::vector<float> Launch(DeviceAddressBase result) {
    const Executable other =
        dnn_->Compile(Parse("input x: f32[2]\noutput y = sin(x)"), ByRule())
            .value();
    EXPECT_OK(stream_->MemZero(&result, result.size()));
    EXPECT_EQ(cudaGraphLaunch(instance_, NativeHandle(*stream_)), cudaSuccess);
    return Download(result);
  }

  // Of `kFolding` with w = (3, 4), in memory that `held_` counts.
  Executable Bound() {
    const Allocator counted = [executor = executor_,
                               held = held_](uint64_t bytes) -> DeviceBuffer {
      if (bytes == 0) return {};
      ++*held;
      return {executor->Allocate(bytes), [=](void* memory) {
                DeviceAddressBase freed(memory, bytes);
                executor->Deallocate(&freed);
                --*held;
              }};
    };
    return dnn_->Compile(Parse(kFolding), ByRule())
        ->Bind(*stream_, {Upload({3, 4})}, counted)
        .value();
  }

  // `drop` runs in the middle of a capture, which must then still replay.
  void ExpectCaptureToSurvive(const std::function<void()>& drop) {
    const DeviceAddressBase from = Upload({1, 2});
    DeviceAddressBase to = Allocate(8);
    ASSERT_NO_FATAL_FAILURE(CaptureAsCaller([&] {
      EXPECT_OK(stream_->Memcpy(&to, from, 8));
      drop();
    }));
    EXPECT_THAT(Launch(to), ElementsAre(1, 2));
  }

  void ExpectReleaseWithTheGraph() {
    EXPECT_EQ(*held_, 1);
    ASSERT_EQ(cudaGraphExecDestroy(std::exchange(instance_, nullptr)),
              cudaSuccess);
    const absl::Time deadline = absl::Now() + absl::Seconds(30);
    while (*held_ > 0 && absl::Now() < deadline)
      absl::SleepFor(absl::Milliseconds(1));
    EXPECT_EQ(*held_, 0);
  }

  cudaGraphExec_t instance_ = nullptr;
  std::shared_ptr<std::atomic<int>> held_ =
      std::make_shared<std::atomic<int>>();
};

TEST_F(LifetimeTest, ACaptureKeepsAnExecutableThatIsDroppedInsideIt) {
  const std::vector operands = {Upload({1, 2}), Allocate(8)};
  std::optional<Executable> executable = Bound();
  CaptureAsCaller([&] {
    EXPECT_OK(executable->Run(*stream_, operands, {}));
    executable.reset();
  });
  EXPECT_THAT(Launch(operands[1]), ElementsAre(10, 18));
  ExpectReleaseWithTheGraph();
}

TEST_F(LifetimeTest, ACommandBufferJoinsACaptureAndMayThenGo) {
  const std::vector operands = {Upload({1, 2}), Allocate(8)};
  auto commands = Bound().Record(*executor_, operands, {}).value();
  ASSERT_OK(commands->Submit(*stream_));
  CaptureAsCaller([&] { EXPECT_OK(commands->Submit(*stream_)); });
  commands.reset();
  EXPECT_THAT(Launch(operands[1]), ElementsAre(10, 18));
  ExpectReleaseWithTheGraph();
}

TEST_F(LifetimeTest, AFilledGraphKeepsItsWork) {
  const std::vector operands = {Upload({1, 2}), Allocate(8)};
  cudaGraph_t graph = nullptr;
  ASSERT_EQ(cudaGraphCreate(&graph, 0), cudaSuccess);
  ASSERT_OK(dnn_->RecordInto(
      graph, Bound().WorkFor(executor_, operands, {}).value(), false, nullptr));
  Instantiate(graph);
  EXPECT_THAT(Launch(operands[1]), ElementsAre(10, 18));
  ExpectReleaseWithTheGraph();
}

TEST_F(LifetimeTest, AnEvictedExecutableStillReplays) {
  const std::vector operands = {Upload({1, 2}), Allocate(8)};
  const dnn::ShapeCache cache(*dnn_, ByRule(), /*capacity=*/1);
  const Graph graph = Parse("input x: f32[2]\noutput y = mul(x, 3)");
  ASSERT_OK(cache.For(graph));
  CaptureAsCaller(
      [&] { EXPECT_OK(cache.For(graph)->Run(*stream_, operands, {})); });
  ASSERT_OK(cache.For(Parse("input x: f32[2]\noutput y = mul(x, 5)")));
  EXPECT_THAT(Launch(operands[1]), ElementsAre(3, 6));
}

TEST_F(LifetimeTest, ACaptureSurvivesTheEndOfAStream) {
  auto other = executor_->CreateStream().value();
  ExpectCaptureToSurvive([&] { other.reset(); });
}

// As happens when another CUDA graph has ended.
TEST_F(LifetimeTest, ACaptureSurvivesAReleaseOnAThreadWithoutAContext) {
  std::optional<Executable> other = Bound();
  ExpectCaptureToSurvive([&] { std::thread([&] { other.reset(); }).join(); });
  EXPECT_EQ(*held_, 0);
}

TEST_F(LifetimeTest, ACaptureSurvivesTheEndOfEveryPlanOfAConvolution) {
  std::optional<dnn::DnnGraph> plans(Parse(R"(
    input x: f32[3,4,10,10]
    input w: f32[8,4,3,3]
    output y = conv(x, w))"));
  ASSERT_OK(plans->PrepareWith(*dnn_, ByRule()));
  ASSERT_OK(plans->BuildAll(*dnn_));
  ExpectCaptureToSurvive([&] { plans.reset(); });
}

// The pool reuses its memory at once, as a framework's does.
TEST_F(LifetimeTest, MemoryOfAPoolOutlastsTheQueuedWork) {
  const std::vector operands = {Upload({1, 2}), Allocate(8)};
  const DeviceAddressBase pool = Allocate(256);
  bool ended_first = false;
  const auto event = executor_->CreateEvent().value();
  const Allocator lend = [&](uint64_t bytes) -> DeviceBuffer {
    if (bytes == 0) return {};
    return {pool, [&](void*) {
              ended_first = event->PollForStatus() == Event::Status::kComplete;
            }};
  };
  {
    const Executable bound = dnn_->Compile(Parse(kFolding), ByRule())
                                 ->Bind(*stream_, {Upload({3, 4})}, lend)
                                 .value();
    ASSERT_OK(stream_->DoHostCallback(
        [] { absl::SleepFor(absl::Milliseconds(300)); }));
    ASSERT_OK(bound.Run(*stream_, operands, {}));
    ASSERT_OK(stream_->RecordEvent(event.get()));
  }
  EXPECT_TRUE(ended_first);
  EXPECT_THAT(Download(operands[1]), ElementsAre(10, 18));
}

}  // namespace
}  // namespace sednn::gpu
