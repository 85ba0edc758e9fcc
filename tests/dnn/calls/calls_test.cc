// Descriptors, and the calls that launch at once.
#include <cmath>
#include <thread>

#include "absl/hash/hash.h"
#include "absl/strings/str_replace.h"
#include "proto/dnn.pb.h"
#include "tests/harness/call_test.h"

namespace sednn::dnn {
namespace {

using testing::ElementsAre;
using Half = Eigen::half;

TEST(DescriptorsTest, GiveTheirDerivedLists) {
  const auto tensor =
      TensorDescriptor::For(DataType::kHalf, {2, 3, 4}, {1, 2, 0});
  EXPECT_THAT(tensor.GetLogicalStrides(), ElementsAre(12, 1, 3));
  EXPECT_THAT(tensor.GetPhysicalDimensionsMajorToMinor(), ElementsAre(2, 4, 3));
  EXPECT_THAT(tensor.GetPhysicalStridesMajorToMinor(), ElementsAre(12, 3, 1));
  EXPECT_ERROR(TensorDescriptor::For(DataType::kHalf, {2, 3}, {1, 7}).status(),
               kInvalidArgument, "each of 2 axes once");

  const auto matmul = MatmulTensorDescriptor::For(DataType::kHalf, {2, 5, 3, 8},
                                                  {3, 2, 1, 0}, {0, 2}, {3});
  EXPECT_THAT(matmul.GetCudnnCompatibleDimensions(true),
              ElementsAre(2, 3, 5, 8));
  EXPECT_THAT(matmul.GetCudnnCompatibleStrides(false),
              ElementsAre(120, 8, 1, 24));
  EXPECT_ERROR(
      MatmulTensorDescriptor::For(DataType::kHalf, {2, 3}, {1, 0}, {0}, {0})
          .AsOperand(true)
          .status(),
      kInvalidArgument, "distinct");

  const BatchDescriptor batch = Batch({2, 8, 3, 5}, DataLayout::kBatchYXDepth);
  EXPECT_THAT(batch.full_dims(DataLayout::kYXDepthBatch),
              ElementsAre(3, 5, 8, 2));
  EXPECT_THAT(batch.full_strides(DataLayout::kBatchDepthYX),
              ElementsAre(120, 1, 40, 8));
  EXPECT_THAT(Batch({2, 8, 3, 5}, DataLayout::kBatchDepthYX4)
                  .vectorized_strides(DataLayout::kBatchDepthYX, 4, 1),
              ElementsAre(30, 15, 5, 1));
  EXPECT_EQ(batch.NodesAcrossFeatureMaps(), 120);
}

TEST(DescriptorsTest, HaveXlasBytes) {
  using namespace std::string_literals;
  EXPECT_EQ(Filter({8, 4, 3}, FilterLayout::kYXInputOutput)
                .ToProto(DataType::kBF16)
                .SerializeAsString(),
            "\x0a\x03\x08\x04\x03\x10\x07\x20\x04");
  EXPECT_EQ(Batch({1, 2, 3}, DataLayout::kYXDepthBatch)
                .ToProto(DataType::kFloat)
                .SerializeAsString(),
            "\x0a\x03\x01\x02\x03\x18\x00"s);
  EXPECT_EQ(ConvolutionDescriptor(1)
                .set_zero_padding_width(2)
                .set_convolution_not_crosscorr(true)
                .ToProto()
                .SerializeAsString(),
            "\x0a\x01\x02\x12\x01\x01\x1a\x01\x01\x28\x01\x30\x01");
  EXPECT_EQ(
      AlgorithmConfig(AlgorithmDesc(5, false), 0).ToProto().SerializeAsString(),
      "\x0a\x02\x08\x05\x18\x00"s);
}

TEST(DescriptorsTest, EqualAlgorithmsHashEqually) {
  EXPECT_EQ(AlgorithmDesc(3, true, 64), AlgorithmDesc(3, false));
  EXPECT_EQ(absl::HashOf(AlgorithmDesc(3, true, 64)),
            absl::HashOf(AlgorithmDesc(3, false)));
}

class BatchNormTest : public CallTest {
 protected:
  static std::string Text(std::string_view rest) {
    return absl::StrReplaceAll(
        absl::StrCat(
            "input x: f16[3,8,2,2] $X; input z: f16[3,8,2,2] $X; input s: "
            "f32[8]; input b: f32[8]; input m: f32[8]; input v: f32[8];",
            rest),
        {{"$X", "strides[32,1,16,8]"}});
  }

