// Equal pieces that share a launch.
#include "absl/strings/str_replace.h"
#include "tests/harness/harness.h"

namespace sednn {
namespace {

using testing::ElementsAre;

class BatchConformanceTest : public DeviceTest {
 protected:
  void SetUp() override {
    DeviceTest::SetUp();
    if (!IsSkipped() && dnn_->target().FindEngine("fusion") == nullptr)
      GTEST_SKIP() << "Only generated kernels share a launch.";
  }

  // `each` is repeated with $N from 1 on, and $P for the number before.
  static Graph Repeated(std::string start, std::string_view each, int count) {
    for (int n = 1; n <= count; ++n) {
      absl::StrAppend(&start, "\n",
                      absl::StrReplaceAll(each, {{"$N", absl::StrCat(n)},
                                                 {"$P", absl::StrCat(n - 1)}}));
    }
    return Parse(start);
  }

  // Checks the results, and gives how many pieces each launch has.
  std::vector<int> Launches(const Executable& executable) {
    EXPECT_OK(CheckAgainstReference(executable, *stream_));
    const std::vector<PieceReport> pieces = executable.pieces();
    std::vector<int> counts;
    for (size_t i = 0; i < pieces.size(); i += counts.back())
      counts.push_back(1 + pieces[i].followers);
    return counts;
  }

  std::vector<int> Launches(const Graph& graph) {
    return Launches(dnn_->Compile(graph, ByRule({"fusion"})).value());
  }
};

constexpr std::string_view kStep = R"(
  input g$N: f32[3,100]
  input m$N: f32[3,100]
  input p$N: f32[3,100]
  input t$N: f32[]
  output next_t$N = add(t$N, 1) aliases t$N
  output next_m$N = add(mul(m$N, 0.9), mul(g$N, rate)) aliases m$N
  output next_p$N = sub(p$N, mul(next_m$N, next_t$N)) aliases p$N)";

TEST_F(BatchConformanceTest, UpdatesInPlaceWithAScalar) {
  EXPECT_THAT(Launches(Repeated("scalar rate: f32", kStep, 5)),
              ElementsAre(5, 5));
}

TEST_F(BatchConformanceTest, GathersEqualPiecesFromAmongOthers) {
  EXPECT_THAT(Launches(Repeated("", R"(
    input w$N: f32[264]
    input x$N: f16[4,256]
    output narrow$N = convert(w$N, to=bf16)
    output sums$N = cumsum(x$N, axis=1))",
                                4)),
              ElementsAre(4, 4));
}

TEST_F(BatchConformanceTest, AFullTableStartsAnotherLaunch) {
  EXPECT_THAT(
      Launches(Repeated("", "input x$N: f32[8]\noutput y$N = exp(x$N)", 101)),
      ElementsAre(96, 5));
}

TEST_F(BatchConformanceTest, PiecesThatNeedEachOtherRunInTurn) {
  EXPECT_THAT(Launches(Repeated("input x0: f32[6,64]", R"(
    output x$N = cumsum(x$P, axis=1))",
                                4)),
              ElementsAre(1, 1, 1, 1));
}

// The maximum of each input is asked for after its successor.
TEST_F(BatchConformanceTest, AnInputIsReadBeforeItIsOverwritten) {
  const Graph graph = Repeated("input a0: f32[64]", R"(
    input a$N: f32[64]
    output sum$N = reduce_sum(mul(a$N, iota(dims=[64], type=f32)), axes=[0])
    output next$N = add(a$N, sum$N) aliases a$N
    output next_sum$N = reduce_max(a$P, axes=[0]))",
                               6);
  EXPECT_LT(Launches(graph).size(), 18);
}

TEST_F(BatchConformanceTest, AreSavedAndCached) {
  const Graph graph = Repeated("scalar rate: f32", kStep, 4);
  CompileOptions options = ByRule({"fusion"});
  options.cache_directory = FreshDirectory();
  ASSERT_OK_AND_ASSIGN(const Executable first, dnn_->Compile(graph, options));
  ASSERT_OK_AND_ASSIGN(const Executable loaded, dnn_->Load(first.Serialize()));
  EXPECT_THAT(Launches(loaded), ElementsAre(4, 4));
  options.require_cached = true;
  ASSERT_OK_AND_ASSIGN(const Executable again, dnn_->Compile(graph, options));
  EXPECT_THAT(Launches(again), ElementsAre(4, 4));
}

}  // namespace
}  // namespace sednn
