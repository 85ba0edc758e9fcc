// How attention is planned for GPUs that are only described, where cuDNN is the
// fast engine.
#include "absl/strings/str_cat.h"
#include "cuda/cuda_dnn.h"
#include "cuda/cudnn/errata.h"
#include "cuda/runtime/gpu_descriptions.h"
#include "dnn/compiler/compiler.h"
#include "tests/conformance/attention_options.h"
#include "tests/harness/harness.h"

namespace sednn::gpu {
namespace {

using testing::HasSubstr;

// q, k, v, o and do have this type. The call's outputs are its first three
// results for a backward, and else its first.
Graph AttentionOn(std::string_view type, bool backward,
                  std::string_view options = "", std::string_view inputs = "") {
  const std::string_view lse =
      type.substr(type.find('['), type.rfind(',') - type.find('['));
  return Parse(absl::StrCat(
      "input q: ", type, "\ninput k: ", type, "\ninput v: ", type,
      "\ninput o: ", type, "\ninput do: ", type, "\ninput lse: f32", lse, "]\n",
      inputs, "\n",
      backward ? "dq, dk, dv = attention_backward(do, q, k, v, o, lse"
               : "output y = attention(q, k, v",
      options, backward ? ")\noutput dq\noutput dk\noutput dv" : ")"));
}

class DescribedAttentionTest : public testing::Test {
 protected:
  const CudnnSupport& Gpu(const std::string& nickname = "h200") {
    auto& dnn = gpus_[nickname];
    if (dnn == nullptr) {
      dnn = std::make_unique<CudnnSupport>(FindKnownGpu(nickname)->description);
      EXPECT_OK(dnn->Init());
    }
    return *dnn;
  }

  Executable Plan(const Graph& graph, const std::string& nickname = "h200") {
    return Gpu(nickname).Compile(graph, options_).value();
  }

  // Of the attention pieces, each followed by a space.
  static std::string Engines(const Executable& executable) {
    std::string engines;
    for (const PieceReport& piece : executable.pieces()) {
      if (piece.ops[0].starts_with("attention"))
        engines += piece.plan.engine + " ";
    }
    return engines;
  }

  CompileOptions options_ =
      ByRule({"kernel_decode", "cudnn", "cublas", "fusion", "kernel"});

