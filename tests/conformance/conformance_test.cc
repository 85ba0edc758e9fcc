// Every case on every plan of every engine, directly and by replay.
#include <set>

#include "dnn/compiler/compiler.h"
#include "dnn/io/text.h"
#include "dnn/ops/ops.h"
#include "dnn/reference/reference.h"
#include "tests/conformance/attention_options.h"
#include "tests/conformance/cases.h"
#include "tests/conformance/random_graph.h"
#include "tests/harness/harness.h"
#include "tests/harness/kept_promises.h"

namespace sednn {
namespace {

class ConformanceTest : public DeviceTest,
                        public testing::WithParamInterface<Case> {};

TEST_P(ConformanceTest, EveryPlanMatchesTheReference) {
  const Case& c = GetParam();
  const Target target = WithKeptPromises(ConformanceTarget());
  const Graph graph = Parse(c.text);
  const std::vector<Tensor> inputs = c.Inputs(graph);
  ASSERT_OK_AND_ASSIGN(const auto want, EvaluateInF64(graph, inputs));

  for (const auto& engine : target.engines) {
    const std::string name(engine->name());
    SCOPED_TRACE(name);
    // The last engine runs everything, so it takes what this one leaves.
    CompileOptions options =
        ByRule({name, std::string(target.engines.back()->name())});
    options.deterministic = c.deterministic;
    options.strict_numerics = c.strict_numerics;
    ASSERT_OK_AND_ASSIGN(const Executable by_rule,
                         Compile(target, graph, options));
    if (std::ranges::any_of(by_rule.pieces(),
                            [&](const PieceReport& piece) {
                              return piece.plan.engine == name;
                            }) ||
        engine == target.engines.back()) {
      EXPECT_OK(CheckExecutable(by_rule, *stream_, inputs, want))
          << by_rule.Explain();
    }
    if (c.Requires(name, target.device)) {
      EXPECT_OK(c.CheckRunsOn(name, by_rule));
    }

    if (name.starts_with("kernel_") && c.Requires(name, target.device)) {
      CompileOptions unaligned = options;
      unaligned.alignment = 1;
      ASSERT_OK_AND_ASSIGN(const Executable narrow,
                           Compile(target, graph, unaligned));
      EXPECT_OK(
          CheckExecutable(narrow, *stream_, inputs, want, {.alignment = 1}))
          << narrow.Explain();
    }

    ASSERT_OK_AND_ASSIGN(const auto plans, ListPlans(target, graph, options));
    std::map<int64_t, int> tried;  // By id.
    for (const Plan& plan : plans) {
      if (plan.engine != name || plans.size() == 1) continue;
      // cuDNN compiles for a second per plan, and has dozens per kernel.
      if (name == "cudnn" && ++tried[plan.id] > 2) continue;
      options.plan = plan;
      const absl::StatusOr<Executable> executable =
          Compile(target, graph, options);
      // A vendor may decline only now. Our own engine has failed the test.
      if (IsDecline(executable.status())) continue;
      ASSERT_OK(executable);
      EXPECT_OK(CheckExecutable(*executable, *stream_, inputs, want))
          << plan.ToString();
    }
  }
}

TEST_P(ConformanceTest, MatchesWithSizesAsArguments) {
  const Case& c = GetParam();
  const Target target = WithKeptPromises(ConformanceTarget());
  if (!target.FindEngine("fusion")) GTEST_SKIP() << "No kernel is generated.";
  const Graph graph = Parse(c.text);
  const std::vector<Tensor> inputs = c.Inputs(graph);
  CompileOptions options = ByRule({"fusion", "kernel"});
  options.dynamic_shapes = true;
  ASSERT_OK_AND_ASSIGN(const Executable executable,
                       Compile(target, graph, options));
  EXPECT_OK(CheckExecutable(executable, *stream_, inputs,
                            EvaluateInF64(graph, inputs).value()));
}

INSTANTIATE_TEST_SUITE_P(All, ConformanceTest, testing::ValuesIn(AllCases()),
                         [](const auto& info) { return info.param.name; });

class AttentionPairTest : public ConformanceTest {};

TEST_P(AttentionPairTest, MatchesTheReference) {
  const Case& c = GetParam();
  const Graph graph = Parse(c.text);
  const std::vector<Tensor> inputs = c.Inputs(graph);
  CompileOptions options = ByRule();
  options.deterministic = c.deterministic;
  ASSERT_OK_AND_ASSIGN(
      const Executable executable,
      Compile(WithKeptPromises(dnn_->target()), graph, options));
  ASSERT_OK_AND_ASSIGN(const auto want, EvaluateInF64(graph, inputs));
  EXPECT_OK(CheckExecutable(executable, *stream_, inputs, want))
      << executable.Explain();
  EXPECT_THAT(executable.notes(),
              testing::Each(testing::HasSubstr("pages of a backward")))
      << "Any other decomposition holds all scores.";
}

INSTANTIATE_TEST_SUITE_P(All, AttentionPairTest,
                         testing::ValuesIn(AttentionPairs()),
                         [](const auto& info) { return info.param.name; });

class RandomGraphTest : public DeviceTest,
                        public testing::WithParamInterface<int> {};

TEST_P(RandomGraphTest, MatchesTheReference) {
  for (int seed = GetParam() * 10; seed < GetParam() * 10 + 10; ++seed) {
    const auto [graph, inputs] = MakeRandomGraph(seed);
    SCOPED_TRACE(absl::StrCat("seed ", seed, "\n", ToText(graph)));
    CompileOptions options = ByRule();
    options.alignment = seed % 4 == 0 ? 1 : 16;
    options.dynamic_shapes = seed % 3 == 0;
    ASSERT_OK_AND_ASSIGN(
        const Executable executable,
        Compile(WithKeptPromises(dnn_->target()), graph, options));
    ASSERT_OK_AND_ASSIGN(const auto want, EvaluateInF64(graph, inputs));
    EXPECT_OK(CheckExecutable(executable, *stream_, inputs, want,
                              {.alignment = options.alignment, .magnitude = 1}))
        << executable.Explain();
  }
}

INSTANTIATE_TEST_SUITE_P(Seeds, RandomGraphTest,
                         testing::Range(0, kRandomGraphs / 10));

}  // namespace
}  // namespace sednn
