#include "dnn/compiler/replayer.h"

#include "tests/harness/harness.h"

namespace sednn {
namespace {

using testing::Each;

// y = 2 (x + step), by way of 130 running sums that change nothing. Those make
// three parts.
class ReplayerTest : public DeviceTest {
 protected:
  void SetUp() override {
    DeviceTest::SetUp();
    if (IsSkipped()) return;
    std::string text = "input x: i32[4,1]\nscalar step: i32\nv0 = add(x, step)";
    for (int n = 1; n <= 130; ++n)
      absl::StrAppendFormat(&text, "\nv%d = cumsum(v%d, axis=1)", n, n - 1);
    ASSERT_OK_AND_ASSIGN(
        const Executable chain,
        dnn_->Compile(
            Parse(text + "\noutput y = reshape(mul(v130, 2), dims=[4])"),
            ByRule()));
    ASSERT_GT(chain.pieces().size(), 128);
    workspace_ = Allocate(chain.workspace_size());
    replayer_ = std::make_unique<Replayer>(chain);
  }

  void Run(DeviceAddressBase x, int step, DeviceAddressBase y) {
    ASSERT_OK(replayer_->Run(
        *stream_, {x, DeviceAddressBase(&step, sizeof(step)), y}, workspace_));
    step = -1;  // A recording has its own copy.
    replayer_->RecordRepeats();
  }

  DeviceAddressBase workspace_;
  std::unique_ptr<Replayer> replayer_;
};

TEST_F(ReplayerTest, RecordsWhatRepeatsAndReadsNewContents) {
  DeviceAddressBase x = Allocate(16);
  const DeviceAddressBase y = Allocate(16);
  for (int turn = 0; turn < 6; ++turn) {
    EXPECT_EQ(replayer_->recordings(), turn < 3 ? 0 : 3);
    ASSERT_OK(stream_->Memset32(&x, turn, 16));
    Run(x, 5, y);
    EXPECT_THAT(Download<int>(y), Each(2 * (turn + 5)));
  }
}

TEST_F(ReplayerTest, AChangingScalarOrInputLeavesOnlyItsPartDirect) {
  const DeviceAddressBase y = Allocate(16);
  const DeviceAddressBase ones = Upload<int>({1, 1, 1, 1});
  for (int turn = 0; turn < 6; ++turn) {
    Run(ones, turn, y);
    EXPECT_THAT(Download<int>(y), Each(2 * (1 + turn)));
    Run(Upload(std::vector(4, turn)), 7, y);
    EXPECT_THAT(Download<int>(y), Each(2 * (turn + 7)));
  }
  EXPECT_EQ(replayer_->recordings(), 2);
}

TEST_F(ReplayerTest, ANewOutputOrWorkspaceIsUsed) {
  const DeviceAddressBase x = Upload<int>({1, 1, 1, 1});
  const DeviceAddressBase y = Allocate(16);
  for (int turn = 0; turn < 4; ++turn) Run(x, 0, y);
  DeviceAddressBase old =
      std::exchange(workspace_, Allocate(workspace_.size()));
  ASSERT_OK(stream_->MemZero(&old, old.size()));
  Run(x, 0, y);
  EXPECT_THAT(Download<int>(old), Each(0));
  const DeviceAddressBase z = Allocate(16);
  Run(x, 2, z);
  EXPECT_THAT(Download<int>(y), Each(2));
  EXPECT_THAT(Download<int>(z), Each(6));
}

TEST_F(ReplayerTest, StillChecksTheOperands) {
  const DeviceAddressBase x = Allocate(16);
  const DeviceAddressBase y = Allocate(16);
  int step = 0;
  for (int turn = 0; turn < 4; ++turn) Run(x, step, y);
  EXPECT_ERROR(replayer_->Run(*stream_,
                              {x, DeviceAddressBase(&step, sizeof(step)),
                               y.GetByteSlice(0, 8)},
                              workspace_),
               kInvalidArgument, "needs 16 bytes");
}

}  // namespace
}  // namespace sednn
