// The tuner and its cache, with planted engines on the host.
#include <cstring>
#include <filesystem>

#include "absl/time/clock.h"
#include "dnn/compiler/compiler.h"
#include "dnn/host/host_engine.h"
#include "support/file.h"
#include "tests/harness/harness.h"

namespace sednn {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

// A planted plan's id says how it behaves.
enum Behavior : uint8_t {
  kQuick,
  kSlow,
  kWrong,
  kOverruns,
  kUnbuildable,
  kGreedy,
  kVaries,
  kOverrunsWorkspace
};

// Negates 64 floats.
class PlantedStep final : public Step {
 public:
  explicit PlantedStep(int64_t behavior) : behavior_(behavior) {}

  int64_t workspace_size() const override {
    return behavior_ == kGreedy ? 4096 : 0;
  }

  absl::Status Enqueue(Stream& stream, absl::Span<void* const> operands,
                       void* workspace) const override {
    return stream.DoHostCallback([behavior = behavior_, workspace,
                                  x = static_cast<float*>(operands[0]),
                                  y = static_cast<float*>(operands[1])] {
      for (int i = 0; i < 64; ++i) y[i] = -x[i];
      if (behavior == kWrong) y[17] = 0.5F - y[17];
      if (behavior == kOverruns) y[64] = 0;
      if (behavior == kOverrunsWorkspace) *static_cast<char*>(workspace) = 0;
      if (behavior == kSlow || behavior == kGreedy)
        absl::SleepFor(absl::Milliseconds(3));
    });
  }

 private:
  int64_t behavior_;
};

class PlantedEngine final : public Engine {
 public:
  explicit PlantedEngine(std::vector<Behavior> behaviors)
      : behaviors_(std::move(behaviors)) {}

  std::string_view name() const override { return "planted"; }

  absl::StatusOr<std::vector<Plan>> Propose(
      const Piece& piece, const CompileOptions&) const override {
    if (piece.OpNames() != std::vector<std::string>{"neg"} &&
        piece.Head().op.name() != "softmax")
      return Decline("only negates");
    std::vector<Plan> plans;
    plans.reserve(behaviors_.size());
    for (const Behavior b : behaviors_)
      plans.push_back({.id = b, .deterministic = b != kVaries});
    return plans;
  }

  absl::StatusOr<std::unique_ptr<Step>> Build(const Piece&, const Plan& plan,
                                              std::string_view) const override {
    if (plan.id == kUnbuildable) return Decline("does not compile");
    return std::make_unique<PlantedStep>(plan.id);
  }

 private:
  std::vector<Behavior> behaviors_;
};

class TunerTest : public DeviceTest {
 protected:
  // The host engine checks the planted one, and does not compete with it.
  absl::StatusOr<Executable> Tune(
      std::vector<Behavior> behaviors,
      std::string_view text = "input x: f32[64]\noutput y = neg(x)") {
    Target target = host::MakeHostTarget(*executor_);
    target.key = key_;
    target.checker = target.engines[0].get();
    target.engines.push_back(
        std::make_unique<PlantedEngine>(std::move(behaviors)));
    return Compile(target, Parse(text), options_);
  }

  int64_t Winner(std::vector<Behavior> behaviors) {
    return Tune(std::move(behaviors)).value().pieces()[0].plan.id;
  }

  int Timed() { return Tune({kSlow, kQuick}).value().candidates_timed(); }

  std::string key_ = "a device";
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
  ASSERT_OK_AND_ASSIGN(
      const Executable e,
      Tune({kQuick, kUnbuildable}, "input x: f32[64]\noutput y = softmax(x)"));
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

TEST_F(TunerTest, TheKeyHoldsAllThatCouldChangeTheChoice) {
  const std::vector<std::function<void()>> changes = {
      [] {},
      [&] { options_.allow_tf32 = false; },
      [&] { options_.workspace_limit = 1; },
      [&] { options_.alignment = 4; },
      [&] { key_ = "another device"; },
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

TEST_F(TunerTest, ADamagedEntryIsAMissAndAnUnwritableCacheAWarning) {
  EXPECT_EQ(Timed(), 2);
  const std::string entry = std::filesystem::directory_iterator(cache_)->path();
  std::string bytes = ReadFile(entry).value();
  bytes.back() ^= 1;
  ASSERT_OK(WriteFile(entry, bytes));
  EXPECT_EQ(Timed(), 2);
  EXPECT_EQ(Timed(), 0);
  options_.cache_directory = entry + "/under-a-file";
  EXPECT_EQ(Winner({kSlow, kQuick}), kQuick);
}

}  // namespace
}  // namespace sednn