 private:
  std::map<std::string, std::unique_ptr<CudnnSupport>> gpus_;
};

// Some graphs crash cuDNN's heuristics.
TEST_F(DescribedAttentionTest, EveryPairOfOptionsHasAPlanOnEveryGpu) {
  for (const Case& c : AttentionPairs()) {
    options_.deterministic = c.deterministic;
    for (const std::string nickname : {"a100", "h200", "b200"}) {
      ASSERT_OK_AND_ASSIGN(
          const auto plans,
          ListPlans(Gpu(nickname).target(), Parse(c.text), options_));
      EXPECT_FALSE(plans.empty()) << c.name;
    }
  }
}

TEST_F(DescribedAttentionTest, RewritesBringCudnnWhatItWouldDecline) {
  EXPECT_EQ(Engines(Plan(AttentionOn("f16[1,1,8,20]", true))), "cudnn ");
  EXPECT_EQ(Engines(Plan(AttentionOn("f16[65537,1,2,8]", true))),
            "cudnn cudnn ");
  EXPECT_EQ(Engines(Plan(AttentionOn("f16[2,1,8,8]", true, ", mask=mask",
                                     "input mask: bool[2,1,1,8]"))),
            "cudnn ");
  for (const std::string_view operand :
       {"input x: f16[16,16,2]\nx4 = transpose(x, order=[2,0,1])",
        "input x: f16[16]\nx4 = broadcast(x, dims=[2,2,16,16])"}) {
    for (const std::string_view option :
         {", bias=x4", ", mask=cmp_gt(x4, 0)"}) {
      EXPECT_EQ(
          Engines(Plan(AttentionOn("f16[2,2,16,8]", true, option, operand),
                       "a100")),
          "cudnn ")
          << operand << option;
    }
  }
}

TEST_F(DescribedAttentionTest, TheDecodeKernelGetsItsMask) {
  for (const std::string nickname : {"a100", "h200"}) {
    EXPECT_EQ(Engines(Plan(Parse(R"(
        input q: bf16[1,32,1,64]
        input k: bf16[1,8,2048,64]
        input mask: bool[2048]
        output o = attention(q, k, k, mask=mask))"),
                           nickname)),
              "kernel_decode ");
  }
}

TEST_F(DescribedAttentionTest, CudnnDrawsDropoutInBothDirectionsOrSaysWhyNot) {
  const std::string_view dropout =
      ", dropout=0.1, state=state, generator=cudnn";
  for (const bool backward : {false, true}) {
    EXPECT_EQ(Engines(Plan(AttentionOn("bf16[2,2,128,64]", backward, dropout,
                                       "input state: i64[2]"))),
              "cudnn ");
  }
  EXPECT_ERROR(Gpu().Compile(AttentionOn("bf16[2,2,128,512]", true, dropout,
                                         "input state: i64[2]"),
                             options_),
               kUnimplemented, "head sizes up to 256");
  EXPECT_ERROR(Gpu().Compile(AttentionOn("f8e4m3[2,2,128,128]", false, dropout,
                                         "input state: i64[2]"),
                             options_),
               kUnimplemented, "known fault: FP8 attention with dropout");
}

TEST_F(DescribedAttentionTest, SaysWhyCudnnDeclines) {
  EXPECT_THAT(Plan(AttentionOn("f32[1,1,8,8]", true)).Explain(),
              HasSubstr("no f32 backward"));
  EXPECT_THAT(Plan(AttentionOn("f16[1,65536,2,8]", true)).Explain(),
              HasSubstr("past 65,535"));
  EXPECT_THAT(Plan(AttentionOn("f16[1,1,8,8]", true, ", causal=true, scale=0"))
                  .Explain(),
              HasSubstr("gives NaN"));
  const Graph wide_fp8 = Parse(
      "input q: f8e4m3[1,32,256,256]\ninput k: f8e4m3[1,2,256,256]\noutput o = "
      "attention(q, k, k)");
  EXPECT_EQ(Engines(Plan(wide_fp8, "b200")), "kernel ");
  EXPECT_EQ(Engines(Plan(wide_fp8)), "cudnn ");
  EXPECT_THAT(Plan(AttentionOn("f16[1,1,1,64]", false), "b200").Explain(),
              HasSubstr("single query is reported wrong"));
  const Graph packed =
      AttentionOn("f16[1,1,32,64]", true, ", q_offsets=at, kv_offsets=at",
                  "input at: i32[3]");
  EXPECT_THAT(Plan(packed, "a100").Explain(), HasSubstr("packed lse as dense"));
}

TEST_F(DescribedAttentionTest, OnlyStrictNumericsCopyPaddedValues) {
  const Graph graph = AttentionOn("f16[1,1,4096,64]", false, ", kv_lengths=3");
  constexpr int64_t kValues = 4096 * 64 * 2;
  EXPECT_EQ(Engines(Plan(graph)), "cudnn ");
  EXPECT_GE(Plan(graph).workspace_size(), kValues);
  EXPECT_LT(Plan(graph).workspace_size(), 2 * kValues);
  options_.workspace_limit = kValues / 2;
  EXPECT_THAT(Plan(graph).Explain(), HasSubstr("copies without padding"));
  options_.strict_numerics = false;
  EXPECT_EQ(Engines(Plan(graph)), "cudnn ");
}

// A slip in a template often leaves it accepted, with a workspace of all
// scores.
TEST_F(DescribedAttentionTest, WorkspacesGrowLinearlyAtALengthOf65536) {
  const int64_t operand = int64_t{16} * 65536 * 64 * 2;
  for (const bool deterministic : {false, true}) {
    options_.deterministic = deterministic;
    const Executable executable =
        Plan(AttentionOn("bf16[1,16,65536,64]", true, ", causal=true"));
    EXPECT_EQ(Engines(executable), deterministic ? "kernel " : "cudnn ");
    EXPECT_LT(executable.workspace_size(), 3 * operand);
  }
}

TEST_F(DescribedAttentionTest, OnlyTheShapesOfItsFaultsGetAPaddingMask) {
  const auto needs = [](int version, std::string_view type,
                        std::string_view options = "") {
    return cudnn::NeedsPaddingMask({version, 90},
                                   {AttentionOn(type, true, options)});
  };
  EXPECT_TRUE(needs(91900, "bf16[1,1,192,64]"));
  EXPECT_TRUE(needs(91900, "bf16[1,1,1,64]"));
  EXPECT_TRUE(needs(91400, "bf16[1,1,203,64]"));
  EXPECT_FALSE(needs(91900, "bf16[1,1,203,64]"));
  EXPECT_FALSE(needs(91900, "bf16[1,1,192,64]", ", causal=true"));
  EXPECT_FALSE(needs(91400, "bf16[1,1,256,64]"));
}

}  // namespace
}  // namespace sednn::gpu
