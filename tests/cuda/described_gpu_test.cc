// Real cuDNN must accept what is lowered to it, and NVRTC must compile what is
// generated. Neither needs a GPU.
#include <algorithm>
#include <map>

#include "cuda/codegen/engines.h"
#include "cuda/cuda_dnn.h"
#include "cuda/cudnn/errata.h"
#include "cuda/runtime/gpu_descriptions.h"
#include "dnn/compiler/compiler.h"
#include "dnn/io/text.h"
#include "stream_executor/host/host_platform.h"
#include "tests/conformance/cases.h"
#include "tests/conformance/random_graph.h"
#include "tests/harness/forwarding_engine.h"
#include "tests/harness/greedy_engine.h"
#include "tests/harness/harness.h"

namespace sednn::gpu {
namespace {

std::unique_ptr<CudnnSupport> Described(std::string_view nickname = "h200") {
  auto dnn =
      std::make_unique<CudnnSupport>(FindKnownGpu(nickname)->description);
  EXPECT_OK(dnn->Init());
  return dnn;
}

// One for the whole process, so a kernel that cases share is compiled once.
const CudnnSupport* Shared(std::string_view nickname = "h200") {
  static auto& all = *new std::map<std::string, std::unique_ptr<CudnnSupport>>;
  auto& dnn = all[std::string(nickname)];
  if (dnn == nullptr) dnn = Described(nickname);
  return dnn.get();
}

Piece AsPiece(const Graph& graph) {
  return {graph, std::vector<int>(graph.ports().size(), kFullAlignment)};
}

// Builds every plan that a generating engine has for the main piece.
void ExpectAllPlansCompile(const CudnnSupport& dnn, const Graph& graph) {
  CompileOptions options = ByRule({"fusion", "kernel"});
  ASSERT_OK_AND_ASSIGN(const auto plans,
                       ListPlans(dnn.target(), graph, options));
  for (const Plan& plan : plans) {
    options.plan = plan;
    EXPECT_OK(dnn.Compile(graph, options)) << plan.engine << plan.ToString();
  }
}

// An engine whose questions go to `screen` first, which may decline them.
class Screened final : public ForwardingEngine {
 public:
  using Screen = std::function<absl::Status(const Piece&)>;

  Screened(const Engine& engine, Screen screen)
      : ForwardingEngine(engine), screen_(std::move(screen)) {}

  absl::StatusOr<std::vector<Plan>> Propose(
      const Piece& piece, const CompileOptions& options) const override {
    RETURN_IF_ERROR(screen_(piece));
    return engine_.Propose(piece, options);
  }
  absl::StatusOr<std::unique_ptr<Step>> Build(
      const Piece& piece, const Plan& plan,
      std::string_view binary) const override {
    return engine_.Build(piece, plan, binary);
  }

