// Cases are small, so their plans have small blocks. These tests run the plans
// that larger work gets, and blocks that take many tiles each.
#include <algorithm>
#include <cmath>

#include "dnn/compiler/compiler.h"
#include "dnn/reference/reference.h"
#include "tests/conformance/cases.h"
#include "tests/harness/harness.h"

namespace sednn {
namespace {

struct Sweep {
  std::string name;  // Of a case.
  std::string engine;
  int64_t id;
  std::vector<Dims> knobs;
};

std::vector<Dims> Combinations(const std::vector<Dims>& choices) {
  std::vector<Dims> all = {{}};
  for (const Dims& values : choices) {
    std::vector<Dims> longer;
    for (const Dims& start : all) {
      for (const int64_t value : values)
        longer.emplace_back(start).push_back(value);
    }
    all = std::move(longer);
  }
  return all;
}

std::vector<Sweep> Sweeps() {
  const std::vector<Dims> tilings =
      Combinations({{1, 2}, {64, 128, 192, 256}, {1, 2}, {1}, {1, 2}});
  const std::vector<Dims> split =
      Combinations({{1, 2}, {64, 192}, {1, 2}, {3, 40}, {1}});
  std::vector<Sweep> all;
  for (const char* name :
       {"hopper_product_residual_f16", "hopper_product_gate_bf16",
        "hopper_product_heads_f16", "hopper_product_odd_columns_bf16",
        "hopper_product_odd_rows_bf16", "hopper_product_to_fp8_bf16",
        "hopper_product_layouts_10_bf16", "hopper_product_row_scales_f8e5m2",
        "hopper_product_block_scales_f8e4m3", "hopper_product_column_sums_bf16",
        "hopper_experts_unequal_bf16", "hopper_experts_wgrad_bf16",
        "hopper_product_rotary_64_bf16", "hopper_product_row_sums_bf16",
        "hopper_experts_gathered_bf16", "hopper_experts_scattered_bf16"})
    all.push_back({name, "hopper", 13, tilings});
  all.push_back({"hopper_product_long_bf16", "hopper", 13, split});
  for (const char* name : {"skinny_gate_bf16", "skinny_block_scales_bf16",
                           "skinny_rms_norm_gate_bf16"})
    all.push_back(
        {name, "direct", 14, {{1, 16, 2, 2}, {2, 8, 1, 0}, {4, 4, 1, 1}}});
  for (const char* name :
       {"depthwise_fused_bf16", "depthwise_fused_backward_bf16",
        "depthwise_statistics_bf16"})
    all.push_back({name,
                   "direct",
                   15,
                   {{2, 1, 7, 48, 4, 7, 96}, {4, 2, 4, 72, 6, 16, 256}}});
  for (const char* name :
       {"small_groups_fused_bf16", "small_groups_fused_backward_bf16"})
    all.push_back({name, "direct", 16, {{2, 4, 6, 8}, {3, 9, 11, 12}}});
  return all;
}

class KnobConformanceTest : public DeviceTest,
                            public testing::WithParamInterface<Sweep> {};

TEST_P(KnobConformanceTest, EveryPlanMatchesOnTwoMultiprocessors) {
  const Sweep& sweep = GetParam();
  const Target& target = dnn_->target();
  if (!target.FindEngine(sweep.engine))
    GTEST_SKIP() << "There is no such engine.";
  const Case& c = *std::ranges::find(AllCases(), sweep.name, &Case::name);
  const Graph graph = Parse(c.text);
  const std::vector<Tensor> inputs = c.Inputs(graph);
  ASSERT_OK_AND_ASSIGN(const auto want, EvaluateInF64(graph, inputs));
  CompileOptions options = ByRule({sweep.engine, "kernel"});
  options.sm_count = OnGpu() ? 2 : 0;
  size_t built = 0;
  for (const Dims& knobs : sweep.knobs) {
    options.plan = Plan{sweep.engine, sweep.id};
    for (int key = 0; key < std::ssize(knobs); ++key)
      options.plan->knobs[key] = knobs[key];
    options.dynamic_shapes = built % 2 == 1;
    const absl::StatusOr<Executable> executable =
        Compile(target, graph, options);
    if (IsDecline(executable.status())) continue;
    ASSERT_OK(executable);
    ++built;
    EXPECT_OK(CheckExecutable(*executable, *stream_, inputs, want))
        << options.plan->ToString();
  }
  EXPECT_GE(built, sweep.engine == "hopper" ? 6 : sweep.knobs.size());
}

INSTANTIATE_TEST_SUITE_P(All, KnobConformanceTest, testing::ValuesIn(Sweeps()),
                         [](const auto& info) { return info.param.name; });

using DirectConformanceTest = DeviceTest;

// cuDNN lets it meet the zeros around dy, and so reach all taps of its filter.
TEST_F(DirectConformanceTest, ANanInACornerReachesOnlyTheTapsThatMeetIt) {
  if (!dnn_->target().FindEngine("direct"))
    GTEST_SKIP() << "There is no such engine.";
  for (const int width : {1, 8}) {
    const Graph graph = Parse(
        absl::StrFormat("input x: bf16[1,16,5,7]\ninput dy: bf16[1,16,5,7]\n"
                        "output dw = conv_wgrad(x, dy, filter=[16,%d,3,3], "
                        "groups=%d, padding=1)",
                        width, 16 / width));
    std::vector<double> x(graph.inputs()[0].type.elements(), 0.5);
    x.back() = NAN;
    const std::vector<Tensor> inputs = Case{.data = {{"x", x}}}.Inputs(graph);
    ASSERT_OK_AND_ASSIGN(
        const Executable executable,
        Compile(dnn_->target(), graph, ByRule({"direct", "kernel"})));
    EXPECT_EQ(std::ranges::count(
                  executable.pieces(), "direct",
                  [](const PieceReport& piece) { return piece.plan.engine; }),
              1);
    EXPECT_OK(CheckExecutable(executable, *stream_, inputs,
                              EvaluateInF64(graph, inputs).value()));
  }
}

}  // namespace
}  // namespace sednn
