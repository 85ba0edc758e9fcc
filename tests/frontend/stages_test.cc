// Plans, launches on bare pointers, and saved forms.
#include <fstream>
#include <thread>

#include "tests/frontend/script.h"

namespace sednn::frontend_test {
namespace {

using fe::error_code_t;
using fe::graph::Graph;

// y = 3 x, where the factor has the uid 2.
class StagesTest : public testing::Test {
 protected:
  StagesTest() {
    x_->set_uid(1);
    factor_->set_uid(2);
    y_->set_uid(3);
  }

  Script s_;
  Graph::Tensor x_ = s_.Input({2}, {1, 2});
  Graph::Tensor factor_ = s_.tensor(3.0f);
  Graph::Tensor y_ = s_.pointwise(x_, factor_, Mode(fe::PointwiseMode_t::MUL));
};

TEST_F(StagesTest, ValidationInfersShapes) {
  y_->set_output(true);
  ASSERT_GOOD(s_.validate());
  fe::graph::Tensor_attributes copy;
  ASSERT_GOOD(s_.query_tensor_attributes_of_uid(3, copy));
  EXPECT_EQ(copy.get_dim(), Integers{2});
  EXPECT_EQ(s_.tensor_like(y_)->get_data_type(), fe::DataType_t::FLOAT);
  EXPECT_THAT(s_.Execute(),
              Fails(error_code_t::INVALID_VALUE, "no plan is current"));
}

TEST(EmptyGraphTest, ItIsValidAndKnowsItsTensors) {
  Script s;
  s.Input({2}, {})->set_uid(7).set_name("unused");
  EXPECT_GOOD(s.validate());
  fe::graph::Tensor_attributes copy;
  ASSERT_GOOD(s.query_tensor_attributes_of_uid(7, copy));
  EXPECT_EQ(copy.get_name(), "unused");
  EXPECT_THAT(s.query_tensor_attributes_of_uid(8, copy),
              Fails(error_code_t::INVALID_VALUE, "no tensor has the uid 8"));
  EXPECT_THAT(s.Build({}), Fails(error_code_t::INVALID_VALUE, "no output"));
}

TEST(VersionTest, BothOfCudnnsNumberingsAreRead) {
  EXPECT_EQ(fe::detail::convert_version_to_str(8600), "8.6.0");
  EXPECT_EQ(fe::detail::convert_version_to_str(91902), "9.19.2");
}

TEST_F(StagesTest, AddressesMayGoInTheOrderOfTheirUids) {
  x_->set_uid(9);
  ASSERT_GOOD(s_.Build({y_}));
  EXPECT_EQ(s_.get_variant_pack_uids_sorted(), (Integers{3, 9}));
  void* addresses[] = {s_.pack[y_], s_.pack[x_]};
  ASSERT_GOOD(s_.execute(nullptr, addresses, 2, nullptr));
  EXPECT_THAT(s_.buffers[y_], Near({3, 6}));
  EXPECT_THAT(s_.execute_plan_at_index(nullptr, addresses, 1, nullptr, 0),
              Fails(error_code_t::INVALID_VALUE, "need 2 addresses, got 1"));
}

TEST_F(StagesTest, APackMayGiveAScalarOverwriteAnInputAndOverrideShapes) {
  ASSERT_GOOD(s_.Run({y_}));
  EXPECT_THAT(s_.buffers[y_], Near({3, 6}));
  Floats x = {1, 2, 3};
  float factor = 5;
  const Graph::UidPack pack = {{1, x.data()}, {2, &factor}, {3, x.data()}};
  ASSERT_GOOD(s_.execute(nullptr, pack, nullptr));
  EXPECT_THAT(x, Near({5, 10, 3}));
  ASSERT_GOOD(s_.execute(nullptr, pack, nullptr, {1}, {{3}}, {{1}}));
  EXPECT_THAT(x, Near({25, 50, 15}));
  s_.pack.erase(y_);
  EXPECT_THAT(s_.Execute(),
              Fails(error_code_t::INVALID_VALUE, "no buffer for"));
}

TEST_F(StagesTest, AFilterHoldsFromBeforeTheFirstStage) {
  s_.select_numeric_notes({fe::NumericalNote_t::FFT});
  EXPECT_THAT(s_.Build({y_}), Fails(error_code_t::GRAPH_NOT_SUPPORTED, "FFT"));
}

TEST_F(StagesTest, TuningLeavesABuiltPlanFirst) {
  ASSERT_GOOD(s_.Build({y_}));
  int64_t engines = 0;
  ASSERT_GOOD(s_.get_engine_count(engines));
  ASSERT_GOOD(s_.create_execution_plan(engines - 1, {}));
  ASSERT_GOOD(s_.build_plans(fe::BuildPlanPolicy_t::ALL));
  ASSERT_GOOD(s_.warmup(nullptr));
  EXPECT_THAT(s_.buffers[y_], Near({0, 0}));
  std::vector<char> workspace(s_.get_autotune_workspace_size());
  ASSERT_GOOD(s_.autotune(nullptr, s_.pack, workspace.data()));
  std::string current, first;
  ASSERT_GOOD(s_.get_plan_name(current));
  ASSERT_GOOD(s_.get_plan_name_at_index(0, first));
  EXPECT_EQ(current, first);
  for (int64_t index = 0; index < s_.get_execution_plan_count(); ++index) {
    s_.buffers[y_][0] = 0;
    ASSERT_GOOD(
        s_.execute_plan_at_index(nullptr, s_.pack, workspace.data(), index));
    EXPECT_THAT(s_.buffers[y_], Near({3, 6}));
  }
}

TEST_F(StagesTest, ThreadsBuildAndExecuteOneGraph) {
  ASSERT_GOOD(s_.Build({y_}));
  std::vector<std::jthread> threads;
  threads.reserve(3);
  for (const float value : {1, 2, 3}) {
    threads.emplace_back([this, value] {
      Floats x(2, value);
      EXPECT_GOOD(s_.build_plan_at_index(0));
      EXPECT_GOOD(s_.execute(
          nullptr, Graph::UidPack{{1, x.data()}, {3, x.data()}}, nullptr));
      EXPECT_THAT(x, Near(Floats(2, 3 * value)));
    });
  }
}

TEST_F(StagesTest, BothSavedFormsRun) {
  const auto cache = std::make_shared<fe::KernelCache>();
  s_.set_kernel_cache(cache);
  ASSERT_GOOD(s_.Build({y_}));
  EXPECT_TRUE(cache->is_finalized());
  std::vector<uint8_t> bytes;
  ASSERT_GOOD(s_.serialize(bytes));
  const nlohmann::ordered_json json = static_cast<const Graph&>(s_);
  Script from_bytes, from_json;
  ASSERT_GOOD(from_bytes.deserialize(nullptr, bytes));
  ASSERT_GOOD(from_json.deserialize(json));
  ASSERT_GOOD(from_json.build({fe::HeurMode_t::A}));
  EXPECT_EQ(from_bytes.key(), s_.key());
  for (const Graph& copy : std::vector<Graph>{from_bytes, from_json}) {
    s_.buffers[y_][0] = 0;
    ASSERT_GOOD(copy.execute(nullptr, s_.pack, nullptr));
    EXPECT_THAT(s_.buffers[y_], Near({3, 6}));
  }
  bytes.pop_back();
  EXPECT_TRUE(from_bytes.deserialize(nullptr, bytes).is_bad());
}

TEST(SavedFormTest, TensorsOptionsAndSettingsConvertToJson) {
  const json tensor = fe::graph::Tensor_attributes().set_dim({2, 3}).set_uid(5);
  EXPECT_EQ(tensor["dim"], json({2, 3}));
  EXPECT_EQ(tensor["uid"], 5);
  const json options =
      fe::graph::SDPA_attributes().set_attn_scale(0.5).set_bias(
          Graph().tensor(2.0f));
  EXPECT_EQ(options["attn_scale"], 0.5);
  EXPECT_EQ(options["bias"]["value"], 2);
  Graph loaded;
  ASSERT_GOOD(loaded.deserialize(json(Graph().set_sm_count(24))));
  EXPECT_EQ(json(loaded)["options"]["sm_count"], 24);
}

// The keys of `nlohmann::json` are sorted, and a node's roles are in order.
TEST(SavedFormTest, TheOrderOfRolesSurvivesSortedKeys) {
  Script s;
  const auto y = s.conv_fprop(s.Input({1, 1, 1, 3}, {1, 2, 3}),
                              s.Input({1, 1, 1, 2}, {1, 10}), {});
  ASSERT_GOOD(s.Build({y}));
  nlohmann::json json;
  s.serialize(json);
  ASSERT_GOOD(s.deserialize(json));
  ASSERT_GOOD(s.Run({}));
  EXPECT_THAT(s.buffers[y], Near({21, 32}));
}

TEST(SavedFormTest, AFileWithoutAnyOneMemberIsRefusedOrValid) {
  const auto json = nlohmann::ordered_json::parse(
      std::ifstream("tests/saved/1/frontend_dropout.json"));
  const auto leaves = json.flatten();
  int refused = 0;
  for (const auto& leaf : leaves.items()) {
    Script s;
    fe::error_t error =
        s.deserialize(json.patch({{{"op", "remove"}, {"path", leaf.key()}}}));
    if (error.is_good()) error = s.validate();
    EXPECT_NE(error, error_code_t::GRAPH_EXECUTION_FAILED) << leaf.key();
    refused += error.is_bad();
  }
  EXPECT_GT(refused, leaves.size() / 2);
}

// With q = 0, a sample's rows of o are the mean of its values.
TEST(RaggedPointersTest, TheOffsetsTellHowManyTokensThereAre) {
  Script s;
  std::vector<int32_t> offsets = {0, 3, 4}, lengths = {2, 1};
  const auto integers = [&](std::vector<int32_t>& data) {
    const auto tensor = s.Input({std::ssize(data), 1, 1, 1}, {});
    tensor->set_data_type(fe::DataType_t::INT32);
    s.pack[tensor] = data.data();
    return tensor;
  };
  const auto starts = integers(offsets), counts = integers(lengths);
  const auto q = s.Input({2, 1, 8, 1}, Floats(4));
  const auto v = s.Input({2, 1, 8, 1}, {2, 4, 100, 7});
  const auto o = s.sdpa(q, q, v,
                        fe::graph::SDPA_attributes()
                            .set_generate_stats(false)
                            .set_padding_mask(true)
                            .set_seq_len_q(counts)
                            .set_seq_len_kv(counts))[0];
  for (const auto& tensor : {q, v, o}) tensor->set_ragged_offset(starts);
  Floats result(4, -1);
  s.pack[o] = result.data();
  ASSERT_GOOD(s.Run({o}));
  EXPECT_THAT(result, Near({3, 3, -1, 7}));
  offsets[1] = 1;
  EXPECT_THAT(s.Execute(),
              Fails(error_code_t::INVALID_VALUE, "leaves 1 tokens"));
}

TEST(DevicePropertiesTest, AGraphIsBuiltForADescribedGpu) {
  fe::DeviceProperties described;
  if (const fe::error_t error = described.set_device_name("h200").build();
      error.is_bad())
    GTEST_SKIP() << error;
  std::vector<uint8_t> bytes;
  ASSERT_GOOD(described.serialize(bytes));
  const auto properties = std::make_shared<fe::DeviceProperties>();
  ASSERT_GOOD(properties->deserialize(bytes));
  Script s;
  s.set_device_properties(properties)
      .set_io_data_type(fe::DataType_t::HALF)
      .set_intermediate_data_type(fe::DataType_t::FLOAT);
  const auto x = s.Input({64, 64, 1, 1}, {});
  const auto y =
      s.pointwise(s.conv_fprop(x, x, {}), Mode(fe::PointwiseMode_t::RELU_FWD));
  EXPECT_TRUE(s.deserialize(nullptr, bytes).is_bad());  // The device stays.
  ASSERT_GOOD(s.Build({y}));
  std::string text;
  ASSERT_GOOD(s.explain(text));
  EXPECT_THAT(text, testing::HasSubstr("conv+relu"));
  EXPECT_GOOD(s.serialize(bytes));
  EXPECT_THAT(s.Execute(),
              Fails(error_code_t::GRAPH_EXECUTION_FAILED, "described"));
}

}  // namespace
}  // namespace sednn::frontend_test