 private:
  Screen screen_;
};

TEST(DescribedGpuTest, ALoopWithAViewWritesOnlyOverWhatItReadsDirectly) {
  CompileOptions options = ByRule({"fusion", "kernel"});
  options.workspace_limit = 0;
  for (const auto& [loop, matrices] :
       {std::pair("add(p, transpose(tanh(w), order=[1,0]))", 1),
        {"add(w, transpose(tanh(p), order=[1,0]))", 2},
        {"add(p, transpose(tanh(p), order=[1,0]))", 2}}) {
    const Graph graph = Parse(absl::StrCat(
        "input x: f32[64,64]\ninput w: f32[64,64]\np = matmul(x, w)\n"
        "output y = matmul(",
        loop, ", w) strides[68,1]"));
    ASSERT_OK_AND_ASSIGN(const Executable e,
                         Described()->Compile(graph, options));
    EXPECT_EQ(e.workspace_size(), matrices * 64 * 64 * 4) << e.Explain();
  }
}

TEST(DescribedGpuTest, ACrossEntropyStoresNothingAsLargeAsItsLogits) {
  const auto c =
      std::ranges::find(AllCases(), "spelled_cross_entropy_bf16", &Case::name);
  ASSERT_OK_AND_ASSIGN(const Executable e,
                       Shared()->Compile(Parse(c->text), ByRule()));
  EXPECT_EQ(e.pieces().size(), 2) << e.Explain();
  EXPECT_LT(e.workspace_size(), 6 * 501) << e.Explain();
}

// An executable that was saved with a scatter has planned this much.
TEST(DescribedGpuTest, AScatterNeedsAtMost16BytesForEachIndex) {
  ASSERT_OK_AND_ASSIGN(
      const Executable e,
      Shared()->Compile(Parse("input x: f32[9]\ninput i: i32[99999]\ninput u: "
                              "f32[99999]\noutput y = scatter(x, i, u)"),
                        ByRule()));
  EXPECT_LE(e.pieces()[0].workspace_size, 16 * 99999);
}

TEST(DescribedGpuTest, ASettledOrCachedPieceSparesTheEngines) {
  const auto dnn = Described();
  std::map<std::string, int> asked;
  Target target = {dnn->target().device};
  for (const char* name : {"kernel_row_norm", "cudnn", "fusion", "kernel"}) {
    target.engines.push_back(std::make_unique<Screened>(
        *dnn->target().FindEngine(name), [&count = asked[name]](const Piece&) {
          ++count;
          return absl::OkStatus();
        }));
  }
  const CompileOptions options = {.cache_directory = FreshDirectory()};
  ASSERT_OK_AND_ASSIGN(const Executable norm,
                       Compile(target,
                               Parse("input x: bf16[9,640]\ninput s: "
                                     "f32[640]\noutput y = rms_norm(x, s)"),
                               options));
  EXPECT_EQ(norm.pieces()[0].plan.engine, "kernel_row_norm");
  EXPECT_EQ(asked["cudnn"] + asked["fusion"], 0);

  const Graph graph = Parse("input x: f32[9,640]\noutput y = softmax(x)");
  ASSERT_OK_AND_ASSIGN(const Executable cold, Compile(target, graph, options));
  EXPECT_EQ(asked["cudnn"], 1);
  ASSERT_OK_AND_ASSIGN(const Executable warm, Compile(target, graph, options));
  EXPECT_EQ(asked["cudnn"], 1);
  EXPECT_EQ(warm.Explain(), cold.Explain());
}

TEST(DescribedGpuTest, EnginesSayWhyTheyDeclineAWidePiece) {
  const auto dnn = Described();
  Target target = WithWrappedEngines(dnn->target(), [](const Engine& engine) {
    return std::make_unique<Screened>(
        engine, [](const Piece&) { return absl::OkStatus(); });
  });
  target.engines.insert(target.engines.begin(),
                        std::make_unique<GreedyEngine>());
  for (const auto& [text, reason] :
       {std::pair("output y = matmul(exp(x), w)",
                  "does not fuse exp before matmul"),
        {"output y = reduce_sum(matmul(x, w), axes=[1])",
         "does not fuse reduce_sum after matmul"},
        {"output p = matmul(x, w)\noutput y = relu(p)",
         "does not store the operand of a fused relu"}}) {
    const Graph graph =
        Parse(absl::StrCat("input x: f16[64,64]\ninput w: f16[64,64]\n", text));
    ASSERT_OK_AND_ASSIGN(const Executable e, Compile(target, graph, ByRule()));
    ASSERT_EQ(e.pieces().size(), 1) << e.Explain();
    for (const char* engine : {"cudnn", "cublas", "kernel"})
      EXPECT_THAT(e.pieces()[0].declined,
                  testing::Contains(Declined{engine, reason}))
          << e.Explain();
  }
}

TEST(DescribedGpuTest, OnlyAnAllowedEngineHasItsRewritesAndLayouts) {
  const auto dnn = Described();
  const auto steps = [&](std::string_view text,
                         std::vector<std::string> engines) {
    return dnn->Compile(Parse(text), ByRule(std::move(engines)))
        .value()
        .pieces()
        .size();
  };
  constexpr std::string_view kMasked =
      "input q: f16[1,2,64,64]\ninput m: bool[1,1,64,64]\n"
      "output o = attention(q, q, q, mask=m)";
  constexpr std::string_view kShortSamples =
      "input x: f16[64,8,64]\ninput w: f16[64,256]\n"
      "output y = matmul(transpose(x, order=[1,0,2]), w)";
  for (const std::string_view text : {kMasked, kShortSamples}) {
    EXPECT_EQ(steps(text, {"cudnn", "fusion", "kernel"}), 2) << text;
    EXPECT_EQ(steps(text, {"fusion", "kernel"}), 1) << text;
  }
}

using CaseTest = testing::TestWithParam<Case>;

TEST_P(CaseTest, BuildsOnTheEnginesThatItRequires) {
  const Case& c = GetParam();
  const auto dnn = Shared(c.required.ends_with("sm100") ? "b200" : "h200");
  const Graph graph = Parse(c.text);
  // described_hopper_test.cc compiles that engine's kernels.
  if (c.Requires("hopper", dnn->target().device)) {
    ASSERT_OK_AND_ASSIGN(
        const auto plans,
        ListPlans(dnn->target(), graph, ByRule({"hopper", "kernel"})));
    EXPECT_EQ(plans[0].engine, "hopper");
    return;
  }
  for (const std::string engine : {"cudnn", "fusion"}) {
    if (!c.Requires(engine, dnn->target().device)) continue;
    CompileOptions options = ByRule({engine, "kernel"});
    options.deterministic = c.deterministic;
    options.strict_numerics = c.strict_numerics;
    ASSERT_OK_AND_ASSIGN(const Executable executable,
                         dnn->Compile(graph, options));
    EXPECT_OK(c.CheckRunsOn(engine, executable));
  }
  ExpectAllPlansCompile(*dnn, graph);
}

INSTANTIATE_TEST_SUITE_P(All, CaseTest, testing::ValuesIn(AllCases()),
                         [](const auto& info) { return info.param.name; });

using ExampleTest = testing::TestWithParam<std::string>;

TEST_P(ExampleTest, CudnnTakesEveryHeavyOpAndEveryKernelCompiles) {
  const auto dnn = Shared();
  const Graph graph = Example(GetParam());
  ASSERT_OK_AND_ASSIGN(
      const Executable executable,
      dnn->Compile(graph, ByRule({"cudnn", "fusion", "kernel"})));
  int heavy = 0;
  for (const PieceReport& piece : executable.pieces()) {
    const std::string& op = piece.ops[0];
    const bool product = op == "conv" || op.ends_with("grad") ||
                         op == "matmul" || op == "attention";
    heavy += product;
    EXPECT_THAT(piece.plan.engine,
                testing::AnyOf("cudnn", product ? "cudnn" : "fusion"))
        << piece.name << "\n"
        << executable.Explain();
  }
  EXPECT_GT(heavy, 0);
  // Without the fusion engine, cuDNN must take norms too.
  ASSERT_OK_AND_ASSIGN(const Executable vendor,
                       dnn->Compile(graph, ByRule({"cudnn", "kernel"})));
  for (const PieceReport& piece : vendor.pieces()) {
    if (piece.plan.engine == "cudnn") continue;
    for (const std::string& op : piece.ops) {
      EXPECT_FALSE(op.ends_with("_norm")) << vendor.Explain();
    }
  }
  EXPECT_OK(dnn->Compile(graph, ByRule({"kernel"})));
}

INSTANTIATE_TEST_SUITE_P(All, ExampleTest,
                         testing::Values("attention", "gpt2", "llama_block",
                                         "llama_gradients", "resnet18",
                                         "resnet50", "resnet50_train"),
                         [](const auto& info) { return info.param; });

constexpr std::string_view kGpus[] = {"a100", "h200", "b200"};

using KnownGpuTest = testing::TestWithParam<int>;

// Each is planned down to the cover for every GPU, and built for one.
TEST_P(KnownGpuTest, PlansEveryRandomGraph) {
  const auto dnn = Shared(kGpus[GetParam()]);
  EXPECT_OK(dnn->Compile(Example("attention"), ByRule()));
  for (int seed = 0; seed < kRandomGraphs; ++seed) {
    const Graph graph = MakeRandomGraph(seed).graph;
    // Every graph is matched on every GPU. Compiling takes longer, so few are.
    EXPECT_OK(seed % 10 == GetParam()
                  ? dnn->Compile(graph, ByRule()).status()
                  : ListPlans(dnn->target(), graph, ByRule()).status())
        << "seed " << seed << "\n"
        << ToText(graph);
  }
}

INSTANTIATE_TEST_SUITE_P(All, KnownGpuTest,
                         testing::Range<int>(0, std::size(kGpus)),
                         [](const auto& info) {
                           return std::string(kGpus[info.param]);
                         });

using SampleTest = testing::TestWithParam<Sample>;

// Past 2^31 elements no vendor kernel helps, so this also meets every fallback.
TEST_P(SampleTest, CompilesPastTwoToThe31AndExplainsEachFallback) {
  const auto dnn = Shared();
  const Graph graph = GetParam().For({kF16, {1, 514, 2048, 2048}}).value();
  CompileOptions options = ByRule();
  ASSERT_OK_AND_ASSIGN(const Executable executable,
                       dnn->Compile(graph, options));
  bool falls_back = false;
  for (const PieceReport& piece : executable.pieces()) {
    falls_back |= piece.plan.fallback;
    EXPECT_TRUE(!piece.plan.fallback || piece.declined.size() >= 3)
        << executable.Explain();
  }
  options.strict = true;
  EXPECT_EQ(IsDecline(ListPlans(dnn->target(), graph, options).status()),
            falls_back);
}

INSTANTIATE_TEST_SUITE_P(All, SampleTest, testing::ValuesIn(AllSamples()),
                         [](const auto& info) { return info.param.name; });

TEST(DescribedGpuTest, CudnnFusesNoValueThatIsAlsoNeededElsewhere) {
  const auto dnn = Described();
  const auto products_in_first_piece = [&](std::string_view more) {
    const Graph graph = Parse(
        absl::StrCat("input x: bf16[512,512]\ninput a: bf16[512,512]\ninput b: "
                     "bf16[512,512]\ngate = matmul(x, a)\nup = matmul(x, b)\n"
                     "output y = mul(swish(gate), up)\n",
                     more));
    const Executable executable =
        dnn->Compile(graph, ByRule({"cudnn", "kernel"})).value();
    return std::ranges::count(executable.pieces()[0].ops, "matmul");
  };
  EXPECT_EQ(products_in_first_piece(""), 2);
  EXPECT_EQ(products_in_first_piece("output gate"), 1);
  EXPECT_EQ(products_in_first_piece("output up"), 1);
}

TEST(DescribedGpuTest, StrictNumericsBarTheFusionsThatTreatNanOtherwise) {
  const auto dnn = Shared();
  CompileOptions options = ByRule({"cudnn", "kernel"});
  for (const std::string_view name :
       {"conv_amax_f8e4m3", "dgrad_relu_f16", "batch_norm_add_relu_mask_f16"}) {
    const auto c = std::ranges::find(AllCases(), name, &Case::name);
    ASSERT_NE(c, AllCases().end()) << name;
    for (const bool strict : {false, true}) {
      options.strict_numerics = strict;
      ASSERT_OK_AND_ASSIGN(const Executable executable,
                           dnn->Compile(Parse(c->text), options));
      EXPECT_EQ(c->CheckRunsOn("cudnn", executable).ok(), !strict)
          << executable.Explain();
    }
  }
}

TEST(DescribedGpuTest, ShortColumnsThatAlsoStoreTheirTermsAreReadInVectors) {
  CudnnSupport dnn(FindKnownGpu("h200")->description);
  ASSERT_OK(dnn.Init());
  ASSERT_OK_AND_ASSIGN(const auto plans, ListPlans(dnn.target(), Parse(R"(
    input x: bf16[16,196,256]
    input dy: bf16[16,196,256]
    output g = relu_backward(dy, x)
    output sum = reduce_sum(g, axes=[1]))"),
                                                   ByRule({"fusion"})));
  EXPECT_EQ(plans[0].knobs.at(0), 8) << plans[0].ToString();
}

TEST(DescribedGpuTest, EveryEngineHasARangeOfAlgorithmIds) {
  CudnnSupport dnn(FindKnownGpu("h200")->description);
  ASSERT_OK(dnn.Init());
  for (const auto& engine : dnn.target().engines) {
    EXPECT_OK(
        dnn::AlgorithmDesc::FromPlan({std::string(engine->name())}, {}, 0));
  }
}

TEST(DescribedGpuTest, SaysWhyAnUpdateIsNotGenerated) {
  const Graph graph = Parse(
      "input x: f32[2097152,1048576]\ninput at: i32[2]\ninput u: f32[1,4]\n"
      "output y = dynamic_update_slice(x, at, u)");
  EXPECT_ERROR(MakeFusionEngine({}, nullptr)->Propose(AsPiece(graph), {}),
               kUnimplemented, "too many blocks");
}

TEST(DescribedGpuTest, SaysWhyAnOpIsDecomposed) {
  const Graph graph = Parse(
      "input x: f64[4,8]\ninput s: f64[8]\ninput r: f64[4,1]\n"
      "dx, ds = rms_norm_backward(x, x, s, r)\noutput dx\noutput ds");
  EXPECT_THAT(Described()->Compile(graph, ByRule()).value().Explain(),
              testing::HasSubstr(
                  "rms_norm_backward runs as its decomposition; "
                  "kernel_row_norm: has no f64 kernel; cudnn: has no f64"));
}

TEST(DescribedGpuTest, AKnownFaultGivesAFallbackWithItsReasonOrAStrictRefusal) {
  const Graph graph = Parse(
      "input x: bf16[1,8,8,16,16]\ninput w: bf16[8,8,3,3,3]\noutput y = "
      "conv(x, w)");
  const auto dnn = Described();
  Target target = {dnn->target().device};
  // The loaded cuDNN, under the errata of 9.14.
  target.engines.push_back(std::make_unique<Screened>(
      *dnn->target().FindEngine("cudnn"), [](const Piece& piece) {
        return cudnn::CheckErrata({91400, 90}, piece, {.id = -1});
      }));
  ASSERT_OK_AND_ASSIGN(const NvrtcApi* const nvrtc, Import<NvrtcApi>());
  target.engines.push_back(
      MakeFusionEngine(target.device, NvrtcBuilder(*nvrtc, 90, nullptr)));
  target.engines.push_back(MakePlainEngine(NvrtcBuilder(*nvrtc, 90, nullptr)));
  CompileOptions options = ByRule();
  EXPECT_THAT(Compile(target, graph, options).value().Explain(),
              testing::AllOf(
                  testing::HasSubstr("a fallback, with 0 bytes of workspace"),
                  testing::HasSubstr(
                      "not cudnn: known fault: 3-D convolution in bf16")));
  options.strict = true;
  EXPECT_ERROR(Compile(target, graph, options), kUnimplemented,
               "known fault: 3-D");
}

TEST(DescribedGpuTest, TheBackwardOfAReluNetworkIsAKnownFault) {
  const auto dnn = Described();
  const auto ask = [&](std::string_view call) {
    const Graph graph = Parse(absl::StrCat(
        "input x: f32[5,3,4]\ninput p: f32[40]\ninput dy: f32[5,3,4]\n", call));
    return dnn->target()
        .FindEngine("cudnn_legacy")
        ->Propose(AsPiece(graph), {});
  };
  EXPECT_ERROR(ask("output dx = rnn_backward(dy, x, p, mode=relu, hidden=4)"),
               kUnimplemented, "known fault");
  EXPECT_ERROR(ask("output dx = rnn_backward(dy, x, p, mode=tanh, hidden=4)"),
               kUnimplemented, "only on a real GPU");
  EXPECT_ERROR(ask("output y = rnn(x, p, mode=relu, hidden=4)"), kUnimplemented,
               "only on a real GPU");
}

TEST(DescribedGpuTest, ItsExecutablesRunNowhereElse) {
  ASSERT_OK_AND_ASSIGN(
      const Executable executable,
      Described()->Compile(Parse("input x: f32\noutput y = neg(x)"), ByRule()));
  StreamExecutor* const host =
      host::GetHostPlatform().ExecutorForDevice(0).value();
  EXPECT_ERROR(executable.Run(**host->CreateStream(), {}, {}),
               kFailedPrecondition, "described");
  EXPECT_ERROR(host->AsDnn()->Load(executable.Serialize(), {.strict = true}),
               kFailedPrecondition, "NVIDIA H200");
  EXPECT_OK(Described()->Load(executable.Serialize(), {.strict = true}));
  EXPECT_THAT(Described("a100")
                  ->Load(executable.Serialize(), {.cache_directory = ""})
                  .value()
                  .why_recompiled(),
              testing::HasSubstr("not for \"NVIDIA A100"));
}

}  // namespace
}  // namespace sednn::gpu
