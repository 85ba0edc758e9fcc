// With the device nearly full. These tests need it to themselves.
#include "dnn/compiler/tuning/cache_folder.h"
#include "tests/harness/harness.h"

namespace sednn {
namespace {

class FullDeviceTest : public DeviceTest {
 protected:
  std::vector<DeviceBuffer> TakeAllBut(int64_t left) {
    std::vector<DeviceBuffer> taken;
    for (int64_t size = int64_t{1} << 34; size >= 1 << 21;) {
      int64_t free = 0;
      int64_t total = 0;
      EXPECT_TRUE(executor_->DeviceMemoryUsage(&free, &total));
      absl::StatusOr<DeviceBuffer> more =
          free - size < left ? absl::ResourceExhaustedError("")
                             : ExecutorAllocator(*executor_)(size);
      if (more.ok()) {
        taken.push_back(*std::move(more));
      } else {
        size /= 2;
      }
    }
    return taken;
  }
};

TEST_F(FullDeviceTest, TuningWorksOrSaysSoAndLeavesNoWorsePlan) {
  const Graph graph = Parse(R"(
    input x: bf16[2,32,32,32]
    input w: bf16[32,32,3,3]
    output y = softmax(matmul(conv(x, w, padding=1), x)))");
  const CompileOptions options = {.cache_directory = FreshDirectory()};
  for (const int64_t left : {0, 4 << 20, 48 << 20}) {
    std::vector<DeviceBuffer> taken = TakeAllBut(left);
    const absl::StatusOr<Executable> executable = dnn_->Compile(graph, options);
    taken.clear();
    if (absl::IsResourceExhausted(executable.status())) continue;
    ASSERT_OK(executable);
    EXPECT_OK(CheckAgainstReference(*executable, *stream_));
  }
  EXPECT_THAT(CacheFolder(options.cache_directory).List().value(),
              testing::IsEmpty());
  ASSERT_OK_AND_ASSIGN(const Executable after, dnn_->Compile(graph, options));
  for (const PieceReport& piece : after.pieces())
    EXPECT_TRUE(piece.checked) << after.Explain();
}

}  // namespace
}  // namespace sednn
