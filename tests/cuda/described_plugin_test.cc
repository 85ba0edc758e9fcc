// The graphs that XLA's calls become must be forms that cuDNN takes whole.
#include "absl/strings/str_join.h"
#include "cuda/cuda_dnn.h"
#include "cuda/runtime/gpu_descriptions.h"
#include "tests/harness/call_test.h"

namespace sednn::dnn {
namespace {

using testing::Contains;
using testing::ElementsAre;
using testing::StartsWith;

constexpr DataType kHalf = DataType::kHalf;

class DescribedPluginTest : public testing::Test {
 protected:
  void SetUp() override { ASSERT_OK(dnn_.Init()); }

  // As "cudnn conv+add".
  static std::vector<std::string> Steps(const Executable& executable) {
    std::vector<std::string> steps;
    for (const PieceReport& piece : executable.pieces())
      steps.push_back(
          absl::StrCat(piece.plan.engine, " ", absl::StrJoin(piece.ops, "+")));
    return steps;
  }
  std::vector<std::string> Steps(const absl::StatusOr<Graph>& graph) const {
    return Steps(dnn_.Compile(graph.value(), ByRule()).value());
  }

  gpu::CudnnSupport dnn_{gpu::FindKnownGpu("h200")->description};
  BatchDescriptor x_ = Batch({32, 64, 28, 28}, DataLayout::kBatchYXDepth);
  FilterDescriptor w_ = Filter({64, 64, 3, 3}, FilterLayout::kOutputYXInput);
  BatchDescriptor bias_ = Batch({1, 64, 1, 1});
  ConvolutionDescriptor same_ =
      ConvolutionDescriptor().set_zero_padding_height(1).set_zero_padding_width(
          1);
};

TEST_F(DescribedPluginTest, Convolutions) {
  EXPECT_THAT(Steps(ConvProblem{ConvolutionKind::BACKWARD_DATA, kHalf, kHalf,
                                x_, w_, x_, same_}
                        .ToGraph()),
              ElementsAre("cudnn conv_dgrad"));
  EXPECT_THAT(Steps(ConvProblem{ConvolutionKind::BACKWARD_FILTER, kHalf, kHalf,
                                x_, w_, x_, same_}
                        .ToGraph()),
              ElementsAre("cudnn conv_wgrad"));
  EXPECT_THAT(Steps(FusedConvProblem{ConvolutionKind::FORWARD, kHalf, kHalf,
                                     kHalf, 1, 1, 0, x_, w_, bias_, x_, same_,
                                     ActivationMode::kRelu}
                        .ToGraph()),
              ElementsAre("cudnn conv+add+add+relu"));
  EXPECT_THAT(Steps(FusedConvProblem{ConvolutionKind::FORWARD, kHalf, kHalf,
                                     kHalf, 2, 3, 0, x_, w_, bias_, x_, same_,
                                     ActivationMode::kElu}
                        .ToGraph()),
              Contains(StartsWith("cudnn conv")));
  EXPECT_THAT(
      Steps(GraphConvProblem{
          ConvolutionKind::FORWARD_GRAPH, DataType::kF8E4M3FN, kHalf, x_, w_,
          x_, same_, "1:[f32]conv();2:[f32]scale(1);3:[f8e4m3fn]scale(2);"}
                .ToGraph()),
      ElementsAre(StartsWith("cudnn conv")));
  x_.set_layout(DataLayout::kBatchDepthYX32);
  w_.set_layout(FilterLayout::kOutputInputYX32_CudnnReordered);
  EXPECT_THAT(
      Steps(FusedConvProblem{ConvolutionKind::FORWARD, DataType::kInt8,
                             DataType::kFloat, DataType::kInt8, 0.5, 0, 0, x_,
                             w_, bias_, x_, same_, ActivationMode::kRelu}
                .ToGraph()),
      Contains(StartsWith("cudnn conv")));
}

TEST_F(DescribedPluginTest, MatmulsAndNorms) {
  EXPECT_THAT(
      Steps(FusedMatmulProblem{kHalf, kHalf, kHalf, false, true, 512, 256, 128,
                               128, 128, 256, ActivationMode::kGeluExact}
                .ToGraph()),
      ElementsAre("cudnn matmul+add+gelu"));
  const auto x = TensorDescriptor::For(kHalf, {512, 768, 1, 1}, {3, 2, 1, 0});
  const auto scale = TensorDescriptor::For(kHalf, {1, 768, 1, 1}, {3, 2, 1, 0});
  RunnerList<NormRunner> runners;
  ASSERT_OK(dnn_.GetNormRunners(nullptr, NormKind::LAYER_FWD_INFER, 1e-5, x,
                                scale, x, scale, {}, {}, {}, {}, {}, false,
                                {.require_determinism = true}, &runners));
  std::vector<std::vector<std::string>> all;
  for (const auto& runner : runners) all.push_back(Steps(runner->executable()));
  EXPECT_THAT(all, Contains(ElementsAre("cudnn layer_norm")));
  EXPECT_THAT(all, Contains(ElementsAre("fusion layer_norm")));
}

// Without TF32, cuDNN does not take this product, and the cover is another.
TEST_F(DescribedPluginTest, ARunnerRebuildsUnderTheOptionsThatListedIt) {
  constexpr DataType kFloat = DataType::kFloat;
  RunnerList<FusedMatmulRunner> runners;
  ASSERT_OK(dnn_.GetFusedMatmulRunners(
      kFloat, kFloat, kFloat, nullptr, false, false, 512, 512, 512, 512, 512,
      512, ActivationMode::kRelu, /*use_fallback=*/true, {.allow_tf32 = false},
      &runners));
  ASSERT_OK_AND_ASSIGN(
      const auto rebuilt,
      dnn_.FusedMatmulRunnerFromDesc(
          nullptr, *runners.at(0)->ToAlgorithmDesc(), kFloat, kFloat, kFloat,
          false, false, 512, 512, 512, 512, 512, 512, ActivationMode::kRelu));
  EXPECT_EQ(Steps(rebuilt->executable()), Steps(runners[0]->executable()));
  EXPECT_EQ(rebuilt->ToString(), runners[0]->ToString());
}

TEST_F(DescribedPluginTest, Attention) {
  const auto operand = [](int64_t contracting) {
    return MatmulTensorDescriptor::For(kHalf, {2, 512, 8, 64}, {3, 2, 1, 0},
                                       {0, 2}, {contracting});
  };
  const auto result =
      TensorDescriptor::For(kHalf, {2, 8, 512, 64}, {3, 1, 2, 0});
  const auto p = MatmulTensorDescriptor::For(kHalf, {2, 8, 512, 512},
                                             {3, 2, 1, 0}, {0, 1}, {2});
  for (const int64_t segments : {1, 4}) {
    ASSERT_OK_AND_ASSIGN(
        const gpu::CudnnGraph forward,
        gpu::GetCudnnFlashAttentionOperationGraph(
            dnn_, operand(3), operand(3), operand(1), result, {},
            TensorDescriptor::For(DataType::kFloat, {2 * segments, 8, 512},
                                  {2, 1, 0}),
            {}, {}, 0.125, false, {}, FMHAMaskKind::CAUSAL, 0,
            static_cast<int>(segments), nullptr));
    EXPECT_THAT(Steps(*forward.executable()), Contains("hopper attention"));
    EXPECT_TRUE(segments > 1 || forward.executable()->pieces().size() == 1);
    ASSERT_OK_AND_ASSIGN(const gpu::CudnnGraph backward,
                         gpu::GetCudnnFlashAttentionBackwardOperationGraph(
                             dnn_, operand(1), operand(1), p, operand(3),
                             operand(1), result, result, result, {}, {}, {}, {},
                             0.125, false, false, FMHAMaskKind::CAUSAL, false,
                             0, static_cast<int>(segments), nullptr));
    EXPECT_THAT(Steps(*backward.executable()),
                Contains("hopper attention_backward"));
  }
}

TEST_F(DescribedPluginTest, ABlockScaledDotOnAB200) {
  gpu::CudnnSupport b200(gpu::FindKnownGpu("b200")->description);
  ASSERT_OK(b200.Init());
  const auto data =
      TensorDescriptor::For(DataType::kF8E4M3FN, {1, 256, 512}, {2, 1, 0});
  const auto scale =
      TensorDescriptor::For(DataType::kF8E8M0FNU, {1, 256, 16}, {2, 1, 0});
  ASSERT_OK_AND_ASSIGN(const DnnGraph dot, GetCudnnBlockScaledDotOperationGraph(
                                               b200, data, scale, data, scale,
                                               DataType::kBF16, 32, false));
  EXPECT_THAT(
      Steps(*dot.executable()),
      Contains(StartsWith("cudnn block_dequantize+block_dequantize+matmul")));
}

}  // namespace
}  // namespace sednn::dnn
