// What Hopper's attention must do beyond the conformance cases.
#include <cmath>

#include "absl/strings/str_replace.h"
#include "dnn/compiler/compiler.h"
#include "dnn/compiler/tuning/replay.h"
#include "dnn/reference/random_inputs.h"
#include "dnn/reference/reference.h"
#include "tests/conformance/cases/cases.h"
#include "tests/harness/harness.h"

namespace sednn {
namespace {

constexpr int kSchemeId = 10;

class HopperAttentionTest : public DeviceTest {
 protected:
  void SetUp() override {
    DeviceTest::SetUp();
    if (!IsSkipped() && dnn_->target().FindEngine("hopper") == nullptr)
      GTEST_SKIP() << "The GPU is no Hopper.";
  }

  static Graph GraphOf(std::string_view text) {
    return Parse(absl::StrReplaceAll(text, {{"; ", "\n"}}));
  }

  Executable OnHopper(const Graph& graph) {
    Executable executable = dnn_->Compile(graph, options_).value();
    for (const PieceReport& piece : executable.pieces()) {
      EXPECT_TRUE(!piece.ops[0].starts_with("attention") ||
                  piece.plan.engine == "hopper")
          << executable.Explain();
    }
    return executable;
  }

  absl::Status Check(const Executable& executable,
                     const Case::Data& data = {}) {
    const std::vector<Tensor> inputs =
        Case{.data = data}.Inputs(executable.graph());
    return CheckExecutable(executable, *stream_, inputs,
                           EvaluateInF64(executable.graph(), inputs).value());
  }

