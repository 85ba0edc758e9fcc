// The kernels that the engine "hopper" writes. NVRTC needs no GPU.
#include <set>

#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/synchronization/mutex.h"
#include "cuda/codegen/engines.h"
#include "cuda/cuda_dnn.h"
#include "cuda/jit/nvrtc.h"
#include "cuda/runtime/gpu_descriptions.h"
#include "dnn/compiler/compiler.h"
#include "support/status.h"
#include "tests/conformance/attention_options.h"
#include "tests/conformance/cases/cases.h"
#include "tests/harness/harness.h"

namespace sednn::gpu {
namespace {

// The kernels of the engine's first plan for each piece of the graph.
KernelSources HopperKernels(const Graph& graph) {
  const DeviceDescription device = FindKnownGpu("h200")->description;
  KernelSources kernels;
  absl::Mutex mutex;
  const KernelBuilder collect = [&](const Piece&, const KernelSource& source,
                                    std::string_view) {
    const absl::MutexLock lock(mutex);
    kernels.push_back(source);
    return MakeKernelStep(nullptr, DeviceCode{}, {});
  };
  Target target = {device};
  target.engines.push_back(MakeHopperEngine(device, collect));
  target.engines.push_back(MakeFusionEngine(device, collect));
  EXPECT_OK(Compile(target, graph, ByRule()));
  return kernels;
}

Graph Training(std::string_view q, std::string_view k, std::string_view options,
               std::string_view inputs = "") {
  return Parse(absl::StrReplaceAll(
      absl::StrCat(Inputs("q do", q), Inputs("k v", k), inputs,
                   "o, lse = attention(q, k, v", options,
                   "); dq, dk, dv = attention_backward(do, q, k, v, o, lse",
                   options, "); ", Outputs("o dq dk dv")),
      {{"; ", "\n"}}));
}

constexpr std::string_view kOneMaskedQuery = R"(
    input q: bf16[1,12,128,64]
    input m: bool[1,1,128,128]
    output o = attention(q, q, q, mask=m))";

TEST(DescribedHopperTest, ASmallForwardWithAMaskIsOneKernel) {
  EXPECT_EQ(HopperKernels(Parse(kOneMaskedQuery)).size(), 1);
}

// Either costs much speed, and neither is an error to the assembler.
TEST(DescribedHopperTest, NoKernelSpillsOrSerializesItsProducts) {
  const NvrtcApi nvrtc;  // The shared one optimizes less.
  std::vector<Graph> graphs = {
      Training("bf16[2,32,8192,128]", "bf16[2,8,8192,128]", ", causal=true"),
      Training("f16[2,16,4096,128]", "f16[2,16,4096,128]",
               ", score_mod={mul(tanh(div(score, 50)), 50)}"),
      Training("bf16[2,32,4096,64]", "bf16[2,32,4096,64]", ", alibi=true")};
  for (const std::string_view words :
       {"long d256 kv_lengths", "long d128 mask_mod dropout",
        "d64 packed causal dropout sink", "tiles d64 bias mask",
        "d96 paged forward"})
    graphs.push_back(Parse(AttentionCase(words).text));
  const int of_attention = 2 * static_cast<int>(graphs.size());
  graphs.push_back(Parse(kOneMaskedQuery));
  const std::string operands =
      Inputs("x", "bf16[4096,2048]") + Inputs("w v", "bf16[2048,4096]");
  for (const std::string& text :
       {operands + "output y = mul(swish(matmul(x, w)), matmul(x, v))",
        operands + "input z: bf16[4096,4096]; output d = "
                   "gelu_backward(matmul(x, w), z); output b = reduce_sum(d, "
                   "axes=[0])",
        operands + "input e: bf16[8,2048,4096]; input o: i32[8]; "
                   "output y = grouped_matmul(x, e, o)",
        operands +
            "input e: bf16[8,2048,4096]; input o: i32[8]; input i: i64[8192]; "
            "input z: bf16[4096,4096]; output y = scatter_add(z, i, "
            "grouped_matmul(gather(x, i), e, o))",
        operands + "h = reshape(matmul(x, w), dims=[4096,32,128]); "
                   "output y = add(h, concatenate(slice(h, start=[0,0,64]), "
                   "slice(h, end=[4096,32,64]), axis=2))",
        operands + "output y = matmul(x, w); output s = reduce_sum(convert(y, "
                   "to=f32), axes=[1])",
        std::string("input a: f8e4m3[4096,4096]; input s: f32[4096,1]; "
                    "p = matmul(a, transpose(a, order=[1,0])); "
                    "output y = convert(mul(p, s), to=bf16)")})
    graphs.push_back(Parse(absl::StrReplaceAll(text, {{"; ", "\n"}})));
  int checked = 0;
  for (const Graph& graph : graphs) {
    for (const KernelSource& kernel : HopperKernels(graph)) {
      std::string report;
      ASSERT_OK(
          CompileToCubin(nvrtc, kernel.text, 90, kernel.approximates, &report));
      checked += kernel.dimensions.shared_bytes > 0;
      EXPECT_TRUE(absl::StrContains(
                      report, " 0 bytes stack frame, 0 bytes spill stores") &&
                  !absl::StrContains(report, "Performance Loss"))
          << report << kernel.text;
    }
  }
  EXPECT_GE(checked, of_attention + 7);
}

// Much shorter lengths prefer other tilings, and much longer ones 64-bit
// indices.
TEST(DescribedHopperTest, ANewLengthCompilesNothing) {
  const auto texts = [](int length, std::string_view options) {
    const std::string type = absl::StrCat("bf16[1,16,", length, ",128]");
    std::set<std::string> all;
    for (const KernelSource& kernel : HopperKernels(
             Training(type, type, options,
                      absl::StrCat("input state: i64[2]; input ids: i32[",
                                   length, "]; input bias: bf16[16,", length,
                                   ",", length, "]; "))))
      all.insert(kernel.text);
    return all;
  };
  for (const std::string_view options :
       {", causal=true", ", bias=bias, dropout=0.1, state=state",
        ", aux0=ids, mask_mod={cmp_eq(lookup(aux0, query), lookup(aux0, "
        "key))}"}) {
    const std::set<std::string> first = texts(4600, options);
    for (const int length : {5000, 6144, 8200})
      EXPECT_TRUE(texts(length, options) == first)
          << options << " at " << length;
  }
}

TEST(DescribedHopperTest, NeighboursShareAKernelAndAnOddOperandOneCopy) {
  CudnnSupport dnn(FindKnownGpu("h200")->description);
  ASSERT_OK(dnn.Init());
  const auto steps = [&](std::string_view text) {
    std::vector<std::string> all;
    const Executable executable =
        Compile(dnn.target(), Parse(text), ByRule({"hopper", "fusion"}))
            .value();
    for (const PieceReport& piece : executable.pieces())
      all.push_back(absl::StrJoin(piece.ops, "+"));
    return all;
  };
  EXPECT_THAT(steps(R"(
    input x: bf16[2048,512]
    input a: bf16[512,512]
    input b: bf16[512,128]
    input c: bf16[512,128]
    output q = matmul(x, a)
    output k = matmul(x, b)
    output v = matmul(x, c))"),
              testing::ElementsAre("matmul+matmul+matmul"));
  EXPECT_THAT(steps(R"(
    input dy: bf16[2,1024,5001]
    input x: bf16[2048,256]
    input w: bf16[5001,256]
    output dx = matmul(dy, w)
    rows = reshape(dy, dims=[2048,5001])
    output dw = matmul(transpose(rows, order=[1,0]), x))"),
              testing::ElementsAre("pad", "matmul", "matmul"));
  EXPECT_THAT(steps(R"(
    input x: bf16[512,256]
    input w: bf16[4,256,512]
    input o: i32[4]
    input i: i64[2048]
    input m: bool[2048,1]
    p = grouped_matmul(select(m, 0, gather(x, i)), w, o)
    output y = mul(swish(slice(p, end=[2048,256])), slice(p, start=[0,256])))"),
              testing::ElementsAre(
                  "select", "gather+grouped_matmul+grouped_matmul+swish+mul"));
  // One that is computed is stored only with its padding.
  EXPECT_THAT(steps(R"(
    input x: bf16[2048,5001]
    input w: bf16[5001,256]
    dy = exp(x)
    output db = reduce_sum(dy, axes=[0])
    output dx = matmul(dy, w))"),
              testing::ElementsAre("exp+pad", "reduce_sum", "matmul"));
}

TEST(DescribedHopperTest, LeavesADeterministicBiasGradientToCudnn) {
  CudnnSupport dnn(FindKnownGpu("h200")->description);
  ASSERT_OK(dnn.Init());
  CompileOptions options = ByRule();
  options.deterministic = true;
  ASSERT_OK_AND_ASSIGN(
      const auto plans,
      ListPlans(dnn.target(),
                Parse(AttentionCase("tiles d64 bias mask given_lse").text),
                options));
  EXPECT_EQ(plans[0].engine, "cudnn");
}

TEST(DescribedHopperTest, TakesEveryPairOfOptionsButThese) {
  constexpr std::string_view kLeft[] = {"f64", "f8e4m3", "keep", "mixed_heads",
                                        "paged"};
  CudnnSupport dnn(FindKnownGpu("h200")->description);
  ASSERT_OK(dnn.Init());
  for (const Case& c : AttentionPairs()) {
    const bool left = absl::StrContains(c.text, "input q: f32") ||
                      std::ranges::any_of(kLeft, [&](std::string_view word) {
                        return absl::StrContains(c.name, word);
                      });
    if (left || c.deterministic) continue;
    ASSERT_OK_AND_ASSIGN(const auto plans,
                         ListPlans(dnn.target(), Parse(c.text),
                                   ByRule({"hopper", "fusion", "kernel"})));
    EXPECT_EQ(plans[0].engine, "hopper") << c.name;
  }
}

}  // namespace

}  // namespace sednn::gpu
