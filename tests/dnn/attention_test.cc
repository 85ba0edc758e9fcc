// What attention must do beyond matching the reference: known answers, padding,
// dropout over replays, growing caches and long sequences.
#include <cmath>
#include <numeric>
#include <set>

#include "absl/strings/str_replace.h"
#include "dnn/compiler/tuning/replay.h"
#include "dnn/reference/random_inputs.h"
#include "dnn/reference/reference.h"
#include "tests/conformance/attention_options.h"
#include "tests/conformance/cases/cases.h"
#include "tests/harness/harness.h"

namespace sednn {
namespace {

using testing::DoubleNear;
using testing::Each;
using testing::Pointwise;
using Values = std::vector<double>;
using Results = std::map<std::string, Values>;

Graph FromLines(std::string_view text) {
  return Parse(absl::StrReplaceAll(text, {{"; ", "\n"}}));
}

Values Part(const Values& all, int64_t first, int64_t count) {
  return {all.begin() + first, all.begin() + first + count};
}

// Rows of `width`, each filled with its own index.
Values NumberedRows(int rows, int width) {
  Values values;
  for (int row = 0; row < rows; ++row) values.insert(values.end(), width, row);
  return values;
}

Values Identity(size_t size) {
  Values values(size * size);
  for (size_t i = 0; i < size; ++i) values[i * size + i] = 1;
  return values;
}

class AttentionTest : public DeviceTest {
 protected:
  // One for each engine that runs attention.
  std::vector<Executable> Executables(const Graph& graph,
                                      CompileOptions options = ByRule()) {
    std::vector<Executable> all = {dnn_->Compile(graph, options).value()};
    if (dnn_->target().FindEngine("hopper") != nullptr) {
      options.engines = {"kernel_decode", "cudnn", "cublas", "fusion",
                         "kernel"};
      all.push_back(dnn_->Compile(graph, options).value());
    }
    options.engines = {"kernel"};
    if (OnGpu()) all.push_back(dnn_->Compile(graph, options).value());
    return all;
  }

  Replay Start(const Executable& executable, const Case::Data& data) {
    return Replay::Create(executable, *stream_,
                          Case{.data = data}.Inputs(executable.graph()))
        .value();
  }

  static Results Named(const Replay& replay,
                       const absl::StatusOr<std::vector<Tensor>>& outputs) {
    Results results;
    for (const Port& port : replay.bound.graph().outputs())
      results[port.name] = outputs.value()[results.size()].ToDoubles();
    return results;
  }
  static Results Submit(const Replay& replay) {
    return Named(replay, replay.Submit());
  }

  std::vector<Results> OnEachEngine(std::string_view text,
                                    const Case::Data& data) {
    std::vector<Results> all;
    for (const Executable& executable : Executables(FromLines(text)))
      all.push_back(Submit(Start(executable, data)));
    return all;
  }