  BatchDescriptor x_ =
      Batch({3, 8, 2, 2}, DataLayout::kBatchYXDepth).set_value_max(0.5);
  BatchDescriptor channels_ = Batch({1, 8, 1, 1});
};

TEST_F(BatchNormTest, TrainingUpdatesRunningStatisticsInPlace) {
  for (const double factor : {0.25, 0.5, 1.0}) {
    const std::string old = factor == 1 ? "running_mean=s, running_variance=s"
                                        : "running_mean=m, running_variance=v";
    EXPECT_OK(Check(
        Text(absl::StrCat(
            "n, mean, r, m2, v2 = batch_norm(x, s, b, epsilon=0.01, momentum=",
            factor, ", ", old,
            "); output y = relu(add(n, z)) $X; output mean; output r; output "
            "m2 aliases m; output v2 aliases v")),
        [&](Ports& p) {
          return dnn_->DoBatchNormalizationForward(
              stream_.get(), *p.Typed<Half>("x"), *p.Typed("s"), *p.Typed("b"),
              {}, {}, *p.Typed<Half>("z"), x_, channels_, 0.01, factor,
              ActivationMode::kRelu, p.Typed<Half>("y"), p.Typed("m"),
              p.Typed("v"), p.Typed("mean"), p.Typed("r"), true, nullptr,
              scratch_.get());
        },
        factor == 1 ? Data{{"m", {NAN}}, {"v", {NAN}}} : Data()))
        << factor;
  }
}

TEST_F(BatchNormTest, InferenceAndTrainingWithoutStatisticsWriteOnlyY) {
  for (const bool training : {false, true}) {
    EXPECT_OK(Check(
        Text(absl::StrCat(
            "n = ",
            training ? "batch_norm(x, s, b"
                     : "batch_norm_inference(x, s, b, m, v",
            ", epsilon=0.01); output y = max(min(n, 0.5), -0.5) $X")),
        [&](Ports& p) {
          return dnn_->DoBatchNormalizationForward(
              stream_.get(), *p.Typed<Half>("x"), *p.Typed("s"), *p.Typed("b"),
              *p.Typed("m"), *p.Typed("v"), {}, x_, channels_, 0.01, 0.1,
              ActivationMode::kBandPass, p.Typed<Half>("y"), nullptr, nullptr,
              nullptr, nullptr, training, nullptr, nullptr);
        },
        {{"v", {0.5, 2, 3}}}, /*alignment=*/4));
  }
}

TEST_F(BatchNormTest, TheBackwardNeedsNoReserveSpaceOrAllocator) {
  const std::pair<ActivationMode, const char*> modes[] = {
      {ActivationMode::kNone, "identity(dy)"},
      {ActivationMode::kRelu, "relu_backward(dy, z)"},
      {ActivationMode::kRelu6, "relu_backward(dy, z, upper=6)"},
      {ActivationMode::kReluX, "relu_backward(dy, z, upper=0.5)"},
      {ActivationMode::kBandPass,
       "relu_backward(dy, z, lower=-0.5, upper=0.5)"},
      {ActivationMode::kSigmoid, "mul(dy, mul(z, sub(1, z)))"},
      {ActivationMode::kTanh, "mul(dy, sub(1, mul(z, z)))"},
      {ActivationMode::kElu, "select(cmp_gt(z, 0), dy, mul(dy, add(z, 1)))"}};
  for (const auto& [mode, slope] : modes) {
    EXPECT_OK(Check(
        Text(absl::StrCat("input dy: f16[3,8,2,2] $X; output dz = ", slope,
                          " $X; dx, ds, db = batch_norm_backward(dz, x, s, m, "
                          "v); output dx $X; output ds; output db")),
        [&, mode = mode](Ports& p) {
          return dnn_->DoBatchNormalizationBackward(
              stream_.get(), *p.Typed<Half>("dy"), *p.Typed<Half>("x"),
              *p.Typed("s"), {}, *p.Typed("m"), *p.Typed("v"),
              *p.Typed<Half>("z"), x_, channels_, 0.01, mode,
              p.Typed<Half>("dx"), p.Typed("ds"), p.Typed("db"),
              p.Typed<Half>("dz"), nullptr, nullptr);
        },
        {{"z", {0, 0.25, -0.25, 0.75, -0.75, 7, 1}}}))
        << slope;
  }
}

using PoolingTest = CallTest;

TEST_F(PoolingTest, AMaximumIgnoresNanUnlessAsked) {
  PoolingDescriptor pool(1);
  pool.set_window_width(2).set_horizontal_stride(2).set_horizontal_padding(1);
  const DeviceAddressBase x = Upload({-1, NAN, -3, -4});
  const DeviceAddressBase y = Allocate(12);
  const DeviceAddressBase dx = Allocate(16);
  const auto forward = [&] {
    return dnn_->DoPoolForward(DataType::kFloat, stream_.get(), pool,
                               Batch({1, 1, 4}), x, Batch({1, 1, 3}), y,
                               nullptr);
  };
  ASSERT_OK(forward());
  EXPECT_THAT(Download(y), ElementsAre(-1, -3, -4));
  ASSERT_OK(dnn_->DoPoolBackward(DataType::kFloat, stream_.get(), pool,
                                 Batch({1, 1, 4}), x, Batch({1, 1, 3}), y,
                                 Upload({5, 6, 7}), dx, nullptr));
  EXPECT_THAT(Download(dx), ElementsAre(5, 0, 6, 7));
  pool.set_propagate_nans(true);
  ASSERT_OK(forward());
  EXPECT_THAT(Download(y), ElementsAre(-1, testing::IsNan(), -4));
  pool.set_window_width(0);
  EXPECT_ERROR(forward(), kInvalidArgument, "window");
}

TEST_F(PoolingTest, AnAverageLeavesPaddingOut) {
  PoolingDescriptor pool(1);
  pool.set_pooling_mode(PoolingMode::kAverage)
      .set_window_width(2)
      .set_horizontal_padding(1);
  const BatchDescriptor x = Batch({1, 4, 2}, DataLayout::kBatchDepthYX4);
  const BatchDescriptor y = Batch({1, 4, 3}, DataLayout::kBatchDepthYX4);
  const DeviceAddressBase means = Allocate(12);
  ASSERT_OK(dnn_->DoPoolForward(DataType::kInt8, stream_.get(), pool, x,
                                Upload<int8_t>({1, 2, 127, -9, 2, 3, 127, 1}),
                                y, means, nullptr));
  EXPECT_THAT(Download<int8_t>(means),
              ElementsAre(1, 2, 127, -9, 2, 2, 127, -4, 2, 3, 127, 1));
  const DeviceAddressBase dx = Allocate(16);
  ASSERT_OK(dnn_->DoPoolBackward(DataType::kDouble, stream_.get(), pool,
                                 {.require_determinism = true},
                                 Batch({1, 1, 2}), {}, Batch({1, 1, 3}), {},
                                 Upload<double>({1, 10, 100}), dx, nullptr));
  EXPECT_THAT(Download<double>(dx), ElementsAre(6, 105));
}

TEST_F(CallTest, ACheckFailsForAMissingOrWrongResult) {
  constexpr std::string_view kText = "input x: f32[4]; output y = neg(x)";
  EXPECT_ERROR(Check(kText, [](Ports&) { return absl::OkStatus(); }), kDataLoss,
               "y: ");
  EXPECT_ERROR(
      Check(kText,
            [&](Ports& p) { return stream_->Memcpy(&p["y"], p["x"], 16); }),
      kDataLoss, "y: ");
}

TEST_F(CallTest, LrnDoesNotDivideAlphaByItsWindow) {
  NormalizeDescriptor lrn;
  lrn.set_bias(2).set_range(1).set_alpha(0.5).set_beta(0.75);
  const BatchDescriptor batch = Batch({2, 5, 3}, DataLayout::kYXBatchDepth);
  EXPECT_OK(Check(
      "input x: f32[2,5,3] strides[5,1,10]; input dy: f32[2,5,3] "
      "strides[5,1,10];"
      "output y = lrn(x, radius=1, bias=2, alpha=0.5) strides[5,1,10]; output "
      "dx = lrn_backward(dy, x, radius=1, bias=2, alpha=0.5) strides[5,1,10]",
      [&](Ports& p) {
        RETURN_IF_ERROR(dnn_->DoNormalizeWithDimensions(
            stream_.get(), lrn, batch, *p.Typed("x"), p.Typed("y")));
        return dnn_->DoNormalizeBackwardWithDimensions(
            stream_.get(), lrn, batch, *p.Typed("x"), *p.Typed("y"),
            *p.Typed("dy"), p.Typed("dx"), nullptr);
      }));
  dnn_->NotifyStreamDestroyed(stream_.get());
  EXPECT_ERROR(
      dnn_->DoNormalizeWithDimensions(stream_.get(), lrn, batch, {}, nullptr),
      kInvalidArgument, "is null");
  EXPECT_ERROR(
      dnn_->DoNormalizeWithDimensions(stream_.get(), lrn.set_wrap_around(true),
                                      batch, {}, nullptr),
      kInvalidArgument, "wrap_around");
}

TEST_F(CallTest, ThreadsShareAStreamsScratchMemory) {
  const auto lrn =
      NormalizeDescriptor().set_bias(0).set_alpha(1).set_beta(1);  // 1 / x.
  constexpr int64_t kCalls = 300;
  std::vector<std::jthread> threads;
  for (const float x : {2.0F, 4.0F, 8.0F}) {
    threads.emplace_back(
        [&, x, input = DeviceAddress<float>(Upload({x, x, x, x})),
         outputs = DeviceAddress<float>(Allocate(16 * kCalls))] {
          for (int64_t i = 0; i < kCalls; ++i) {
            DeviceAddress<float> output = outputs.GetSlice(4 * i, 4);
            ASSERT_OK(dnn_->DoNormalizeWithDimensions(
                stream_.get(), lrn, Batch({1, 1, 4}), input, &output));
          }
          EXPECT_THAT(Download(outputs),
                      testing::Each(testing::FloatNear(1 / x, 1e-6)));
        });
  }
}

TEST_F(CallTest, ATransformScalesAndChangesLayoutAndType) {
  const DeviceAddressBase x = Upload({1, 2, 3, 4, 5, 6, 7, 300});
  DeviceAddressBase y = Allocate(8);
  const auto transform = [&](const BatchDescriptor& to, DataType type,
                             float scale) {
    return dnn_->DoTransformTensor(stream_.get(), Batch({1, 4, 2}),
                                   DataType::kFloat, x, to, type, scale, &y);
  };
  ASSERT_OK(transform(Batch({1, 4, 2}, DataLayout::kBatchDepthYX4),
                      DataType::kInt8, 0.5));
  EXPECT_THAT(Download<int8_t>(y), ElementsAre(0, 2, 2, 4, 1, 2, 3, 127));
  EXPECT_ERROR(transform(Batch({1, 2, 4}), DataType::kInt8, 1),
               kInvalidArgument, "has dims [1,2,4]");
  EXPECT_ERROR(transform(Batch({1, 4, 2}), DataType::kComplexFloat, 1),
               kInvalidArgument, "DataType 5");
  EXPECT_ERROR(transform(Batch({1, 4, 2}, static_cast<DataLayout>(9)),
                         DataType::kInt8, 1),
               kInvalidArgument, "layout 9");
  EXPECT_ERROR(transform(Batch({1LL << 40, 1LL << 40, 2}), DataType::kInt8, 1),
               kInvalidArgument, "limit");
}

}  // namespace
}  // namespace sednn::dnn
