// Which scheme a piece gets, and how its kernel is launched.
#include "cuda/codegen/engines.h"
#include "cuda/codegen/scheme.h"
#include "cuda/runtime/gpu_descriptions.h"
#include "tests/harness/harness.h"

namespace sednn::gpu {
namespace {

Piece PieceOf(std::string_view text, int alignment = kFullAlignment) {
  const Graph graph = Parse(text);
  return {graph, std::vector<int>(graph.ports().size(), alignment)};
}

// It builds no kernel, but leaves each source in `sources`.
std::unique_ptr<Engine> FusionFor(std::string_view gpu,
                                  KernelSources* sources = nullptr) {
  return MakeFusionEngine(
      FindKnownGpu(gpu)->description,
      [sources](const Piece& piece, const KernelSource& source,
                std::string_view) {
        if (sources != nullptr) sources->push_back(source);
        return MakeKernelStep(nullptr, {}, CallOf(piece, source, nullptr));
      });
}

bool Stages(std::string_view gpu, const Piece& piece) {
  return std::ranges::count(FusionFor(gpu)->Propose(piece, {}).value(),
                            static_cast<int64_t>(SchemeId::kStagedRows),
                            &Plan::id) > 0;
}

constexpr std::string_view kSoftmax =
    "input x: bf16[512,131072]\noutput y = softmax(x)";

TEST(SchemesTest, ALongSoftmaxTakesATensorMapAndACluster) {
  KernelSources sources;
  const auto engine = FusionFor("h200", &sources);
  const Piece piece = PieceOf(kSoftmax);
  ASSERT_OK_AND_ASSIGN(const auto plans, engine->Propose(piece, {}));
  ASSERT_OK_AND_ASSIGN(const auto step, engine->Build(piece, plans[0], ""));
  ASSERT_EQ(sources.size(), 1);
  const LaunchDimensions& grid = sources[0].dimensions;
  EXPECT_EQ(sources[0].maps.size(), 1);
  EXPECT_GT(grid.cluster, 1);
  EXPECT_EQ(grid.blocks, 512 * grid.cluster);
  EXPECT_EQ(grid.shared_bytes * grid.cluster, 2 * 131072);
  EXPECT_EQ(step->shared_memory_size(), grid.shared_bytes);
  EXPECT_ERROR(FusionFor("a100")->Build(piece, plans[0], ""), kUnimplemented,
               "sm_90");
}

TEST(SchemesTest, RowsAreStagedOnlyWhereThatCanWorkAndSavesReads) {
  EXPECT_TRUE(Stages("h200", PieceOf(kSoftmax)));
  EXPECT_FALSE(Stages("a100", PieceOf(kSoftmax)));
  EXPECT_FALSE(Stages("h200", PieceOf(kSoftmax, /*alignment=*/2)));
  EXPECT_FALSE(
      Stages("h200", PieceOf("input x: f32[8,2,128,128]\ninput s: "
                             "f32[2]\noutput y = batch_norm(x, s, s)")));
  for (const std::string_view text :
       {"input x: bf16[512,131073]\noutput y = softmax(x)",
        "input x: bf16[512,131072] strides[1,512]\noutput y = softmax(x)",
        "input x: bf16[512,65536]\noutput y = softmax(x)",
        "input x: bf16[8,4194304]\noutput y = softmax(x)",
        "input x: bf16[512,131072]\noutput y = reduce_sum(x, axes=[1])"})
    EXPECT_FALSE(Stages("h200", PieceOf(text))) << text;
}

TEST(SchemesTest, AScatterAddsAtomicallyUnlessACopyInF32CostsMore) {
  const auto varies = [](std::string_view type, int rows) {
    const Piece piece = PieceOf(absl::StrFormat(
        "input x: %1$s[%2$d,512]\ninput i: i64[999]\ninput u: %1$s[999,512]\n"
        "output y = scatter_add(x, i, u)",
        type, rows));
    const std::vector<Plan> plans =
        FusionFor("h200")->Propose(piece, {}).value();
    EXPECT_TRUE(plans.back().deterministic);
    return !plans[0].deterministic;
  };
  EXPECT_TRUE(varies("f32", 100'000));
  EXPECT_TRUE(varies("bf16", 1'000));
  EXPECT_FALSE(varies("bf16", 100'000));
  EXPECT_FALSE(varies("i64", 1'000));
}

TEST(SchemesTest, AShortRowTakesOnlyAPartOfAWarp) {
  KernelSources sources;
  const auto engine = FusionFor("h200", &sources);
  const Piece piece = PieceOf("input x: bf16[65536,32]\noutput y = softmax(x)");
  ASSERT_OK_AND_ASSIGN(const auto plans, engine->Propose(piece, {}));
  EXPECT_OK(engine->Build(piece, plans[0], ""));
  const LaunchDimensions& grid = sources.at(0).dimensions;
  EXPECT_EQ(grid.blocks * grid.threads_per_block, 2 * 65536);
}

TEST(SchemesTest, APlanNeedsItsSchemesKnobsInTheirRanges) {
  const auto engine = FusionFor("h200");
  const Piece piece = PieceOf("input x: f32[64,64]\noutput y = exp(x)");
  using Knobs = std::map<int64_t, int64_t>;
  for (const Knobs& knobs : {Knobs{{0, 4}}, Knobs{{0, 4}, {3, 2}}})
    EXPECT_OK(engine->Build(piece, {.id = 0, .knobs = knobs}, ""));
  for (const Knobs& knobs :
       {Knobs{}, Knobs{{0, 3}}, Knobs{{0, 32}}, Knobs{{3, 2}},
        Knobs{{0, 4}, {1, 32}}, Knobs{{0, 4}, {3, 8}}}) {
    EXPECT_ERROR(engine->Build(piece, {.id = 0, .knobs = knobs}, ""),
                 kUnimplemented, "no such plan");
  }
  EXPECT_ERROR(engine->Build(piece, {.id = 99}, ""), kUnimplemented,
               "no such plan");
}

}  // namespace

}  // namespace sednn::gpu
