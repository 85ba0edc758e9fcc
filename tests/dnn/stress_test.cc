// Many threads, many shapes, many cycles, and too little memory.
#include <malloc.h>

#include <thread>

#include "dnn/reference/random_inputs.h"
#include "dnn/reference/reference.h"
#include "dnn/shapes.h"
#include "tests/harness/harness.h"

namespace sednn {
namespace {

using StressTest = DeviceTest;

int64_t HeapBytes() {
  // NOLINTNEXTLINE(concurrency-mt-unsafe): the oldest C library has no other.
  const struct mallinfo heap = mallinfo();
  return int64_t{heap.uordblks} + heap.hblkhd;
}

TEST_F(StressTest, EightThreadsCompileAndRunFromAColdCache) {
  const Graph conv = Parse(
      "input x: f32[1,8,16,16]\ninput w: f32[8,8,3,3]\noutput y = conv(x, w)");
  const std::vector<Tensor> inputs = RandomInputs(conv).MakeAll();
  const CompileOptions options = {.cache_directory = FreshDirectory()};
  ASSERT_OK_AND_ASSIGN(
      const Executable shared,
      dnn_->Compile(conv, {.deterministic = true, .cache_directory = ""}));
  const std::vector<double> alone = Replay::Create(shared, *stream_, inputs)
                                        ->RunDirectly()
                                        .value()[0]
                                        .ToDoubles();
  const dnn::ShapeCache shapes(*dnn_, options, /*capacity=*/2);

  std::vector<std::jthread> threads;
  threads.reserve(8);
  for (int i = 0; i < 8; ++i) {
    threads.emplace_back([&, i] {
      ASSERT_OK_AND_ASSIGN(const auto stream, executor_->CreateStream());
      for (const int batch : {1, 2 + i % 3, 1}) {
        ASSERT_OK_AND_ASSIGN(
            const Executable own,
            shapes.For(
                dnn::WithShapes(conv, {{1, {{batch, 8, 16, 16}}}}).value()));
        ASSERT_OK_AND_ASSIGN(const Executable loaded,
                             dnn_->Load(own.Serialize(), {.strict = true}));
        EXPECT_OK(CheckAgainstReference(loaded, *stream));
      }
      ASSERT_OK_AND_ASSIGN(const Replay replay,
                           Replay::Create(shared, *stream, inputs));
      for (int run = 0; run < (OnGpu() ? 1000 : 200); ++run) {
        ASSERT_OK_AND_ASSIGN(const auto got, run % 2 == 0 ? replay.RunDirectly()
                                                          : replay.Submit());
        ASSERT_EQ(got[0].ToDoubles(), alone);
      }
    });
  }
}

TEST_F(StressTest, RunningOutOfMemoryLeavesTheDeviceUsable) {
  const Graph huge = Parse(R"(
    input x: f32[1]
    output y = add(x, iota(dims=[524288,524288], axis=0, type=f32)))");
  EXPECT_ERROR(Replay::Create(dnn_->Compile(huge, ByRule()).value(), *stream_,
                              RandomInputs(huge).MakeAll()),
               kResourceExhausted, "");
  EXPECT_ERROR(scratch_->AllocateBytes(int64_t{1} << 46), kResourceExhausted,
               "");
  EXPECT_OK(CheckAgainstReference(
      dnn_->Compile(Example("attention"), ByRule()).value(), *stream_));
}

void ExpectLevelMemory(StreamExecutor& executor,
                       absl::FunctionRef<void(int)> cycles) {
  const auto free_bytes = [&] {
    int64_t free = 0;
    int64_t total = 0;
    const bool on_gpu = executor.GetDeviceDescription().compute_capability > 0;
    return on_gpu && executor.DeviceMemoryUsage(&free, &total) ? free : 0;
  };
  cycles(1000);
  const int64_t heap = HeapBytes();
  const int64_t free = free_bytes();
  cycles(10'000);
  // The smallest block of either allocator, lost in each cycle, would be more.
  EXPECT_LT(HeapBytes() - heap, 256 << 10);
  EXPECT_LT(free - free_bytes(), 4 << 20);
}

TEST_F(StressTest, MemoryStaysLevelOverTenThousandCycles) {
  const Graph graph = Parse(
      "input x: f32[2,32]\nweight w: f32[32]\noutput y = tanh(add(x, neg(w)))");
  CompileOptions options = ByRule();
  options.dynamic_shapes = true;
  const dnn::ShapeCache shapes(*dnn_, options);
  const DeviceAddressBase w = Upload(std::vector<float>(32));
  const DeviceAddressBase x = Upload(std::vector<float>(32 * 1024));
  const DeviceAddressBase y = Allocate(static_cast<int64_t>(x.size()));
  const DeviceAddressBase workspace = Allocate(1 << 20);
  const auto cycles = [&](int count) {
    for (int i = 0; i < count; ++i) {
      ASSERT_OK_AND_ASSIGN(
          const Executable unbound,
          shapes.For(
              dnn::WithShapes(graph, {{1, {{20 + i % 1000, 32}}}}).value()));
      ASSERT_OK_AND_ASSIGN(const Executable bound, unbound.Bind(*stream_, {w}));
      const auto commands = NewCommands();
      ASSERT_OK(bound.Record(*commands, {x, y}, workspace));
      ASSERT_OK(commands->Finalize());
      ASSERT_OK(commands->Submit(*stream_));
      ASSERT_OK(stream_->BlockHostUntilDone());
    }
  };
  ExpectLevelMemory(*executor_, cycles);
}

TEST_F(StressTest, MemoryStaysLevelOverTenThousandNamedSizes) {
  const Graph graph = Parse(R"(
    size rows in [1,12000]
    input x: f32[rows,4]
    weight w: f32[4]
    output y = add(x, neg(w)))");
  const DeviceAddressBase x = Upload(std::vector<float>(12'000L * 4));
  const DeviceAddressBase y = Allocate(static_cast<int64_t>(x.size()));
  const DeviceAddressBase workspace = Allocate(1 << 20);
  ASSERT_OK_AND_ASSIGN(const Executable sized,
                       dnn_->Compile(graph, ByRule())
                           ->Bind(*stream_, {Upload(std::vector<float>(4))}));
  int64_t rows = 0;
  ExpectLevelMemory(*executor_, [&](int count) {
    for (int i = 0; i < count; ++i) {
      // It visits 11,000 sizes, in an order that soon reaches all magnitudes.
      rows = (rows + 4999) % 11'001;
      ASSERT_OK_AND_ASSIGN(const Executable own, sized.At({{"rows", rows}}));
      ASSERT_OK(own.Run(*stream_, {x, y}, workspace));
      ASSERT_OK(stream_->BlockHostUntilDone());
    }
  });
}

}  // namespace
}  // namespace sednn
