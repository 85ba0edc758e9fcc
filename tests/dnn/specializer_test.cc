// `Executable::At`: its errors, its weights, and what it keeps.
#include <thread>

#include "dnn/ops/ops.h"
#include "tests/harness/harness.h"

namespace sednn {
namespace {

using testing::ElementsAre;

// `scale` is folded once for all lengths, and `places` cannot be.
constexpr std::string_view kPositions = R"(
  size length in [0,4] example 3
  input x: f32[length]
  weight places: f32[4]
  weight scale: f32[1]
  own = mul(slice(places, end=[length]), 10)
  output y = add(mul(x, add(scale, 1)), own))";

class SpecializerTest : public DeviceTest {
 protected:
  std::vector<float> RunAt(const Executable& sized, const std::vector<float>& x,
                           const SpecializeOptions& options = {}) {
    const Executable executable =
        sized.At({{"length", std::ssize(x)}}, options).value();
    const DeviceAddressBase y = Allocate(std::ssize(x) * 4);
    EXPECT_OK(executable.Run(*stream_, {Upload(x), y},
                             Allocate(executable.workspace_size())));
    return Download(y);
  }
};

TEST_F(SpecializerTest, AllSizesShareTheWeightsThatWereFolded) {
  ASSERT_OK_AND_ASSIGN(const Executable unbound,
                       dnn_->Compile(Parse(kPositions), ByRule()));
  const DeviceAddressBase places = Upload({1, 2, 3, 4});
  ASSERT_OK_AND_ASSIGN(const Executable twice,
                       unbound.Bind(*stream_, {places, Upload({1})}));
  ASSERT_OK_AND_ASSIGN(const Executable thrice,
                       unbound.Bind(*stream_, {places, Upload({2})}));
  const SpecializeOptions no_memory = {
      .allocator = [](uint64_t) -> absl::StatusOr<DeviceBuffer> {
        return absl::InternalError("it folded again");
      }};
  EXPECT_THAT(RunAt(twice, {1, 2}, no_memory), ElementsAre(12, 24));
  EXPECT_THAT(RunAt(thrice, {1, 2}, no_memory), ElementsAre(13, 26));
  EXPECT_THAT(RunAt(twice, {1, 1, 1}, no_memory), ElementsAre(12, 22, 32));
  EXPECT_THAT(RunAt(twice, {0, 0, 0, 1}, no_memory),
              ElementsAre(10, 20, 30, 42));
  EXPECT_THAT(RunAt(twice, {}), ElementsAre());
  EXPECT_ERROR(unbound.At({{"length", 2}})->Run(*stream_, {}, {}),
               kFailedPrecondition, "the graph has weights");
}

TEST_F(SpecializerTest, SizesThatFoldOtherwiseBindAgain) {
  // At the example there is no work, and so nothing is folded.
  ASSERT_OK_AND_ASSIGN(const Executable unbound, dnn_->Compile(Parse(R"(
    size length in [0,4] example 0
    input x: f32[length]
    weight scale: f32[1]
    output y = mul(x, add(scale, 1)))"),
                                                               ByRule()));
  ASSERT_OK_AND_ASSIGN(const Executable bound,
                       unbound.Bind(*stream_, {Upload({4})}));
  EXPECT_THAT(RunAt(bound, {1, 2}), ElementsAre(5, 10));
  EXPECT_THAT(RunAt(bound, {1, 2, 3}), ElementsAre(5, 10, 15));
}

TEST_F(SpecializerTest, RefusesSizesThatTheGraphDoesNotTake) {
  ASSERT_OK_AND_ASSIGN(const Executable sized, dnn_->Compile(Parse(R"(
    size length in [2,64]
    input x: f32[length]
    require cmp_neq(length, 6)
    output y = reshape(x, dims=[2,-1]))"),
                                                             ByRule()));
  EXPECT_ERROR(sized.At({{"length", 66}}), kInvalidArgument,
               "the size \"length\" is 66, outside its range [2, 64]");
  EXPECT_ERROR(sized.At({}), kInvalidArgument, "\"length\" needs a value");
  EXPECT_ERROR(sized.At({{"lenght", 4}}), kInvalidArgument,
               "no named size \"lenght\"");
  EXPECT_ERROR(sized.At({{"length", 5}}), kInvalidArgument,
               "at length=5: reshape \"y\": dims [2,-1] do not hold");
  EXPECT_ERROR(sized.At({{"length", 6}}), kInvalidArgument,
               "at length=6: the graph requires cmp_neq(length,6)");
  EXPECT_ERROR(sized.At({{"length", 4}})->At({{"length", 8}}), kInvalidArgument,
               "the executable has no named size");
}

TEST_F(SpecializerTest, RunsWhatTheBuilderMakes) {
  GraphBuilder b;
  const Size length = b.AddSize({"length", 0, 100});
  const Value x = b.SizedInput("x", kF32, {length});
  const Value halves =
      Apply(b, ReshapeOp{}, {x}, "", {{"dims", {2, length / 2}}})[0];
  const Value shifted = Pointwise("add", {halves, b.DimOf(halves, -1)});
  b.SizedOutput("y", shifted, Sizes{1, 2});
  ASSERT_OK_AND_ASSIGN(const Graph graph, std::move(b).Build());
  ASSERT_OK_AND_ASSIGN(const Executable sized, dnn_->Compile(graph, ByRule()));
  EXPECT_THAT(RunAt(sized, {10, 20, 30, 40, 50, 60}),
              ElementsAre(13, 43, 23, 53, 33, 63));
}

TEST_F(SpecializerTest, ThreadsMayAskAtOnce) {
  ASSERT_OK_AND_ASSIGN(const Executable sized, dnn_->Compile(Parse(R"(
    size length in [1,1000]
    input x: f32[length]
    output y = exp(x))"),
                                                             ByRule()));
  std::vector<std::jthread> threads;
  threads.reserve(4);
  for (int first = 1; first <= 4; ++first) {
    threads.emplace_back([&sized, first] {
      for (int length = first; length < 300; length += 2) {
        ASSERT_OK_AND_ASSIGN(const Executable own,
                             sized.At({{"length", length}}));
        EXPECT_EQ(own.graph().outputs()[0].type.dims, Dims{length});
      }
    });
  }
}

}  // namespace
}  // namespace sednn
