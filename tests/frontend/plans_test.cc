// What a graph tells of its plans, and plans that are made by hand.
#include "tests/frontend/script.h"

namespace sednn::frontend_test {
namespace {

using enum fe::error_code_t;
using testing::Contains;
using testing::HasSubstr;

constexpr auto kRecords = fe::BehaviorNote_t::SUPPORTS_CUDA_GRAPH_NATIVE_API;

struct Product : Script {
  Tensor y = matmul(Input({1, 1, 2}, {1, 2}), Input({1, 2, 1}, {3, 4}), {});
};

TEST(PlansTest, APlanHasItsTimeAndIsMadeAgainFromItsJson) {
  Product s;
  fe::ExecutionPlan plan;
  EXPECT_THAT(s.get_execution_plan(plan), Fails(INVALID_VALUE, "no plan"));
  ASSERT_GOOD(s.Build({s.y}));
  ASSERT_GOOD(s.get_execution_plan(plan));
  EXPECT_EQ(plan.getExecutionTime(), 0);
  std::vector<char> workspace(s.get_autotune_workspace_size());
  ASSERT_GOOD(s.autotune(nullptr, s.pack, workspace.data()));
  ASSERT_GOOD(s.get_execution_plan_at_index(0, plan));
  EXPECT_GT(plan.getExecutionTime(), 0);

  Product again;
  again.y->set_output(true);
  EXPECT_THAT(again.create_execution_plan("{"), Fails(INVALID_VALUE, "plan"));
  ASSERT_GOOD(again.create_execution_plan(plan.getJsonRepresentation()));
  EXPECT_EQ(again.get_execution_plan_count(), 1);
  ASSERT_GOOD(again.build_plans());
  std::string name;
  ASSERT_GOOD(again.get_plan_name(name));
  EXPECT_EQ(name, plan.getTag());
  float y = 0;
  again.pack[again.y] = &y;
  ASSERT_GOOD(again.Execute());
  EXPECT_EQ(y, 11);
}

TEST(PlansTest, AGraphThatNeedsNoEngineHasAPlanToo) {
  Script s;
  const auto y = s.pointwise(s.Input({0}, {}), Mode(fe::PointwiseMode_t::NEG));
  ASSERT_GOOD(s.Build({y}));
  fe::ExecutionPlan plan;
  ASSERT_GOOD(s.get_execution_plan(plan));
  EXPECT_EQ(plan.getTag(), "copy");
  ASSERT_GOOD(s.build_operation_graph());
  ASSERT_GOOD(s.create_execution_plan(plan.getJsonRepresentation()));
  EXPECT_EQ(s.get_execution_plan_count(), 1);
}

TEST(PlansTest, EveryPlanCanFillACudaGraph) {
  Product s;
  s.select_behavior_notes({kRecords});
  ASSERT_GOOD(s.Build({s.y}));
  std::vector<fe::BehaviorNote_t> notes;
  ASSERT_GOOD(s.get_behavior_notes(notes));
  EXPECT_THAT(notes, Contains(kRecords));
  s.deselect_behavior_notes({kRecords});
  EXPECT_THAT(s.check_support(), Fails(GRAPH_NOT_SUPPORTED, "every plan"));
}

// A product in 16 bits.
class DescribedPlansTest : public testing::Test {
 protected:
  void SetUp() override {
    s_.set_device("h200").set_io_data_type(fe::DataType_t::HALF);
    if (const fe::error_t error = s_.validate(); error.is_bad())
      GTEST_SKIP() << error;
    s_.matmul(s_.Input({4, 32, 128}, {}), s_.Input({4, 128, 64}, {}), {})
        ->set_output(true);
  }

  Script s_;
};

TEST_F(DescribedPlansTest, APlanHasTheNotesThatSelectedIt) {
  s_.select_numeric_notes({fe::NumericalNote_t::TENSOR_CORE});
  ASSERT_GOOD(s_.Build({}));
  fe::ExecutionPlan plan;
  ASSERT_GOOD(s_.get_execution_plan(plan));
  EXPECT_THAT(plan.getAllNumericNotes(),
              Contains(fe::NumericalNote_t::TENSOR_CORE));
  EXPECT_THAT(plan.getAllBehaviorNotes(), Contains(kRecords));
  EXPECT_EQ(plan.getWorkspaceSize(), s_.get_workspace_size());
  EXPECT_THAT(plan.describe(), HasSubstr(plan.getTag() + ", TENSOR_CORE"));
}

TEST_F(DescribedPlansTest, KnobsThatCudnnRefusesAddNoPlan) {
  std::vector<fe::Knob> knobs;
  ASSERT_GOOD(s_.get_knobs_for_engine(0, knobs));
  ASSERT_FALSE(knobs.empty());
  EXPECT_THAT(
      s_.create_execution_plan(0, {{knobs[0].type, knobs[0].maxValue + 1000}}),
      Fails(INVALID_VALUE, "does not build"));
  EXPECT_EQ(s_.get_execution_plan_count(), 0);
}

}  // namespace
}  // namespace sednn::frontend_test