  std::vector<std::string> Generators() const {
    return OnGpu() ? std::vector<std::string>{"philox16", "philox", "cudnn"}
                   : std::vector<std::string>{"philox16", "philox"};
  }
};

std::string BothWays(std::string_view options,
                     std::string_view more_results = "") {
  return absl::StrCat("o, lse", more_results, " = attention(q, k, v", options,
                      "); dq, dk, dv = attention_backward(do, q, k, v, o, lse",
                      options, "); ", Outputs("o lse dq dk dv"));
}

TEST_F(AttentionTest, OneQueryWithVeryNegativeScores) {
  Values q(64);
  Values k(64);
  q[0] = 1;
  k[0] = -1024;
  for (Results& r :
       OnEachEngine(Inputs("q do", "bf16[1,2,1,64]") +
                        Inputs("k v", "bf16[1,2,128,64]") + BothWays(""),
                    {{"q", q}, {"k", k}, {"do", {1}}})) {
    EXPECT_THAT(r["lse"], Each(DoubleNear(-128 + std::log(128), 1e-3)));
    EXPECT_THAT(r["dv"], Each(1.0 / 128));
    for (const std::string name : {"dq", "dk"})
      EXPECT_THAT(r[name], Each(DoubleNear(0, 100))) << name;
  }
}

TEST_F(AttentionTest, RowsThatSeeNothingAreExactlyZero) {
  Values bias(64, -INFINITY);
  for (int i = 0; i < 16; ++i) bias[i / 4 * 8 + i % 4] = 0;
  for (Results& r : OnEachEngine(
           Inputs("q k v do bias", "f16[1,1,8,8]") + BothWays(", bias=bias"),
           {{"bias", bias}})) {
    for (const std::string name : {"o", "dq", "dk", "dv"})
      EXPECT_THAT(Part(r[name], 32, 32), Each(0)) << name;
    EXPECT_THAT(Part(r["lse"], 4, 4), Each(-INFINITY));
  }
}

TEST_F(AttentionTest, AWindowKeepsEachOfItsBounds) {
  const std::pair<std::string_view, Values> bands[] = {
      {"window=3, lookahead=0", {0, 0.5, 1, 2, 3, 4, 5, 6}},
      {"window=3", {3.5, 3.5, 3.5, 4, 4.5, 5, 5.5, 6}},
      {"lookahead=2", {1, 1.5, 2, 2.5, 3, 3.5, 3.5, 3.5}}};
  for (const auto& [band, means] : bands) {
    for (Results& r :
         OnEachEngine(absl::StrCat(Inputs("q v", "f16[1,1,8,8]"),
                                   "output o = attention(q, v, v, ", band, ")"),
                      {{"q", {0}}, {"v", NumberedRows(8, 8)}})) {
      for (int i = 0; i < 64; ++i)
        EXPECT_NEAR(r["o"][i], means[i / 8], 0.01) << band << ", row " << i / 8;
    }
  }
}

TEST_F(AttentionTest, MisalignedViewsWorkAfterAnAlignedCall) {
  CompileOptions options = ByRule();
  options.cache_directory = FreshDirectory();
  for (const std::string_view type : {"f32", "f16"}) {
    for (const int shift : {0, 1}) {
      std::string text = absl::StrCat("input x: ", type, "[16400]; ");
      for (int i = 0; i < 3; ++i) {
        const int start = shift == 0 ? 8 * i : 1 + i;
        absl::StrAppendFormat(
            &text,
            "%c = reshape(slice(x, start=%d, end=%d), dims=[2,2,64,64]); ",
            "qkv"[i], start, start + 16384);
      }
      for (const Executable& executable : Executables(
               FromLines(text + "output o = attention(q, k, v)"), options)) {
        EXPECT_OK(CheckAgainstReference(executable, *stream_)) << text;
      }
    }
  }
}

// With q = 0 and values 0 and 1, o is the sigmoid of the second key's bias.
TEST_F(AttentionTest, BatchesPast65535ReachTheLastSample) {
  const Values bias = {0, -2, 0, -1, 0, 0.5, 0, 1, 0, 3, 0, 2, 0, -3};
  for (const int64_t batch : {65535, 65536, 65537}) {
    const auto type = [&](std::string_view dims) {
      return absl::StrCat("f16[", batch, ",1,", dims, "]");
    };
    const std::string text =
        Inputs("q do", type("1,8")) + Inputs("k v", type("2,8")) +
        Inputs("bias", type("1,2")) + BothWays(", bias=bias");
    for (Results& r : OnEachEngine(text, {{"q", {0}},
                                          {"k", NumberedRows(2, 8)},
                                          {"v", NumberedRows(2, 8)},
                                          {"do", {1}},
                                          {"bias", bias}})) {
      double worst = 0;
      for (int64_t b = 0; b < batch; ++b) {
        const double want = 1 / (1 + std::exp(-bias[b % 7 * 2 + 1]));
        // The second score's gradient is 8 p (1 - p), and the first's its
        // negative.
        const double dq = std::sqrt(8.0) * want * (1 - want);
        for (const double error :
             {r["o"][b * 8 + 7] - want, r["dv"][b * 16 + 15] - want,
              r["dq"][b * 8 + 7] - dq, r["dk"][b * 16 + 15]})
          worst = std::isnan(error) ? 1 : std::max(worst, std::abs(error));
      }
      EXPECT_LT(worst, 2e-3) << batch;
    }
  }
}

TEST_F(AttentionTest, UnusedSlotsOfAPackedBatchAreZeroAndNeverRead) {
  Values tokens =
      RandomInputs(FromLines("input x: bf16[12,64]; output x")).Pattern(0);
  for (const int64_t slot : {3, 9, 10, 11})
    std::fill_n(tokens.begin() + slot * 64, 64, NAN);
  const Case c = {
      .text =
          Inputs("q k v do", "bf16[1,2,12,64]") +
          "input at: i32[3]; input n: i32[2]; " +
          BothWays(", q_offsets=at, kv_offsets=at, q_lengths=n, kv_lengths=n"),
      .data = {
          {"do", tokens}, {"v", tokens}, {"at", {0, 4, 9}}, {"n", {3, 5}}}};
  const Graph graph = FromLines(c.text);
  ASSERT_OK_AND_ASSIGN(const auto want, EvaluateInF64(graph, c.Inputs(graph)));
  for (const Executable& executable : Executables(graph)) {
    EXPECT_OK(CheckExecutable(executable, *stream_, c.Inputs(graph), want))
        << executable.Explain();
    Results r = Submit(Start(executable, c.data));
    for (const std::string name : {"o", "dq", "dk", "dv"}) {
      for (const int64_t row : {3, 9, 10, 11, 15, 21, 22, 23})
        EXPECT_THAT(Part(r[name], row * 64, 64), Each(0)) << name << " " << row;
    }
  }
}

TEST_F(AttentionTest, OptionsThatDifferShareNoCacheEntry) {
  const CompileOptions options = {.cache_directory = FreshDirectory()};
  for (const std::string_view option :
       {"scale=0.0883883", "scale=0.265165",
        "score_mod={mul(tanh(div(score, 2)), 2)}",
        "score_mod={mul(tanh(div(score, 1)), 1)}", "causal=true, window=3",
        "causal=true, window=4"}) {
    const Graph graph =
        FromLines(absl::StrCat(Inputs("q k v", "bf16[1,2,16,128]"),
                               "output o = attention(q, k, v, ", option, ")"));
    for (int process = 0; process < 2; ++process) {
      EXPECT_OK(CheckAgainstReference(dnn_->Compile(graph, options).value(),
                                      *stream_))
          << option;
    }
  }
}

// With q = 0, o is the mean of the visible rows of v.
TEST_F(AttentionTest, OneRecordingServesEveryLengthOfACache) {
  const Graph graph = FromLines(
      "input q: f16[1,2,1,64]; input v: f16[1,2,512,64]; input n: i32[1]; "
      "output o = attention(q, v, v, kv_lengths=n); output next = add(n, 1) "
      "aliases n");
  for (const Executable& executable : Executables(graph)) {
    const Replay replay = Start(
        executable, {{"q", {0}}, {"v", NumberedRows(512, 64)}, {"n", {1}}});
    for (int length = 1; length <= 512; ++length) {
      ASSERT_THAT(Submit(replay)["o"],
                  Each(DoubleNear((length - 1) / 2.0, 1e-3 * length)))
          << length;
    }
  }
}

TEST_F(AttentionTest, AppendingToAPagedCacheMatchesDenseAttention) {
  const std::string tokens =
      Inputs("qs", "bf16[256,4,64]") + Inputs("ks vs", "bf16[256,2,64]");
  const Graph graph = FromLines(
      tokens + Inputs("k_pool v_pool", "bf16[640,2,64]") +
      "input table: i32[1,16]; input n: i32[1]; input seen: bf16[256,4,64]; "
      "slot = add(mul(gather(reshape(table, dims=[16]), div(n, 16)), 16), "
      "mod(n, 16)); "
      "k_next = scatter(k_pool, slot, gather(ks, n)); v_next = scatter(v_pool, "
      "slot, gather(vs, n)); "
      "k = transpose(reshape(k_next, dims=[40,16,2,64]), order=[0,2,1,3]); v = "
      "transpose(reshape(v_next, dims=[40,16,2,64]), order=[0,2,1,3]); "
      "length = add(n, 1); "
      "o = attention(reshape(gather(qs, n), dims=[1,4,1,64]), k, v, "
      "k_pages=table, v_pages=table, kv_lengths=length); "
      "output all = scatter(seen, n, reshape(o, dims=[1,4,64])) aliases seen; "
      "output k_next aliases k_pool; output v_next aliases v_pool; output "
      "length aliases n");
  const auto heads_first = [](std::string_view name) {
    return absl::StrCat("transpose(reshape(", name,
                        ", dims=[1,256,-1,64]), order=[0,2,1,3])");
  };
  const Graph dense = FromLines(
      absl::StrCat(tokens, "o = attention(", heads_first("qs"), ", ",
                   heads_first("ks"), ", ", heads_first("vs"),
                   ", causal=true); output all = reshape(transpose(o, "
                   "order=[0,2,1,3]), dims=[256,4,64])"));
  const Case c = {
      .data = {{"k_pool", {NAN}},
               {"v_pool", {NAN}},
               {"n", {0}},
               {"table",
                {7, 39, 0, 12, 3, 25, 26, 8, 31, 1, 19, 5, 22, 36, 14, 10}}}};
  const std::vector<Tensor> inputs = c.Inputs(graph);
  ASSERT_OK_AND_ASSIGN(
      const auto want,
      EvaluateInF64(dense, {inputs.begin(), inputs.begin() + 3}));
  for (const Executable& executable : Executables(graph)) {
    // A copy of a pool could lie nowhere else.
    EXPECT_LT(executable.workspace_size(), inputs[3].type().bytes() / 2)
        << executable.Explain();
    const Replay replay = Start(executable, c.data);
    for (int step = 1; step < 256; ++step)
      ASSERT_OK(replay.commands->Submit(*stream_));
    EXPECT_OK(CompareOutputs(executable, replay.Submit().value(), want));
  }
}

// With q = 0 and identities for v and do, o is the mask and dv its transpose.
std::string ShowingTheMask(std::string_view generator) {
  return absl::StrCat(
      Inputs("q k v do", "f16[1,2,64,64]"), "input state: i64[2]; ",
      BothWays(
          absl::StrCat(", dropout=0.5, state=state, generator=", generator),
          ", next, keep"),
      "output keep; output next aliases state");
}

Case::Data MaskData() {
  return {{"q", {0}},
          {"v", Identity(64)},
          {"do", Identity(64)},
          {"state", {1234, 56}}};
}

TEST_F(AttentionTest, EachReplayDrawsANewMaskThatItsBackwardShares) {
  for (const std::string& generator : Generators()) {
    SCOPED_TRACE(generator);
    const Graph graph = FromLines(ShowingTheMask(generator));
    // Tuned, so that the two directions may get any plans.
    ASSERT_OK_AND_ASSIGN(const Executable executable,
                         dnn_->Compile(graph, {.cache_directory = ""}));
    const Replay replayed = Start(executable, MaskData());
    const Replay direct =
        Start(dnn_->Compile(graph, ByRule()).value(), MaskData());
    std::set<Values> masks;
    for (int run = 0; run < 3; ++run) {
      Results r = Submit(replayed);
      EXPECT_EQ(r["o"], Named(direct, direct.RunDirectly())["o"]);
      Values forward;
      Values backward;
      for (size_t i = 0; i < r["o"].size(); ++i) {
        forward.push_back(r["o"][i] * 32);
        backward.push_back(
            r["dv"][i / 4096 * 4096 + i % 64 * 64 + i / 64 % 64] * 32);
      }
      EXPECT_THAT(backward, Pointwise(DoubleNear(0.01), forward));
      EXPECT_THAT(r["keep"], Pointwise(DoubleNear(0.01), forward));
      EXPECT_NEAR(std::reduce(forward.begin(), forward.end()), 4096, 250);
      masks.insert(forward);
    }
    EXPECT_EQ(masks.size(), 3);
  }
}

TEST_F(AttentionTest, SuccessiveMasksAreUnrelatedAtEveryShift) {
  for (const std::string& generator : Generators()) {
    const Replay replay = Start(
        dnn_->Compile(FromLines(ShowingTheMask(generator)), ByRule()).value(),
        MaskData());
    const Values first = Submit(replay)["o"];
    const Values second = Submit(replay)["o"];
    const auto agreement = [](const Values& a, const Values& b, int shift) {
      double sum = 0;
      for (int i = std::max(-shift, 0); i < std::min(8192, 8192 - shift); ++i)
        sum += (a[i] > 0) == (b[i + shift] > 0) ? 1 : -1;
      return sum;
    };
    // cuDNN repeats rows within a mask, which widens the spread of chance.
    double variance = 0;
    for (int lag = -7 * 64; lag <= 7 * 64; lag += 64)
      variance += agreement(first, first, lag) *
                  agreement(second, second, lag) / 8192 / 8192;
    EXPECT_LT(variance, generator == "cudnn" ? 3 : 1.01) << generator;
    for (int shift = -4200; shift <= 4200; ++shift) {
      ASSERT_LT(std::abs(agreement(first, second, shift)),
                5.5 * std::sqrt(variance * (8192 - std::abs(shift))))
          << generator << " at " << shift;
    }
  }
}

// With q = 0 and an identity for v, o shows the mask that the kernel used.
TEST_F(AttentionTest, DropoutDrawsWhatRandomBernoulliDoes) {
  for (const std::string_view generator : {"philox16", "philox"}) {
    for (const double dropout : {0.1, 0.5, 0.7}) {
      const std::string text = absl::StrCat(
          Inputs("q", "f16[2,3,150,136]"), Inputs("v", "f16[2,3,136,136]"),
          "input state: i64[2]; o, lse, next, keep = attention(q, v, v, "
          "dropout=",
          dropout, ", state=state, generator=", generator,
          "); want, want_next = random_bernoulli(state, probability=",
          1 - dropout, ", dims=[2,3,150,136], generator=", generator,
          "); output used = cmp_gt(o, 0); ",
          Outputs("keep next want want_next"));
      for (Results& r :
           OnEachEngine(text, {{"q", {0}}, {"v", Identity(136)}})) {
        EXPECT_TRUE(r["keep"] == r["want"] && r["used"] == r["want"])
            << generator << " at " << dropout;
        EXPECT_EQ(r["next"], r["want_next"]);
        const double kept =
            std::reduce(r["want"].begin(), r["want"].end()) / 122400;
        EXPECT_NEAR(kept, 1 - dropout,
                    5 * std::sqrt(dropout * (1 - dropout) / 122400));
      }
    }
  }
}

TEST_F(AttentionTest, ADeterministicBackwardRepeatsItsBits) {
  CompileOptions options = ByRule();
  options.deterministic = true;
  for (const std::string_view words :
       {"long grouped", "long sink", "long bias"}) {
    for (const Executable& executable :
         Executables(Parse(AttentionCase(words).text), options)) {
      const Replay replay = Start(executable, {});
      const Results first = Submit(replay);
      for (int run = 0; run < 5; ++run)
        EXPECT_TRUE(Submit(replay) == first) << words;
    }
  }
}

// With q = 0, each of a window's 4 keys has a weight of 1/4.
TEST_F(AttentionTest, LengthsPast65535TakeLinearMemory) {
  for (const std::string_view type : {"f32", "bf16"}) {
    const std::string text =
        Inputs("q k v do", absl::StrCat(type, "[1,1,65536,8]")) +
        "input bias: f32[65536]; o, lse = attention(q, k, v, bias=bias, "
        "causal=true, window=4); "
        "dq, dk, dv, dbias = attention_backward(do, q, k, v, o, lse, "
        "bias=bias, causal=true, window=4); " +
        Outputs("o dv dbias");
    for (const Executable& executable : Executables(FromLines(text))) {
      EXPECT_LT(executable.workspace_size(), 65536 * 256);
      Results r = Submit(Start(
          executable,
          {{"q", {0}}, {"bias", {0}}, {"v", NumberedRows(4, 8)}, {"do", {1}}}));
      EXPECT_THAT(Part(r["o"], 24, 524264), Each(1.5));
      EXPECT_THAT(Part(r["dv"], 24, 524240), Each(DoubleNear(1, 1e-5)));
      // The sum over 8 columns of v - o, at a weight of 1 in all.
      for (int j = 3; j < 65533; ++j)
        ASSERT_NEAR(r["dbias"][j], 8 * (j % 4 - 1.5), 1e-3) << j;
    }
  }
}

TEST_F(AttentionTest, TuningBarsNoPlanOfAnyPass) {
  for (const std::string_view words :
       {"long grouped causal", "packed", "decode paged kv_lengths forward",
        "f8e4m3 d128 tiles"}) {
    const Case c = AttentionCase(words);
    // Strict numerics add steps to FP8 that look for a NaN.
    const CompileOptions options = {.strict_numerics = !words.starts_with("f8"),
                                    .cache_directory = ""};
    ASSERT_OK_AND_ASSIGN(const Executable executable,
                         dnn_->Compile(Parse(c.text), options));
    EXPECT_THAT(executable.Explain(),
                testing::Not(testing::HasSubstr("barred")));
    for (const PieceReport& piece : executable.pieces())
      EXPECT_FALSE(OnGpu() && piece.plan.fallback) << executable.Explain();
    const std::vector<Tensor> inputs = c.Inputs(executable.graph());
    EXPECT_OK(
        CheckExecutable(executable, *stream_, inputs,
                        EvaluateInF64(executable.graph(), inputs).value()))
        << words;
  }
}

}  // namespace
}  // namespace sednn
