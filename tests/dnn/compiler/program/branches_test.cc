// Any order that a recording's branches allow gives the same results.
#include <algorithm>

#include "dnn/io/text.h"
#include "dnn/reference/random_inputs.h"
#include "tests/conformance/random_graph.h"
#include "tests/harness/harness.h"

namespace sednn {
namespace {

using testing::ElementsAre;
using BranchesTest = DeviceTest;

// Runs host steps at once, and of those that may run always the last.
class HastyStream final : public Stream {
 public:
  using Stream::Stream;

  absl::Status EnqueueInBranches(
      absl::Span<const std::vector<int>> after,
      absl::FunctionRef<absl::Status(int)> enqueue) override {
    const auto has_run = [&](int i) {
      return std::ranges::count(order, i) > 0;
    };
    for (int i = static_cast<int>(after.size()) - 1; i >= 0; --i) {
      if (has_run(i) || !std::ranges::all_of(after[i], has_run)) continue;
      RETURN_IF_ERROR(enqueue(order.emplace_back(i)));
      i = static_cast<int>(after.size());
    }
    return absl::OkStatus();
  }
  absl::Status DoHostCallback(std::function<void()> callback) override {
    callback();
    return absl::OkStatus();
  }
  bool ok() const override { return true; }
  void* native_handle() const override { return nullptr; }
  absl::Status RecordEvent(Event*) override { return Unused(); }
  absl::Status WaitFor(Event*) override { return Unused(); }
  absl::Status BlockHostUntilDone() override { return Unused(); }
  absl::StatusOr<std::unique_ptr<EventBasedTimer>> CreateEventBasedTimer(
      bool) override {
    return Unused();
  }

  std::vector<int> order;

 private:
  static absl::Status Unused() {
    return absl::InternalError("a host step needs only callbacks");
  }
  absl::Status DoCopy(void*, const void*, uint64_t) override {
    return Unused();
  }
  absl::Status DoFill(void*, BitPattern, uint64_t) override { return Unused(); }
  absl::Status DoLaunch(const Kernel&, LaunchDimensions,
                        const KernelArgs&) override {
    return Unused();
  }
};

// Gives the order that the steps ran in.
std::vector<int> ExpectSameInAnyOrder(const Executable& executable,
                                      Stream& stream,
                                      const std::vector<Tensor>& inputs) {
  const std::vector<Tensor> want =
      Replay::Create(executable, stream, inputs)->RunDirectly().value();
  const Replay replay = Replay::Create(executable, stream, inputs).value();
  HastyStream hasty(stream.parent());
  EXPECT_OK(stream.BlockHostUntilDone());
  EXPECT_OK(replay.bound.Run(hasty, replay.buffers.operands(),
                             replay.workspace.address()));
  const std::vector<Tensor> got = replay.buffers.ReadOutputs().value();
  for (size_t i = 0; i < want.size(); ++i)
    EXPECT_THAT(got[i].ToDoubles(),
                testing::Pointwise(testing::NanSensitiveDoubleEq(),
                                   want[i].ToDoubles()));
  return hasty.order;
}

TEST_F(BranchesTest, RandomGraphsKeepTheirResults) {
  int reordered = 0;
  for (int seed = 0; seed < 100; ++seed) {
    const auto [graph, inputs] = MakeRandomGraph(seed);
    SCOPED_TRACE(ToText(graph));
    reordered += !std::ranges::is_sorted(ExpectSameInAnyOrder(
        dnn_->Compile(graph, ByRule()).value(), *stream_, inputs));
  }
  EXPECT_GT(reordered, 30);
}

TEST_F(BranchesTest, AnUpdateInPlaceWaitsForItsReadersAfterLoadingToo) {
  const Graph graph = Parse(R"(
    input x: f32[8]
    input z: f32[8]
    output y = exp(x)
    output next = neg(x) aliases x
    output apart = neg(z))");
  ASSERT_OK_AND_ASSIGN(const Executable loaded,
                       dnn_->Load(dnn_->Compile(graph, ByRule())->Serialize()));
  std::vector<std::string> names;
  for (const int step :
       ExpectSameInAnyOrder(loaded, *stream_, RandomInputs(graph).MakeAll()))
    names.push_back(loaded.pieces()[step].name);
  EXPECT_THAT(names, ElementsAre("apart", "y", "next"));
}

}  // namespace
}  // namespace sednn