  CompileOptions options_ = ByRule({"hopper", "fusion", "kernel"});
};

// Blocks are visited from the last key to the first. The first column of k
// carries a level for each 64 keys, which every type holds exactly.
TEST_F(HopperAttentionTest, ScoresMayRiseFallAndBeHuge) {
  const std::vector<std::vector<double>> patterns = {
      {0, -48, -96, -144, -192, -240, -288, -336},
      {-336, -288, -240, -192, -144, -96, -48, 0},
      {0, -8, -16, -24, -32, -40, -48, -56},
      {9, 9, 0, 0, 20, 20, 0, 0},
      {0, 512, 0, -512, 512, 0, 256, 0}};
  for (const std::string_view type : {"f16", "bf16"}) {
    const Executable executable = OnHopper(GraphOf(absl::StrCat(
        "input q: ", type, "[1,1,80,64]; ",
        Inputs("k v", absl::StrCat(type, "[1,1,512,64]")),
        "o, lse = attention(q, k, v, scale=1); ", Outputs("o lse"))));
    for (const std::vector<double>& levels : patterns) {
      for (const double gain : {1.0, -1.0, 32768.0}) {
        // With the largest gain the other columns are 0, since f32 would round
        // their part of a score away. Keys then tie across blocks.
        Case::Data data = {{"q", std::vector<double>(64, gain > 1 ? 0 : 0.125)},
                           {"k", {}}};
        data["q"][0] = gain;
        for (int i = 0; i < 512 * 64; ++i) {
          const double level = levels[i / 4096] * (gain > 1 ? 64 : 1);
          data["k"].push_back(i % 64 == 0 ? level
                                          : std::sin(i * 0.7 * (i % 5)));
        }
        EXPECT_OK(Check(executable, data))
            << type << " " << levels[1] << " " << gain;
      }
    }
  }
}

// PyTorch's models hide keys so. A row that has no others averages them.
TEST_F(HopperAttentionTest, ABiasMayBeTheLeastFloat) {
  const Executable executable = OnHopper(GraphOf(
      Inputs("q k v", "bf16[1,1,384,64]") +
      "input bias: bf16[384,384]; output o = attention(q, k, v, bias=bias)"));
  std::vector<double> bias(size_t{384} * 384, -0x1.FEp127);
  for (int query = 0; query < 384; query += 2)
    std::fill_n(bias.begin() + query * 384 + query / 2, 100, 0);
  EXPECT_OK(Check(executable, {{"bias", bias}}));
}

TEST_F(HopperAttentionTest, AMaskMayChangeAtEachReplay) {
  const auto text = [](std::string_view ids) {
    const std::string options = absl::StrCat(
        ", aux0=", ids,
        ", mask_mod={cmp_eq(lookup(aux0, query), lookup(aux0, key))})");
    return absl::StrCat(
        Inputs("q k v do", "bf16[1,2,700,32]"),
        "input length: i32[1]; ids = div(iota(dims=[700], type=i32), length); "
        "o, lse = attention(q, k, v",
        options, "; dq, dk, dv = attention_backward(do, q, k, v, o, lse",
        options, "; ", Outputs("o dq dk dv"),
        "output next = mul(length, 3) aliases length");
  };
  const Executable executable = OnHopper(GraphOf(text("ids")));
  const auto inputs = [&](double length) {
    return Case{.data = {{"length", {length}}}}.Inputs(executable.graph());
  };
  ASSERT_OK_AND_ASSIGN(const Replay replay,
                       Replay::Create(executable, *stream_, inputs(35)));
  for (const double length : {35, 105, 315, 945}) {
    EXPECT_OK(CompareOutputs(
        executable, replay.Submit().value(),
        EvaluateInF64(executable.graph(), inputs(length)).value()))
        << length;
  }
}

// Its bits would take more memory than the operands do.
TEST_F(HopperAttentionTest, AFunctionOfLongRowsIsEvaluatedInTheKernel) {
  const std::string options =
      ", mask_mod={cmp_lt(abs(sub(sub(query, key), mul(head, 70))), 90)}); ";
  const Executable executable = OnHopper(GraphOf(
      Inputs("q k v do", "f16[1,2,1100,8]") + "o, lse = attention(q, k, v" +
      options + "dq, dk, dv = attention_backward(do, q, k, v, o, lse" +
      options + Outputs("o dq dk dv")));
  EXPECT_OK(Check(executable));
}

// On two multiprocessors, each block takes many tiles of many sections.
TEST_F(HopperAttentionTest, EveryTilingTakesTileAfterTile) {
  options_.sm_count = 2;
  struct Tiled {
    int size;
    bool backward;
    std::map<int64_t, int64_t>
        knobs;  // Groups, columns, passes, q in registers.
  };
  const auto knobs = [](int groups, int columns, int passes, int in_registers) {
    return std::map<int64_t, int64_t>{
        {0, groups}, {1, columns}, {2, passes}, {3, in_registers}};
  };
  const Tiled all[] = {
      {32, false, knobs(1, 64, 1, 0)},  {64, false, knobs(3, 128, 1, 0)},
      {80, false, knobs(3, 80, 1, 0)},  {96, false, knobs(2, 128, 1, 1)},
      {160, false, knobs(2, 96, 1, 0)}, {24, true, knobs(1, 64, 1, 0)},
      {24, true, knobs(2, 64, 1, 0)},   {48, true, knobs(2, 128, 1, 0)},
      {48, true, knobs(2, 128, 2, 0)},  {72, true, knobs(2, 64, 1, 0)},
      {256, true, knobs(2, 64, 3, 0)}};
  int dynamic = 0;
  for (const auto& [size, backward, given] : all) {
    const std::string queries = absl::StrCat("bf16[3,4,210,", size, "]");
    const std::string options =
        ", kv_lengths=n, causal=true, bottom_right=true); ";
    const Graph graph = GraphOf(
        absl::StrCat(Inputs(backward ? "q o do" : "q", queries),
                     Inputs("k v", absl::StrCat("bf16[3,2,270,", size, "]")),
                     "input n: i32[3]; ",
                     backward ? "input lse: f32[3,4,210]; dq, dk, dv = "
                                "attention_backward(do, q, k, v, o, lse"
                              : "o, lse = attention(q, k, v",
                     options, Outputs(backward ? "dq dk dv" : "o lse")));
    options_.plan = {"hopper", kSchemeId, given};
    options_.plan->knobs[4] = dynamic ^= 1;
    EXPECT_OK(Check(OnHopper(graph), {{"n", {270, 0, 133}}}))
        << options_.plan->ToString();
  }
}

// Each operand has an allocation of its own, and the rows of this cache would
// reach far outside that. All values are 3, and so is any mean of them.
TEST_F(HopperAttentionTest, AShortSampleOfALongCacheTouchesNothingElse) {
  const Executable executable =
      OnHopper(GraphOf("input q: bf16[1,1,40,64]; input v: "
                       "bf16[1,1,400000,64]; input n: i32[1]; "
                       "output o = attention(q, v, v, kv_lengths=n)"));
  for (const double length : {0, 77}) {
    ASSERT_OK_AND_ASSIGN(
        const Replay replay,
        Replay::Create(executable, *stream_,
                       Case{.data = {{"v", {3}}, {"n", {length}}}}.Inputs(
                           executable.graph())));
    ASSERT_OK_AND_ASSIGN(const auto outputs, replay.Submit());
    EXPECT_THAT(outputs[0].ToDoubles(), testing::Each(length > 0 ? 3 : 0));
  }
}

TEST_F(HopperAttentionTest, TakesStridesOfZeroAndGivesSomeGradients) {
  for (const std::string_view results : {"dq", "dk", "dv", "dbias", "dq dv"}) {
    EXPECT_OK(Check(OnHopper(GraphOf(
        Inputs("q o do", "f16[3,2,70,64]") + Inputs("x", "f16[1,2,200,64]") +
        "input lse: f32[3,2,70]; input bias: f16[2,70,200] strides[1,2,140]; "
        "k = broadcast(x, dims=[3,2,200,64]); dq, dk, dv, dbias = "
        "attention_backward(do, q, k, k, o, lse, bias=bias); " +
        Outputs(results)))))
        << results;
  }
}

}  // namespace

}  // namespace sednn
