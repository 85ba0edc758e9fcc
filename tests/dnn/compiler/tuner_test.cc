// The tuner and its cache, with planted engines on the host.

#include <atomic>
#include <future>
#include <latch>

#include "absl/time/clock.h"
#include "absl/time/time.h"
#include "dnn/compiler/compiler.h"
#include "dnn/host/host_engine.h"
#include "gtest/gtest-spi.h"
#include "tests/harness/greedy_engine.h"
#include "tests/harness/harness.h"
#include "tests/harness/kept_promises.h"
#include "tests/harness/planted_dnn.h"

namespace sednn {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

class TunerTest : public DeviceTest {
 protected:
  absl::StatusOr<Executable> Tune(std::vector<Behavior> behaviors,
                                  std::string_view text = kNegation) {
    return PlantedDnn(std::move(behaviors), key_, revision_)
        .Compile(Parse(text), options_);
  }

  int64_t Winner(std::vector<Behavior> behaviors) {
    return Tune(std::move(behaviors)).value().pieces()[0].plan.id;
  }

  int Timed() { return Tune({kSlow, kQuick}).value().candidates_timed(); }

  std::string key_ = "a device";
  std::string revision_;
  std::string cache_ = FreshDirectory();
  CompileOptions options_ = {.cache_directory = cache_, .engines = {"planted"}};
};

TEST_F(TunerTest, TheFastestPlanWinsAndIsChecked) {
  ASSERT_OK_AND_ASSIGN(const Executable e, Tune({kSlow, kUnbuildable, kQuick}));
  EXPECT_EQ(e.pieces()[0].plan.id, kQuick);
  EXPECT_TRUE(e.pieces()[0].checked);
  EXPECT_EQ(e.candidates_timed(), 2);
  EXPECT_THAT(e.Explain(), HasSubstr("does not compile"));
}

TEST_F(TunerTest, FastButWrongPlansAreBarredForGood) {
  for (const int timed : {3, 0}) {
    ASSERT_OK_AND_ASSIGN(const Executable e, Tune({kWrong, kOverruns, kSlow}));
    EXPECT_EQ(e.candidates_timed(), timed);
    EXPECT_EQ(e.pieces()[0].plan.id, kSlow);
    EXPECT_THAT(e.Explain(), HasSubstr("eng2{}: barred as wrong"));
    EXPECT_THAT(e.Explain(), HasSubstr("after it was written"));
  }
  options_.tuning = Tuning::kOff;
  EXPECT_EQ(Winner({kWrong, kOverruns, kSlow}), kSlow);
}

TEST_F(TunerTest, TheCheckHasSignedInputsAndSeesEveryOutput) {
  EXPECT_EQ(Winner({kWrongBelowZero, kSlow}), kSlow);
  ASSERT_OK_AND_ASSIGN(const Executable e,
                       Tune({kWrongIndices, kSlow},
                            "input x: f32[1,1,64]\ny, i = max_pool(x, "
                            "window=[1])\noutput y\noutput i"));
  EXPECT_EQ(e.pieces()[0].plan.id, kSlow);
}

TEST_F(TunerTest, TheCheckReachesTheEndOfALargeOutput) {
  constexpr std::string_view kLarge =
      "input x: f32[4300001]\noutput y = neg(x)";
  EXPECT_OK(Tune({kQuick}, kLarge));
  key_ = "another device";
  EXPECT_THAT(Tune({kWrong}, kLarge).status().message(),
              HasSubstr("barred as wrong"));
}

TEST_F(TunerTest, ACancelledCompilationStoresNoHalfResult) {
  // A build or a slow plan's first run outlasts the pause between questions.
  for (const bool while_building : {true, false}) {
    PlantedDnn dnn({kSlow, kQuick}, key_);
    std::atomic<int> built = 0;
    dnn.on_compile = [&] {
      ++built;
      if (while_building) absl::SleepFor(absl::Milliseconds(50));
    };
    options_.cancelled = [&] { return built >= (while_building ? 1 : 2); };
    EXPECT_ERROR(dnn.Compile(Parse(kNegation), options_), kCancelled,
                 "cancelled");
  }
  options_.cancelled = nullptr;
  EXPECT_EQ(Timed(), 2);
}

TEST_F(TunerTest, StrictNumericsBarAPlanThatDropsNan) {
  EXPECT_EQ(Winner({kDropsNan, kSlow}), kSlow);
  options_.strict_numerics = false;
  EXPECT_EQ(Winner({kDropsNan, kSlow}), kDropsNan);
}

// With no checker, since these plans compute nothing.
class ColdInputTest : public TunerTest {
 protected:
  int64_t WinnerFor(std::string_view weight_or_input) {
    const PlantedDnn dnn({kLikesWarmInput, kLikesColdInput});
    Target target = WithKeptPromises(dnn.target());
    target.device.l2_cache_size = 1 << 20;
    options_.cache_directory = "";
    const Graph graph = Parse(
        absl::StrCat(weight_or_input,
                     " w: f32[64]\ninput x: f32[64]\noutput y = pow(w, x)"));
    const Executable e = Compile(target, graph, options_).value();
    EXPECT_EQ(e.candidates_timed(), 2);
    return e.pieces()[0].plan.id;
  }
};

TEST_F(ColdInputTest, AWeightIsTimedColdAndAFreshActivationWarm) {
  EXPECT_EQ(WinnerFor("weight"), kLikesColdInput);
  EXPECT_EQ(WinnerFor("input"), kLikesWarmInput);
}

TEST_F(ColdInputTest, WithNoRoomToEvictAPieceIsStillTimed) {
  options_.allocator = ExecutorAllocator(*executor_, 1 << 20);
  EXPECT_EQ(WinnerFor("weight"), kLikesWarmInput);
}

TEST_F(TunerTest, APieceThatCouldNotBeTimedLosesToTimedOnes) {
  Target target = host::MakeHostTarget(*executor_);
  target.checker = target.engines[0].get();
  target.engines.push_back(std::make_unique<GreedyEngine>());
  const Graph graph = Parse(R"(
    input a: f32[256,256]
    input b: f32[256,256]
    input c: f32[256,256]
    output y = add(matmul(a, b), c))");
  ASSERT_EQ(Compile(target, graph, ByRule())->pieces().size(), 1);
  // Room for a trial of three matrices and its check, but not of four.
  options_ = {.cache_directory = "",
              .allocator = ExecutorAllocator(*executor_, 1700 << 10)};
  target.device.l2_cache_size = 0;
  ASSERT_OK_AND_ASSIGN(const Executable e, Compile(target, graph, options_));
  ASSERT_EQ(e.pieces().size(), 2) << e.Explain();
  EXPECT_TRUE(e.pieces()[0].microseconds && e.pieces()[1].microseconds);
}

TEST_F(TunerTest, OnlyFullTuningCompilesAPlanThatLooksHopeless) {
  EXPECT_EQ(Winner({kSlow, kLooksHopeless}), kSlow);
  options_.tuning = Tuning::kFull;
  EXPECT_EQ(Winner({kSlow, kLooksHopeless}), kLooksHopeless);
}

TEST_F(TunerTest, AFirstSampleDecidesNothing) {
  EXPECT_EQ(Winner({kLucky, kUnlucky}), kUnlucky);
}

TEST_F(TunerTest, ACachedChoiceThatVariesIsNotServedToADeterministicRun) {
  EXPECT_EQ(Winner({kSlow, kVaries}), kVaries);
  options_.deterministic = true;
  EXPECT_EQ(Winner({kSlow, kVaries}), kSlow);
}

TEST_F(TunerTest, ACachedChoiceSurvivesAnotherOrderOfTheList) {
  EXPECT_EQ(Winner({kSlow, kQuick}), kQuick);
  ASSERT_OK_AND_ASSIGN(const Executable e, Tune({kQuick, kGreedy, kSlow}));
  EXPECT_EQ(e.candidates_timed(), 0);
  EXPECT_EQ(e.pieces()[0].plan.id, kQuick);
}

TEST_F(TunerTest, ABuildHoldsUpNoLaunchAndNoOtherBuild) {
  PlantedDnn dnn({kQuick});
  std::latch building(1);
  std::latch launched(1);
  std::atomic<bool> first = true;
  dnn.on_compile = [&] {
    if (!first.exchange(false)) return;
    building.count_down();
    launched.wait();
  };
  const auto compile = [&] {
    return dnn.Compile(Parse(kNegation), ByRule({"planted"}));
  };
  auto stalled = std::async(std::launch::async, compile);
  building.wait();
  EXPECT_OK(CheckAgainstReference(compile().value(), *stream_));
  launched.count_down();
  EXPECT_OK(stalled.get());
}

TEST_F(TunerTest, RequireCachedRefusesToTimeOrCompile) {
  for (const Tuning tuning : {Tuning::kOff, Tuning::kDefault}) {
    options_.tuning = tuning;
    options_.require_cached = true;
    EXPECT_ERROR(Tune({kCompiles, kSlow}), kNotFound,
                 "no entry for a piece of neg that gives f32[64]");
    options_.require_cached = false;
    ASSERT_OK(Tune({kCompiles, kSlow}));
    options_.require_cached = true;
    EXPECT_EQ(Winner({kCompiles, kSlow}), kCompiles);
  }
  options_.cache_directory = "";
  EXPECT_ERROR(Tune({kQuick}), kInvalidArgument, "needs a cache");
}

TEST_F(TunerTest, AnotherPlansWorkspaceHidesNoOverrun) {
  EXPECT_EQ(Winner({kOverrunsWorkspace, kGreedy}), kGreedy);
}

TEST_F(TunerTest, SaysWhyWhenNothingIsLeft) {
  EXPECT_ERROR(Tune({kWrong}), kUnimplemented,
               "neg \"y\": no allowed engine runs it");
  EXPECT_ERROR(Tune({kQuick}, "input x: f32[64]\noutput y = abs(x)"),
               kUnimplemented, "planted: only negates");
}

TEST_F(TunerTest, ACompositeWhosePlansAllFailIsDecomposed) {
  options_.engines.clear();
  // The host's own softmax takes no such strides.
  ASSERT_OK_AND_ASSIGN(
      const Executable e,
      Tune({kQuick, kUnbuildable},
           "input x: f32[64] strides[2]\noutput y = softmax(x)"));
  EXPECT_THAT(e.notes(), ElementsAre(HasSubstr("barred as wrong")));
  EXPECT_OK(CheckAgainstReference(e, *stream_));
}

TEST_F(TunerTest, WithoutTuningTheFirstPlanThatBuildsRunsUnchecked) {
  options_.tuning = Tuning::kOff;
  ASSERT_OK_AND_ASSIGN(const Executable e, Tune({kUnbuildable, kSlow, kQuick}));
  EXPECT_EQ(e.pieces()[0].plan.id, kSlow);
  EXPECT_FALSE(e.pieces()[0].checked);
  EXPECT_EQ(e.candidates_timed(), 0);
}

TEST_F(TunerTest, DeterminismIgnoresTimingsAndBarsWhatVaries) {
  EXPECT_EQ(Winner({kSlow, kQuick}), kQuick);
  options_.deterministic = true;
  EXPECT_EQ(Winner({kVaries, kSlow, kQuick}), kSlow);
  EXPECT_EQ(Winner({kLucky, kQuick}), kLucky);
  EXPECT_EQ(Winner({kUnlucky, kQuick}), kUnlucky);
}

TEST_F(TunerTest, KeepsToTheWorkspaceLimitTheMemoryCapAndTheBudget) {
  options_.workspace_limit = 100;
  EXPECT_EQ(Winner({kGreedy, kSlow}), kSlow);
  options_.cache_directory = "";
  options_.allocator = ExecutorAllocator(*executor_, 100);
  EXPECT_THAT(Tune({kSlow, kQuick})->Explain(), HasSubstr("not tuned"));
  options_.allocator = nullptr;
  options_.tuning_budget = absl::ZeroDuration();
  EXPECT_EQ(Timed(), 0);
}

TEST_F(TunerTest, EqualPiecesAreTunedOnceWhateverTheirNames) {
  std::vector<int> progress;
  options_.progress = [&](int done, int total) {
    progress.insert(progress.end(), {done, total});
  };
  EXPECT_EQ(Tune({kSlow, kQuick},
                 "input a: f32[64]\ninput b: f32[64]\noutput c = "
                 "neg(a)\noutput d = neg(b)")
                ->candidates_timed(),
            2);
  EXPECT_THAT(progress, ElementsAre(0, 1, 1, 1));
  EXPECT_EQ(Tune({kSlow, kQuick})->cache_hits(), 1);
}

TEST_F(TunerTest, AWarmCacheStillTriesANewEngine) {
  options_.engines.clear();
  const PlantedDnn dnn({kQuick});
  Target before = WithKeptPromises(dnn.target());
  before.checker = before.engines[0].get();
  before.engines.pop_back();
  ASSERT_OK(Compile(before, Parse(kNegation), options_));
  ASSERT_EQ(Compile(before, Parse(kNegation), options_)->cache_hits(), 1);
  ASSERT_OK_AND_ASSIGN(const Executable after, Tune({kQuick}));
  EXPECT_EQ(after.cache_hits(), 0);
  EXPECT_EQ(after.candidates_timed(), 2);
}

TEST_F(TunerTest, ConformanceFailsForAPlanThatDoesNotBuild) {
  const PlantedDnn dnn({kUnbuildable, kQuick});
  EXPECT_NONFATAL_FAILURE(
      EXPECT_OK(Compile(WithKeptPromises(dnn.target()), Parse(kNegation),
                        ByRule({"planted"}))),
      "planted cannot build");
}

TEST_F(TunerTest, TheKeyHoldsAllThatCouldChangeTheChoice) {
  const std::vector<std::function<void()>> changes = {
      [] {},
      [&] { options_.allow_tf32 = false; },
      [&] { options_.workspace_limit = 1; },
      [&] { options_.alignment = 4; },
      [&] { options_.strict = true; },
      [&] { options_.strict_numerics = false; },
      [&] { options_.dynamic_shapes = true; },
      [&] { options_.heuristics = {Heuristic::kB}; },
      [&] { key_ = "another device"; },
      [&] { revision_ = "changed kernels"; },
      [&] { options_.tuning = Tuning::kFull; },
  };
  for (const auto& change : changes) {
    change();
    EXPECT_EQ(Timed(), 2);
    EXPECT_EQ(Timed(), 0);
  }
  options_.tuning = Tuning::kDefault;  // A full result serves a lesser request.
  EXPECT_EQ(Timed(), 0);
}

}  // namespace
}  // namespace sednn
