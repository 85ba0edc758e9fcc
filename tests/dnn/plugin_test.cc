// The XLA-style interface: runners and staged graphs.
#include <set>

#include "dnn/dnn_graph.h"
#include "proto/dnn.pb.h"
#include "tests/harness/harness.h"

namespace sednn::dnn {
namespace {

using testing::ElementsAre;
using Runners = std::vector<std::unique_ptr<const ConvRunner>>;

// Two 3x3 channels under two 2x2 filters. Small integers are exact in TF32 too.
class ConvRunnerTest : public DeviceTest {
 protected:
  ConvRunnerTest() {
    input_.set_count(1).set_feature_map_count(2).set_height(3).set_width(3);
    output_.set_count(1).set_feature_map_count(2).set_height(2).set_width(2);
    filter_.set_output_feature_map_count(2)
        .set_input_feature_map_count(2)
        .set_input_filter_height(2)
        .set_input_filter_width(2);
    input_.set_layout(DataLayout::kBatchDepthYX);
    output_.set_layout(DataLayout::kBatchYXDepth);
  }

  absl::StatusOr<Runners> List(bool fallback = false,
                               const EngineOptions& options = {}) {
    Runners runners;
    RETURN_IF_ERROR(dnn_->GetConvolveRunners(
        kind_, DataType::kFloat, DataType::kFloat, stream_.get(), input_, {},
        filter_, {}, output_, {}, conv_, fallback, nullptr, options, &runners));
    return runners;
  }

  absl::StatusOr<std::unique_ptr<const ConvRunner>> Rebuild(
      const AlgorithmDesc& desc) {
    return dnn_->ConvolveRunnerFromDesc(stream_.get(), desc, kind_,
                                        DataType::kFloat, DataType::kFloat,
                                        input_, filter_, output_, conv_);
  }

  void ExpectRight(const ConvRunner& runner, ProfileResult* profile = nullptr) {
    const auto x =
        Upload({1, 2, 3, 4, 5, 6, 7, 8, 9, 1, 0, 0, 0, 1, 0, 0, 0, 1});
    // The sum of channel 0, and the top left of channel 0 less channel 1's
    // trace.
    const auto w = Upload({1, 1, 1, 1, 0, 0, 0, 0, 1, 0, 0, 0, -1, 0, 0, -1});
    const auto y = Upload(std::vector<float>(8, NAN));
    const auto scratch =
        Allocate(static_cast<int64_t>(runner.GetWorkspaceSize()));
    ASSERT_OK(runner(stream_.get(), profile, scratch, x, w, y));
    EXPECT_THAT(Download(y), testing::Pointwise(testing::FloatNear(1e-4),
                                                {12, -1, 16, 2, 24, 4, 28, 3}))
        << runner.ToString();
  }

