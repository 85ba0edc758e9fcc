#ifdef SEDNN_HAS_CUDA

#include "cuda/cuda_dnn.h"
#include "cuda/runtime/gpu_descriptions.h"
#include "stream_executor/host/host_platform.h"
#include "tests/frontend/script.h"

namespace sednn::frontend_test {
namespace {

// y = 3 (a - b), whose uids put y first and a last.
gpu::CudnnGraph Difference() {
  Script s;
  const auto a = s.Input({4}, {}), b = s.Input({4}, {});
  const auto y = s.pointwise(s.pointwise(a, b, Mode(fe::PointwiseMode_t::SUB)),
                             s.tensor(3.0f), Mode(fe::PointwiseMode_t::MUL));
  y->set_output(true).set_uid(10);
  b->set_uid(20);
  a->set_uid(30);
  return gpu::CudnnGraph(std::move(s));
}

class CudnnGraphTest : public testing::Test {
 protected:
  Floats ResultOf(const dnn::DnnGraph& graph) {
    Floats y(4), b = {1, 1, 2, 2}, a = {1, 2, 4, 8};
    std::vector<DeviceAddressBase> operands;
    for (Floats* data : {&y, &b, &a}) operands.emplace_back(data->data(), 16);
    const DeviceBuffer workspace =
        *ExecutorAllocator(*host_)(graph.LargestWorkspaceSize());
    operands.push_back(workspace.address());
    EXPECT_EQ(graph.Execute(*stream_, absl::MakeSpan(operands), 0),
              absl::OkStatus());
    EXPECT_EQ(stream_->BlockHostUntilDone(), absl::OkStatus());
    return y;
  }

  StreamExecutor* host_ = *host::GetHostPlatform().ExecutorForDevice(0);
  std::unique_ptr<Stream> stream_ = *host_->CreateStream();
  const DeviceDescription& h200_ = gpu::FindKnownGpu("h200")->description;
};

TEST_F(CudnnGraphTest, OperandsGoInTheOrderOfTheFrontendsUids) {
  gpu::CudnnGraph graph = Difference();
  dnn::DnnSupport* dnn = host_->AsDnn();
  const DeviceDescription& device = host_->GetDeviceDescription();
  EXPECT_TRUE(absl::IsFailedPrecondition(graph.Build(*dnn, 0)));
  EXPECT_TRUE(absl::IsInvalidArgument(graph.Prepare(dnn, h200_, {})));
  ASSERT_EQ(graph.Prepare(dnn, device, {}), absl::OkStatus());
  ASSERT_EQ(graph.Build(dnn, device, 0), absl::OkStatus());
  EXPECT_THAT(ResultOf(graph), Near({0, 3, 6, 18}));
}

TEST_F(CudnnGraphTest, WhatIsBuiltWithoutAPluginIsDeserialized) {
  gpu::CudnnGraph graph = Difference();
  ASSERT_EQ(graph.Prepare(nullptr, h200_, {.require_determinism = true}),
            absl::OkStatus());
  const int64_t last = graph.Graph().get_execution_plan_count() - 1;
  ASSERT_EQ(graph.Build(nullptr, h200_, last), absl::OkStatus());
  std::string name;
  ASSERT_GOOD(graph.Graph().get_plan_name(name));
  EXPECT_THAT(name,
              testing::EndsWith(graph.executable()->pieces()[0].plan.Name()));
  std::vector<uint8_t> bytes;
  ASSERT_GOOD(graph.Graph().serialize(bytes));
  const std::string data(bytes.begin(), bytes.end());
  EXPECT_FALSE(host_->AsDnn()->DeserializeGraph(*stream_, data, h200_).ok());
  const auto loaded = host_->AsDnn()->DeserializeGraph(
      *stream_, data, host_->GetDeviceDescription());
  ASSERT_EQ(loaded.status(), absl::OkStatus());
  EXPECT_THAT(ResultOf(**loaded), Near({0, 3, 6, 18}));
}

}  // namespace
}  // namespace sednn::frontend_test

#endif
