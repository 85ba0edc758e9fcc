// A staged graph's plan list, over planted plans.
#include "dnn/dnn_graph.h"
#include "tests/harness/harness.h"
#include "tests/harness/planted_dnn.h"

namespace sednn::dnn {
namespace {

using testing::Each;
using testing::ElementsAre;
using testing::Pair;

class PlanControlTest : public DeviceTest {
 protected:
  void SetUp() override {
    DeviceTest::SetUp();
    ASSERT_OK(graph_.PrepareWith(planted_, ByRule({"planted"})));
    operands_ = {{1, Upload(std::vector<float>(64, 2))}, {2, Allocate(256)}};
  }

  std::vector<int64_t> Admitted() const {
    std::vector<int64_t> ids;
    for (int id = 0; id < std::ssize(graph_.plans()); ++id) {
      if (graph_.CheckPlan(id).ok()) ids.push_back(id);
    }
    return ids;
  }

  PlantedDnn planted_{{kUnbuildable, kGreedy, kSlow, kVaries, kCompiles}};
  DnnGraph graph_{Parse(kNegation)};
  DnnGraph::OperandsByUid operands_;
};

TEST_F(PlanControlTest, XlasOptionsBarPlansThatDoNotExistYet) {
  PlantedDnn dnn({kVaries, kRoundsToTf32});
  for (const bool strict : {false, true}) {
    EngineOptions options;
    options.require_determinism = strict;
    options.allow_tf32 = !strict;
    ASSERT_OK(graph_.Prepare(dnn, options));
    EXPECT_EQ(std::ranges::count(graph_.plans(), "planted", &Plan::engine),
              strict ? 0 : 2);
  }
}

TEST_F(PlanControlTest, BuildingAllLeavesTheFirstThatBuildsCurrent) {
  EXPECT_ERROR(graph_.executable(), kFailedPrecondition, "no plan is built");
  EXPECT_ERROR(graph_.Autotune(*stream_, operands_, {}), kFailedPrecondition,
               "no plan is built");
  EXPECT_ERROR(graph_.ExecutePlan(*stream_, operands_, {}, 2),
               kFailedPrecondition, "plan 2 is not built");
  ASSERT_OK(graph_.BuildAll(planted_));
  EXPECT_EQ(graph_.current_plan(), 1);
  EXPECT_EQ(graph_.Tag(1).value(), "neg_eng5_k7=2");
  EXPECT_ERROR(graph_.CheckPlan(0), kUnimplemented, "does not compile");
  EXPECT_EQ(graph_.LargestWorkspaceSize(), 4096);
  EXPECT_EQ(graph_.executable(2)->workspace_size(), 0);
  ASSERT_OK(graph_.ExecutePlan(*stream_, operands_, {}, 2));
  EXPECT_THAT(Download(operands_[2]), Each(-2));
  EXPECT_ERROR(graph_.ExecutePlan(*stream_, operands_, {}, -1),
               kInvalidArgument, "no plan -1");
}

TEST_F(PlanControlTest, AutotuneMovesEachPlanWhole) {
  ASSERT_OK(graph_.Build(planted_, 3));
  ASSERT_OK(graph_.Build(planted_, 1));
  ASSERT_OK_AND_ASSIGN(const auto times,
                       graph_.Autotune(*stream_, operands_, Allocate(4096)));
  EXPECT_THAT(times, ElementsAre(testing::Lt(times.back()), testing::Ge(3000)));
  EXPECT_EQ(graph_.current_plan(), 0);
  EXPECT_EQ(graph_.Tag(0).value(), "neg_eng6");
  EXPECT_THAT(graph_.plans()[0].notes, ElementsAre("NONDETERMINISTIC"));
  EXPECT_EQ(graph_.executable()->pieces()[0].plan.id, kVaries);
  EXPECT_EQ(graph_.executable(1)->workspace_size(), 4096);
  EXPECT_ERROR(graph_.executable(2), kFailedPrecondition, "not built");
}

TEST_F(PlanControlTest, FiltersAddUpAndBarredPlansKeepTheirIds) {
  ASSERT_OK(graph_.Filter({.deselect_notes = {"NONDETERMINISTIC", "FFT"}}));
  EXPECT_THAT(Admitted(), ElementsAre(0, 1, 2, 4));
  ASSERT_OK(graph_.Filter({.deselect_names = {"eng1"}}));
  ASSERT_OK(graph_.BuildAll(planted_));
  EXPECT_THAT(Admitted(), ElementsAre(1, 4));
  ASSERT_OK(graph_.Filter({.select_notes = {"RUNTIME_COMPILATION"}}));
  EXPECT_EQ(graph_.current_plan(), std::nullopt);
  EXPECT_ERROR(graph_.Build(planted_, 1), kUnimplemented,
               "lacks the note RUNTIME_COMPILATION");
  ASSERT_OK(graph_.Build(planted_, std::nullopt));
  EXPECT_EQ(graph_.current_plan(), 4);
  EXPECT_ERROR(graph_.Filter({.select_notes = {"TENSOR_CORES"}}),
               kInvalidArgument, "did you mean \"TENSOR_CORE\"");
}

TEST_F(PlanControlTest, SizesBarPlansOnceTheyAreBuilt) {
  for (const int slack : {-1, 0}) {
    for (const PlanFilter& filter :
         {PlanFilter{.most_workspace = 4096 + slack},
          PlanFilter{.most_shared_memory = 1024 + slack}}) {
      ASSERT_OK(graph_.PrepareWith(planted_, ByRule({"planted"})));
      ASSERT_OK(graph_.Filter(filter));
      ASSERT_OK(graph_.Build(planted_, std::nullopt));
      EXPECT_EQ(graph_.current_plan(), 1 - slack);
    }
  }
}

TEST_F(PlanControlTest, AddsAPlanFromAnIdAndKnobs) {
  CompileOptions options = ByRule({"planted"});
  options.deterministic = true;
  ASSERT_OK(graph_.PrepareWith(planted_, options));
  ASSERT_OK_AND_ASSIGN(const auto families, graph_.Families(planted_));
  EXPECT_THAT(families[1].knobs, ElementsAre(Pair(7, ElementsAre(2))));
  EXPECT_ERROR(graph_.AddPlan(planted_, {"planted", kVaries}), kInvalidArgument,
               "no id 6");
  EXPECT_ERROR(graph_.AddPlan(planted_, {"planted", kGreedy, {{8, 1}}}),
               kInvalidArgument, "no knob 8");
  ASSERT_OK_AND_ASSIGN(const Plan read,
                       PlanFromJson(ToJson(graph_.plans()[1])));
  ASSERT_OK_AND_ASSIGN(const int64_t id, graph_.AddPlan(planted_, read));
  EXPECT_EQ(id, 4);
  ASSERT_OK(graph_.Build(planted_, id));
  EXPECT_EQ(graph_.executable()->pieces()[0].plan.ToString(), "eng5{k7=2}");
  EXPECT_ERROR(PlanFromJson(R"({"version":9})"), kInvalidArgument, "version 9");
}

TEST_F(PlanControlTest, NamesTheUidThatIsMissingOrUnknown) {
  ASSERT_OK(graph_.Build(planted_, 2));
  EXPECT_EQ(graph_.FindPort(2)->name, "y");
  EXPECT_ERROR(graph_.FindPort(3), kInvalidArgument, "uid 3");
  EXPECT_ERROR(graph_.ExecutePlan(*stream_, {{1, operands_[1]}}, {}),
               kInvalidArgument, "no address is given for uid 2");
  operands_[3] = operands_[1];
  EXPECT_ERROR(graph_.ExecutePlan(*stream_, operands_, {}), kInvalidArgument,
               "uid 3");
}

TEST_F(PlanControlTest, TheKeyIgnoresNamesAndOnRequestShapes) {
  const auto key = [&](std::string_view text, bool dynamic_shapes) {
    DnnGraph graph(Parse(text));
    EXPECT_OK(graph.PrepareWith(planted_, {.dynamic_shapes = dynamic_shapes}));
    return graph.Key();
  };
  EXPECT_EQ(key("input a: f32[64] uid 9\noutput b = neg(a)", false),
            graph_.Key());
  EXPECT_NE(key("input x: f32[32]\noutput y = neg(x)", false), graph_.Key());
  EXPECT_EQ(key("input x: f32[32]\noutput y = neg(x)", true),
            key(kNegation, true));
  EXPECT_NE(key("input x: f16[64]\noutput y = neg(x)", true),
            key(kNegation, true));
}

TEST_F(PlanControlTest, RefusesListsAndMultiprocessorsThatTheDeviceLacks) {
  EXPECT_ERROR(
      graph_.PrepareWith(planted_, {.heuristics = {Heuristic::kFallback}}),
      kUnimplemented, "heuristic lists");
  EXPECT_ERROR(graph_.PrepareWith(planted_, {.sm_count = 1}), kInvalidArgument,
               "has 0 multiprocessors");
}

}  // namespace
}  // namespace sednn::dnn