  ConvolutionKind kind_ = ConvolutionKind::FORWARD;
  BatchDescriptor input_;
  FilterDescriptor filter_;
  BatchDescriptor output_;
  ConvolutionDescriptor conv_;
};

TEST_F(ConvRunnerTest, EveryRunnerIsRightAndRebuildsFromItsProto) {
  std::set<std::string> names;
  for (const bool fallback : {false, true}) {
    ASSERT_OK_AND_ASSIGN(const Runners runners, List(fallback));
    EXPECT_EQ(runners.empty(), fallback && !OnGpu());
    for (const auto& runner : runners) {
      EXPECT_TRUE(names.insert(runner->ToString()).second);
      ExpectRight(*runner);
      AlgorithmProto proto;
      ASSERT_TRUE(proto.ParseFromString(
          runner->ToAlgorithmDesc()->ToProto().SerializeAsString()));
      ASSERT_OK_AND_ASSIGN(const auto rebuilt, Rebuild(AlgorithmDesc(proto)));
      EXPECT_EQ(rebuilt->ToString(), runner->ToString());
      EXPECT_EQ(rebuilt->GetWorkspaceSize(), proto.workspace_size().value());
      ExpectRight(*rebuilt);
    }
  }
}

TEST_F(ConvRunnerTest, OptionsBarPlans) {
  ASSERT_OK_AND_ASSIGN(
      const Runners runners,
      List(false, {.require_determinism = true, .allow_tf32 = false}));
  ASSERT_FALSE(runners.empty());
  for (const auto& runner : runners) {
    for (const PieceReport& piece : runner->executable().pieces()) {
      EXPECT_TRUE(piece.plan.deterministic && !piece.plan.tf32);
    }
  }
}

TEST_F(ConvRunnerTest, ProfilesAndBuildsLazily) {
  ASSERT_OK_AND_ASSIGN(const Runners runners, List());
  ProfileResult profile;
  EXPECT_FALSE(profile.is_valid());
  ExpectRight(*runners[0], &profile);
  ASSERT_TRUE(profile.is_valid());

  LazyOpRunner<ConvOp> lazy(profile.algorithm());
  EXPECT_ERROR(lazy.GetRunner(), kFailedPrecondition, "no runner");
  const ConvOp::Config config = {kind_,  DataType::kFloat, DataType::kFloat,
                                 input_, filter_,          output_,
                                 conv_};
  ASSERT_OK_AND_ASSIGN(const ConvRunner* built,
                       lazy.GetOrCreateRunner(config, stream_.get()));
  EXPECT_EQ(lazy.GetRunner().value(), built);
  ExpectRight(*built);
}

TEST_F(ConvRunnerTest, RefusesWhatItDoesNotKnow) {
  ASSERT_OK_AND_ASSIGN(const Runners runners, List());
  const int64_t id = runners[0]->ToAlgorithmDesc()->algo_id();
  EXPECT_ERROR(Rebuild({-1, false}), kInvalidArgument, "belongs to no engine");
  EXPECT_ERROR(Rebuild({id, AlgorithmDesc::Knobs{{999, 1}}}), kUnimplemented,
               "has no");
  output_.set_width(3);
  EXPECT_ERROR(List(), kInvalidArgument,
               "[1,2,2,3], but the result has [1,2,2,2]");
  conv_.set_filter_stride(DimIndex::Z, 2);
  EXPECT_ERROR(List(), kInvalidArgument, "DimIndex 2");
  kind_ = ConvolutionKind::INVALID;
  EXPECT_ERROR(List(), kInvalidArgument, "ConvolutionKind 0");
}

using DnnGraphTest = DeviceTest;

TEST_F(DnnGraphTest, PreparesBuildsExecutesAndRecordsByUid) {
  DnnGraph graph(Parse(R"(
    input a: f32[2,2] uid 3
    weight b: f32[2,2] uid 1
    output c = matmul(a, neg(b)))"));
  EXPECT_ERROR(graph.Build(*dnn_, {}), kFailedPrecondition, "Prepare");
  ASSERT_OK(graph.Prepare(*dnn_, {}));
  EXPECT_ERROR(graph.SupportsExplicitCommandBufferConstruction(),
               kFailedPrecondition, "Build");
  EXPECT_ERROR(graph.Build(*dnn_, 1000), kInvalidArgument, "no plan 1000");
  ASSERT_OK(graph.Build(*dnn_, std::ssize(graph.plans()) - 1));
  EXPECT_EQ(graph.executable()->pieces().back().plan, graph.plans().back());
  ASSERT_OK(graph.Build(*dnn_, {}));

  const DeviceAddressBase a = Upload({1, 2, 3, 4});
  const DeviceAddressBase swap = Upload({0, 1, 1, 0});
  const DeviceAddressBase c = Allocate(16);
  const DeviceAddressBase d = Allocate(16);
  const DeviceAddressBase workspace =
      Allocate(graph.executable()->workspace_size());
  std::vector operands = {swap, c, a, workspace};
  ASSERT_OK(graph.Execute(*stream_, absl::MakeSpan(operands), 0));
  EXPECT_THAT(Download(c), ElementsAre(-2, -1, -4, -3));
  EXPECT_ERROR(graph.Execute(*stream_, absl::MakeSpan(operands).first(2), 0),
               kInvalidArgument, "takes 3 operands");

  const auto commands = NewCommands();
  ASSERT_OK_AND_ASSIGN(const auto* command,
                       commands->CreateDnnGraphCommand(
                           graph, *stream_, {swap, d, c, workspace}, {}));
  ASSERT_OK(commands->Finalize());
  ASSERT_OK(commands->Submit(*stream_));
  EXPECT_THAT(Download(d), ElementsAre(1, 2, 3, 4));
  ASSERT_OK(commands->Update());
  ASSERT_OK(commands->UpdateDnnGraphCommand(command, graph, *stream_,
                                            {a, d, swap, workspace}));
  ASSERT_OK(commands->Finalize());
  ASSERT_OK(commands->Submit(*stream_));
  EXPECT_THAT(Download(d), ElementsAre(-3, -4, -1, -2));
}

TEST_F(DnnGraphTest, EveryPlanRunsTwoSlicesOfOneTensorOnAnyWorkspace) {
  DnnGraph graph(Parse(R"(
    input x: f32[8,4]
    output y = matmul(slice(x, end=[4,4]), slice(x, start=[4,0])))"));
  CompileOptions options = ByRule();
  options.heuristics = {Heuristic::kB, Heuristic::kA, Heuristic::kFallback};
  options.sm_count = OnGpu() ? 16 : 0;
  ASSERT_OK(graph.PrepareWith(*dnn_, options));
  ASSERT_OK(graph.BuildAll(*dnn_));
  // Twice the identity, above 0 to 15.
  std::vector<float> x(32);
  std::vector<float> want(16);
  for (int i = 0; i < 16; ++i) {
    x[i] = i % 5 == 0 ? 2 : 0;
    x[16 + i] = static_cast<float>(i);
    want[i] = 2 * x[16 + i];
  }
  const DnnGraph::OperandsByUid operands = {{1, Upload(x)}, {2, Allocate(64)}};
  ASSERT_OK_AND_ASSIGN(const auto times,
                       graph.Autotune(*stream_, operands,
                                      Allocate(graph.LargestWorkspaceSize())));
  ASSERT_FALSE(times.empty());
  for (int id = 0; id < std::ssize(times); ++id) {
    DeviceAddressBase y = operands.at(2);
    ASSERT_OK(stream_->MemZero(&y, y.size()));
    ASSERT_OK(graph.ExecutePlan(
        *stream_, operands, Allocate(graph.executable(id)->workspace_size()),
        id));
    EXPECT_EQ(Download(y), want) << graph.Tag(id).value();
  }
}

}  // namespace
}  // namespace sednn::dnn
