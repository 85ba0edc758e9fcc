// Every case on every plan of every engine, directly and by replay.
#include <cmath>
#include <set>

#include "absl/strings/match.h"
#include "dnn/compiler/compiler.h"
#include "dnn/compiler/tuning/replay.h"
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

class AttentionPairTest : public ConformanceTest {
 protected:
  static bool RunsAttentionOn(std::string_view engine,
                              const Executable& executable) {
    return std::ranges::all_of(
        executable.pieces(), [&](const PieceReport& piece) {
          return !piece.ops[0].starts_with("attention") ||
                 piece.plan.engine == engine;
        });
  }

  // Of each output, over its finite elements. It is 0 for one that is too small
  // to tell, or whose type would show the order of its sums.
  std::vector<double> Errors(const Executable& executable,
                             const std::vector<Tensor>& inputs,
                             const std::vector<Tensor>& want) {
    const auto got =
        Replay::Create(executable, *stream_, inputs)->Submit().value();
    std::vector<double> errors(want.size());
    for (size_t n = 0; n < want.size(); ++n) {
      const std::vector<double> a = got[n].ToDoubles();
      const std::vector<double> b = want[n].ToDoubles();
      if (a.size() < 1024 || BitWidth(got[n].type().dtype) != 16) continue;
      for (size_t i = 0; i < a.size(); ++i)
        errors[n] += std::isfinite(b[i]) ? (a[i] - b[i]) * (a[i] - b[i]) : 0;
      errors[n] = std::sqrt(errors[n]);
    }
    return errors;
  }
};

TEST_P(AttentionPairTest, MatchesTheReference) {
  const Case& c = GetParam();
  const Graph graph = Parse(c.text);
  const std::vector<Tensor> inputs = c.Inputs(graph);
  const Target target = WithKeptPromises(dnn_->target());
  CompileOptions options = ByRule();
  options.deterministic = c.deterministic;
  ASSERT_OK_AND_ASSIGN(const Executable executable,
                       Compile(target, graph, options));
  ASSERT_OK_AND_ASSIGN(const auto want, EvaluateInF64(graph, inputs));
  EXPECT_OK(CheckExecutable(executable, *stream_, inputs, want))
      << executable.Explain();
  // Only a decomposition adds up a table's gradient in a fixed order on a GPU.
  if (!OnGpu() || !c.deterministic || !absl::StrContains(c.name, "table")) {
    EXPECT_THAT(executable.notes(),
                testing::Each(testing::HasSubstr("pages of a backward")))
        << "Any other decomposition holds all scores.";
  }
  if (target.FindEngine("hopper") == nullptr) return;

  // cuDNN still competes, and sets the standard for errors.
  options.engines = {"cudnn", "fusion", "kernel"};
  ASSERT_OK_AND_ASSIGN(const auto plans, ListPlans(target, graph, options));
  if (plans[0].engine != "cudnn" || RunsAttentionOn("cudnn", executable))
    return;
  ASSERT_OK_AND_ASSIGN(const Executable vendor,
                       Compile(target, graph, options));
  EXPECT_OK(CheckExecutable(vendor, *stream_, inputs, want))
      << vendor.Explain();
  if (!RunsAttentionOn("hopper", executable)) return;
  const std::vector<double> ours = Errors(executable, inputs, want);
  const std::vector<double> theirs = Errors(vendor, inputs, want);
  for (size_t n = 0; n < ours.size(); ++n)
    EXPECT_LE(ours[n], 1.5 * theirs[n]) << graph.outputs()[n].name;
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
