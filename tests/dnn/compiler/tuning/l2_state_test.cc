// Which inputs the tuner takes for cold, and what a model of L2 then holds.
#include "dnn/compiler/tuning/l2_state.h"

#include <cstring>
#include <list>
#include <unordered_map>

#include "absl/strings/str_join.h"
#include "dnn/compiler/simplify.h"
#include "dnn/compiler/tuning/recency.h"
#include "dnn/host/host_engine.h"
#include "tests/harness/greedy_engine.h"
#include "tests/harness/harness.h"

namespace sednn {
namespace {

constexpr int64_t kCache = 64 << 10;
constexpr int64_t kLine = 128;

// Copies at once, through a cache that evicts the line used longest ago.
class CachingStream final : public Stream {
 public:
  using Stream::Stream;

  // The share of these lines that were in the cache.
  double Touch(const void* data, int64_t size) {
    const auto start = reinterpret_cast<uintptr_t>(data);
    double hits = 0;
    double count = 0;
    for (uintptr_t line = start / kLine; line * kLine < start + size;
         ++line, ++count) {
      if (const auto known = places_.find(line); known != places_.end()) {
        lines_.erase(known->second);
        ++hits;
      }
      places_[line] = lines_.insert(lines_.end(), line);
      if (lines_.size() > kCache / kLine) {
        places_.erase(lines_.front());
        lines_.pop_front();
      }
    }
    return hits / count;
  }

  bool ok() const override { return true; }
  void* native_handle() const override { return nullptr; }
  absl::Status BlockHostUntilDone() override { return absl::OkStatus(); }
  absl::Status RecordEvent(Event*) override { return Unused(); }
  absl::Status WaitFor(Event*) override { return Unused(); }
  absl::Status DoHostCallback(std::function<void()>) override {
    return Unused();
  }
  absl::StatusOr<std::unique_ptr<EventBasedTimer>> CreateEventBasedTimer(
      bool) override {
    return Unused();
  }

 private:
  static absl::Status Unused() { return absl::InternalError("not a copy"); }

  absl::Status DoCopy(void* to, const void* from, uint64_t size) override {
    Touch(from, static_cast<int64_t>(size));
    Touch(std::memcpy(to, from, size), static_cast<int64_t>(size));
    return absl::OkStatus();
  }
  absl::Status DoFill(void* to, BitPattern, uint64_t count) override {
    Touch(std::memset(to, 0, count), static_cast<int64_t>(count));
    return absl::OkStatus();
  }
  absl::Status DoLaunch(const Kernel&, LaunchDimensions,
                        const KernelArgs&) override {
    return Unused();
  }

  std::list<uintptr_t> lines_;
  std::unordered_map<uintptr_t, std::list<uintptr_t>::iterator> places_;
};

using L2StateTest = DeviceTest;

TEST_F(L2StateTest, EveryRepeatMissesItsWeightAndHitsItsActivation) {
  constexpr int64_t kActivation = 4 << 10;
  // Ten copies fit of the first two, and three of the last.
  for (const int64_t bytes : {1000, 12'000, 40'000}) {
    CachingStream stream(executor_);
    const DeviceAddressBase x = Allocate(kActivation);
    const DeviceAddressBase w = Allocate(bytes + 4).GetByteSlice(4, bytes);
    std::memset(x.opaque(), 1, kActivation);
    std::memset(w.opaque(), 7, bytes);
    ASSERT_OK_AND_ASSIGN(
        const L2State state,
        L2State::Create(stream, ExecutorAllocator(*executor_, 3 * kCache),
                        kCache, {{x, L2State::kWarm}, {w, L2State::kCold}},
                        10));
    ASSERT_EQ(state.repeats().size(), 10);
    for (int sample = 0; sample < 3; ++sample) {
      ASSERT_OK(state.Restore());
      for (const std::vector<void*>& operands : state.repeats()) {
        EXPECT_EQ(stream.Touch(operands[0], kActivation), 1) << bytes;
        EXPECT_EQ(stream.Touch(operands[1], bytes), 0) << bytes;
        EXPECT_EQ(std::memcmp(operands[1], w.opaque(), bytes), 0);
        EXPECT_EQ(reinterpret_cast<uintptr_t>(operands[1]) % 256, 4);
      }
    }
  }
}

TEST_F(L2StateTest, TakesNoMemoryWhereItWouldChangeNothing) {
  const Allocator refuse = [](uint64_t) {
    return absl::InternalError("allocated");
  };
  const auto create = [&](int64_t warm, int64_t cold, int64_t cache) {
    return L2State::Create(*stream_, refuse, cache,
                           {{Allocate(warm), L2State::kWarm},
                            {Allocate(cold), L2State::kCold}},
                           2)
        .status();
  };
  EXPECT_ERROR(create(1024, 1024, kCache), kInternal, "allocated");
  EXPECT_OK(create(32 << 10, 64, kCache));
  EXPECT_OK(create(1024, 3 * kCache, kCache));
  EXPECT_OK(create(1024, 1024, -1));  // A host that does not know its cache.
}

// For the piece of these ops, a letter for each input.
std::string Temperatures(std::string_view text, std::string_view ops) {
  Target target = host::MakeHostTarget(*TestExecutor());
  target.engines.push_back(std::make_unique<GreedyEngine>());
  const Layout layout =
      AssignLayouts(Simplify(Parse(text)).value(), 16).value();
  const Matches matches = MatchEngines(target, layout, {}).value();
  FindColdInputs(layout, matches, kCache);
  std::string letters;
  for (const auto& [key, offer] : matches.offers) {
    if (absl::StrJoin(offer->piece.OpNames(), "+") != ops) continue;
    for (const bool cold : offer->cold_inputs) letters += cold ? 'c' : 'w';
  }
  return letters;
}

TEST(RecencyTest, WeightsAreColdWhetherDeclaredFoldedOrPlain) {
  for (const auto& [role, b] :
       {std::pair("weight", "w"), {"weight", "exp(w)"}, {"input", "w"}}) {
    EXPECT_EQ(Temperatures(
                  absl::StrCat("input x: f32[8,8]\n", role,
                               " w: f32[8,8]\noutput y = matmul(x, ", b, ")"),
                  "matmul"),
              "wc");
  }
  constexpr std::string_view kPrologue =
      "input x: f32[8,8]\ninput w: f32[8,8]\noutput y = matmul(x, exp(w))";
  EXPECT_EQ(Temperatures(kPrologue, "matmul"), "ww");
  EXPECT_EQ(Temperatures(kPrologue, "exp+matmul"), "cw");
}

TEST(RecencyTest, AnActivationCoolsAsOtherOpsMoveBytes) {
  const auto after_product_of = [](int columns) {
    return Temperatures(absl::StrFormat(R"(
      input x: f32[8,8]
      weight w: f32[8,%d]
      saved = exp(x)
      output y = div(saved, reduce_sum(matmul(saved, w), axes=[1], keep_dims=true)))",
                                        columns),
                        "div");
  };
  EXPECT_EQ(after_product_of(16), "ww");
  EXPECT_EQ(after_product_of(4096), "cw");
}

}  // namespace
}  // namespace sednn
