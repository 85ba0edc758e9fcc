// What only CUDA has: a caller's own streams and graphs.
#include <cuda_runtime_api.h>

#include "absl/strings/str_replace.h"
#include "cuda/cuda_dnn.h"
#include "cuda/runtime/capture.h"
#include "cuda/runtime/gpu_descriptions.h"
#include "dnn/reference/compare.h"
#include "dnn/reference/random_inputs.h"
#include "dnn/reference/reference.h"
#include "stream_executor/host/host_platform.h"
#include "tests/harness/harness.h"

#define ASSERT_CUDA(call) ASSERT_EQ(call, cudaSuccess)

namespace sednn::gpu {
namespace {

using testing::ElementsAre;
using GpuTest = DeviceTest;

// Each engine gets a piece of it.
constexpr std::string_view kMixed = R"(
  input x: bf16[2,16,16,64]
  weight w: bf16[16,16,3,3]
  weight m: bf16[64,64]
  c = conv(x, w, padding=1)
  q = tanh(matmul(c, m))
  output y = attention(q, q, c, causal=true))";

TEST_F(GpuTest, TheFirstRunWorksInsideTheCallersCapture) {
  const Graph graph = Parse(kMixed);
  const std::vector<Tensor> inputs = RandomInputs(graph).MakeAll();
  ASSERT_OK_AND_ASSIGN(const auto want, EvaluateInF64(graph, inputs));
  ASSERT_OK_AND_ASSIGN(const Executable executable,
                       dnn_->Compile(graph, ByRule()));
  ASSERT_OK_AND_ASSIGN(
      OperandBuffers buffers,
      OperandBuffers::Create(*stream_, ExecutorAllocator(*executor_), graph));
  for (int i = 0; i < std::ssize(inputs); ++i)
    ASSERT_OK(buffers.Write(i, inputs[i]));
  ASSERT_OK_AND_ASSIGN(const Executable bound,
                       executable.Bind(*stream_, buffers.weights()));
  const DeviceAddressBase workspace = Allocate(bound.workspace_size());

  cudaStream_t native = nullptr;
  cudaGraph_t captured = nullptr;
  cudaGraphExec_t instance = nullptr;
  ASSERT_CUDA(cudaStreamCreate(&native));
  ASSERT_CUDA(cudaStreamBeginCapture(native, cudaStreamCaptureModeGlobal));
  EXPECT_OK(bound.Run(**executor_->WrapStream(native), buffers.operands(),
                      workspace));
  ASSERT_CUDA(cudaStreamEndCapture(native, &captured));
  EXPECT_FALSE(CompareOutputs(bound, buffers.ReadOutputs().value(), want).ok());
  ASSERT_CUDA(cudaGraphInstantiate(&instance, captured, 0));
  ASSERT_CUDA(cudaGraphLaunch(instance, native));
  ASSERT_CUDA(cudaStreamSynchronize(native));
  EXPECT_OK(CompareOutputs(bound, buffers.ReadOutputs().value(), want));
  ASSERT_CUDA(cudaGraphExecDestroy(instance));
  ASSERT_CUDA(cudaGraphDestroy(captured));
  ASSERT_CUDA(cudaStreamDestroy(native));
}

// A garbage collector may do this at any time.
TEST_F(GpuTest, MemoryAndExecutablesComeAndGoDuringTheCallersCapture) {
  const Graph graph = Parse(kMixed);
  cudaStream_t native = nullptr;
  ASSERT_CUDA(cudaStreamCreate(&native));
  const auto expect_no_harm = [&](const char* what, const auto& action) {
    cudaGraph_t captured = nullptr;
    ASSERT_CUDA(cudaStreamBeginCapture(native, cudaStreamCaptureModeGlobal));
    action();
    EXPECT_EQ(cudaStreamEndCapture(native, &captured), cudaSuccess) << what;
    cudaGraphDestroy(captured);
  };
  absl::StatusOr<DeviceBuffer> memory;
  expect_no_harm("allocating",
                 [&] { memory = ExecutorAllocator(*executor_)(1 << 26); });
  ASSERT_OK(memory);
  expect_no_harm("freeing", [&] { memory = DeviceBuffer(); });
  absl::StatusOr<Executable> executable;
  expect_no_harm("compiling",
                 [&] { executable = dnn_->Compile(graph, ByRule()); });
  ASSERT_OK(executable);
  const std::vector<Tensor> inputs = RandomInputs(graph).MakeAll();
  EXPECT_OK(CheckExecutable(*executable, *stream_, inputs,
                            EvaluateInF64(graph, inputs).value()));
  expect_no_harm("unloading", [&] { executable = absl::CancelledError(); });
  ASSERT_CUDA(cudaStreamDestroy(native));
}

TEST_F(GpuTest, VendorStepsUpdateToNewAddresses) {
  const Graph graph = Parse(kMixed);
  ASSERT_OK_AND_ASSIGN(const Executable executable,
                       dnn_->Compile(graph, ByRule()));
  const std::vector<Tensor> inputs = RandomInputs(graph, 2).MakeAll();
  ASSERT_OK_AND_ASSIGN(
      const Replay first,
      Replay::Create(executable, *stream_, RandomInputs(graph).MakeAll()));
  ASSERT_OK_AND_ASSIGN(const Replay second,
                       Replay::Create(executable, *stream_, inputs, 16));
  const auto commands = NewCommands();
  ASSERT_OK_AND_ASSIGN(const auto* command,
                       first.bound.Record(*commands, first.buffers.operands(),
                                          first.workspace.address()));
  ASSERT_OK(commands->Finalize());
  ASSERT_OK(commands->Update());
  ASSERT_OK(second.bound.UpdateRecord(*commands, command,
                                      second.buffers.operands(),
                                      second.workspace.address()));
  ASSERT_OK(commands->Finalize());
  ASSERT_OK(commands->Submit(*stream_));
  EXPECT_OK(CompareOutputs(executable, second.buffers.ReadOutputs().value(),
                           EvaluateInF64(graph, inputs).value()));
}

TEST_F(GpuTest, TunedPlansAreCheckedAndTunedOnce) {
  const CompileOptions options = {.cache_directory = FreshDirectory()};
  ASSERT_OK_AND_ASSIGN(const Executable first,
                       dnn_->Compile(Parse(kMixed), options));
  EXPECT_GT(first.candidates_timed(), 0);
  for (const PieceReport& piece : first.pieces()) {
    EXPECT_TRUE(piece.at_bind || piece.checked) << first.Explain();
  }
  ASSERT_OK_AND_ASSIGN(const Executable second,
                       dnn_->Compile(Parse(kMixed), options));
  EXPECT_EQ(second.candidates_timed(), 0);
  EXPECT_OK(CheckAgainstReference(second, *stream_));
}

TEST_F(GpuTest, LoadsWhatADescriptionOfItCompiled) {
  CudnnSupport described(
      GpuFromJson(ToJson(executor_->GetDeviceDescription())).value());
  ASSERT_OK(described.Init());
  ASSERT_OK_AND_ASSIGN(const Executable planned,
                       described.Compile(Parse(kMixed), ByRule()));
  ASSERT_OK_AND_ASSIGN(const Executable loaded,
                       dnn_->Load(planned.Serialize()));
  EXPECT_OK(CheckAgainstReference(loaded, *stream_));
}

TEST_F(GpuTest, CudnnGraphFillsAndUpdatesARawGraph) {
  CudnnGraph graph(Parse("input x: f32[4]\noutput y = neg(x)"));
  ASSERT_OK(graph.Prepare(*dnn_, {}));
  ASSERT_OK(graph.Build(*dnn_, {}));
  std::vector operands = {Upload({1, 2, 3, 4}), Allocate(16)};
  cudaGraph_t raw = nullptr;
  cudaGraphExec_t instance = nullptr;
  const auto populate = [&](bool update) {
    return graph.PopulateOrUpdateRawCommandBuffer(
        *stream_, absl::MakeSpan(operands), raw, update);
  };
  ASSERT_CUDA(cudaGraphCreate(&raw, 0));
  EXPECT_ERROR(populate(true), kInvalidArgument, "has 0 nodes");
  ASSERT_OK(populate(false));
  EXPECT_ERROR(populate(false), kInvalidArgument, "must be empty");
  ASSERT_CUDA(cudaGraphInstantiate(&instance, raw, 0));
  operands[0] = Upload({5, 6, 7, 8});
  ASSERT_OK(populate(true));
  cudaGraphExecUpdateResultInfo info = {};
  ASSERT_CUDA(cudaGraphExecUpdate(instance, raw, &info));
  ASSERT_CUDA(cudaGraphLaunch(
      instance, static_cast<cudaStream_t>(stream_->native_handle())));
  EXPECT_THAT(Download(operands[1]), ElementsAre(-5, -6, -7, -8));
  ASSERT_CUDA(cudaGraphExecDestroy(instance));
  ASSERT_CUDA(cudaGraphDestroy(raw));
}

TEST_F(GpuTest, AnUpdateReachesAnInstanceThroughItsChildNode) {
  CudnnGraph graph(Parse(R"(
    input x: f32[2,2]
    output y = cumsum(matmul(neg(x), x), axis=1))"));
  ASSERT_OK(graph.Prepare(*dnn_, {}));
  ASSERT_OK(graph.Build(*dnn_, {}));
  std::vector operands = {Upload({1, 0, 0, 1}), Allocate(16),
                          Allocate(graph.LargestWorkspaceSize())};
  cudaGraph_t outer = nullptr;
  cudaGraph_t raw = nullptr;
  cudaGraphNode_t child = nullptr;
  cudaGraphExec_t instance = nullptr;
  ASSERT_CUDA(cudaGraphCreate(&outer, 0));
  ASSERT_CUDA(cudaGraphCreate(&raw, 0));
  ASSERT_OK(graph.PopulateOrUpdateRawCommandBuffer(
      *stream_, absl::MakeSpan(operands), raw, false));
  ASSERT_CUDA(cudaGraphAddChildGraphNode(&child, outer, nullptr, 0, raw));
  ASSERT_CUDA(cudaGraphDestroy(raw));
  ASSERT_CUDA(cudaGraphInstantiate(&instance, outer, 0));

  operands[0] = Upload({1, 2, 3, 4});
  ASSERT_CUDA(cudaGraphChildGraphNodeGetGraph(child, &raw));
  ASSERT_OK(graph.PopulateOrUpdateRawCommandBuffer(
      *stream_, absl::MakeSpan(operands), raw, true));
  ASSERT_CUDA(cudaGraphExecChildGraphNodeSetParams(instance, child, raw));
  ASSERT_CUDA(cudaGraphLaunch(
      instance, static_cast<cudaStream_t>(stream_->native_handle())));
  EXPECT_THAT(Download(operands[1]), ElementsAre(-7, -17, -15, -37));
  ASSERT_CUDA(cudaGraphExecDestroy(instance));
  ASSERT_CUDA(cudaGraphDestroy(outer));
}

// The first output is on a slow side branch, and is not the last operand.
TEST_F(GpuTest, ALaterCommandWaitsForEveryOutput) {
  CudnnGraph graph(Parse(R"(
    input x: f32[4]
    input long: f32[1048576]
    output slow = reduce_sum(long, axes=[0])
    output quick = neg(x))"));
  ASSERT_OK(graph.PrepareWith(*dnn_, ByRule({"kernel"})));
  ASSERT_OK(graph.Build(*dnn_, {}));
  const std::vector operands = {
      Upload({1, 2, 3, 4}), Upload(std::vector<float>(1 << 20, 1)), Upload({0}),
      Allocate(16), Allocate(graph.LargestWorkspaceSize())};
  DeviceAddressBase copy = Upload({0});
  const auto commands = NewCommands();
  ASSERT_OK_AND_ASSIGN(const auto* both, commands->CreateDnnGraphCommand(
                                             graph, *stream_, operands, {}));
  ASSERT_OK(commands->CreateMemcpyD2D(&copy, operands[2], 4, {both}));
  ASSERT_OK(commands->Finalize());
  ASSERT_OK(commands->Submit(*stream_));
  EXPECT_THAT(Download(copy), ElementsAre(1 << 20));

  ASSERT_OK_AND_ASSIGN(
      const OwnedCudaGraph captured,
      Capture(*executor_, graph.WorkFor(*stream_, operands).value()));
  size_t roots = 0;
  ASSERT_CUDA(cudaGraphGetRootNodes(captured.get(), nullptr, &roots));
  EXPECT_EQ(roots, 2);
}

// The second plugin starts from what the first has saved.
TEST_F(GpuTest, CudnnsKernelsServeOtherSizes) {
  for (const std::string_view text :
       {"input x: bf16[$0,64]; input w: bf16[64,64]; input b: bf16[64]; output "
        "y = swish(add(matmul(x, w), b))",
        "input x: f16[$0,16,4,4]; input w: f16[16,16,3,3]; input s: "
        "f16[16,1,1]; output y = relu(add(mul(conv(x, w), s), s)) "
        "strides[64,1,32,16]",
        "input x: bf16[$0,256]; input s: f32[256]; output y = layer_norm(x, s, "
        "s)",
        "input x: bf16[2,2,$0,64]; output o = attention(x, x, x)"}) {
    CompileOptions options = ByRule({"cudnn", "kernel"});
    options.dynamic_shapes = true;
    const auto compile = [&](const dnn::DnnSupport& dnn, int size) {
      return dnn
          .Compile(Parse(absl::StrReplaceAll(
                       text, {{"$0", absl::StrCat(size)}, {"; ", "\n"}})),
                   options)
          .value();
    };
    EXPECT_OK(CheckAgainstReference(compile(*dnn_, 128), *stream_)) << text;
    CudnnSupport other(executor_);
    ASSERT_OK(other.Init());
    ASSERT_OK_AND_ASSIGN(
        const Executable loaded,
        other.Load(compile(*dnn_, 256).Serialize(), {.strict = true}));
    EXPECT_OK(CheckAgainstReference(loaded, *stream_)) << text;
    for (const int size : {384, 200}) {
      const Executable resized = compile(other, size);
      EXPECT_EQ(resized.pieces().back().plan.engine, "cudnn")
          << resized.Explain();
      EXPECT_OK(CheckAgainstReference(resized, *stream_))
          << text << " at " << size;
    }
  }
}

TEST_F(GpuTest, PlansForFewerMultiprocessorsAreRight) {
  CompileOptions options = ByRule();
  options.sm_count = 16;
  ASSERT_OK_AND_ASSIGN(const Executable executable,
                       dnn_->Compile(Parse(kMixed), options));
  EXPECT_OK(CheckAgainstReference(executable, *stream_))
      << executable.Explain();
}

TEST_F(GpuTest, VendorStepsRunInsideAConditional) {
  const Graph graph = Parse(kMixed);
  const std::vector<Tensor> inputs = RandomInputs(graph).MakeAll();
  ASSERT_OK_AND_ASSIGN(const Executable executable,
                       dnn_->Compile(graph, ByRule()));
  ASSERT_OK_AND_ASSIGN(const Replay replay,
                       Replay::Create(executable, *stream_, inputs));
  const auto branch = [&](CommandBuffer* part, CommandBuffer::Dependencies)
      -> absl::StatusOr<std::vector<const CommandBuffer::Command*>> {
    ASSIGN_OR_RETURN(const auto* command,
                     replay.bound.Record(*part, replay.buffers.operands(),
                                         replay.workspace.address()));
    return std::vector{command};
  };
  const auto nothing = [](CommandBuffer*, CommandBuffer::Dependencies) {
    return std::vector<const CommandBuffer::Command*>();
  };
  const auto commands = NewCommands();
  ASSERT_OK(commands->CreateCase(DeviceAddress<int32_t>(Upload<int>({1})),
                                 {nothing, branch}, {}));
  ASSERT_OK(commands->Finalize());
  ASSERT_OK(commands->Submit(*stream_));
  EXPECT_OK(CompareOutputs(executable, replay.buffers.ReadOutputs().value(),
                           EvaluateInF64(graph, inputs).value()));
}

TEST_F(GpuTest, NetworksRunOnCudnnWithAReserveOrWithDropout) {
  for (const auto& [options, passes] :
       {std::pair("", 2), {", dropout=0.5, state=s", 4}}) {
    const Graph graph = Parse(absl::StrFormat(R"(
      input x: f32[5,3,4]
      input p: f32[320]
      input s: i64[2]
      output y = rnn(x, p, hidden=4, layers=2%1$s)
      dx, dp = rnn_backward(y, x, p, hidden=4, layers=2%1$s)
      output dx
      output dp)",
                                              options));
    ASSERT_OK_AND_ASSIGN(const Executable executable,
                         dnn_->Compile(graph, ByRule()));
    EXPECT_EQ(std::ranges::count(
                  executable.pieces(), "cudnn_legacy",
                  [](const PieceReport& piece) { return piece.plan.engine; }),
              passes)
        << executable.Explain();
    EXPECT_OK(CheckAgainstReference(executable, *stream_)) << options;
  }
}

// Each reads 4.3 GB of ones, and gives little enough to fetch.
TEST_F(GpuTest, TensorsPastTwoToThe31Work) {
  const std::pair<std::string_view, double> calls[] = {
      {"slice(conv(x, constant(value=0.001953125, type=f16, dims=[1,514,3,3]), "
       "padding=1), start=[0,0,1,1], end=[1,1,2047,2047])",
       514 * 9 / 512.0},
      {"conv(reshape(x, dims=[1028,64,128,256]), constant(value=0.5, type=f16, "
       "dims=[8,64,1,1]), stride=16)",
       32},
      {"reduce_sum(x, axes=[1])", 514},
      {"reduce_min(reshape(rms_norm(x, constant(value=2, dims=[2048])), "
       "dims=[-1,4096]), axes=[1])",
       2},
      {"gather(scatter_add(x, 513, constant(value=2, type=f16, "
       "dims=[1,2048,2048]), axis=1), 513, axis=1)",
       3},
  };
  for (const auto& [call, want] : calls) {
    const Graph graph =
        Parse(absl::StrCat("input x: f16[1,514,2048,2048]\noutput y = ", call));
    ASSERT_OK_AND_ASSIGN(const Executable executable,
                         dnn_->Compile(graph, ByRule()));
    const Allocator allocate = ExecutorAllocator(*executor_);
    ASSERT_OK_AND_ASSIGN(OperandBuffers buffers,
                         OperandBuffers::Create(*stream_, allocate, graph));
    ASSERT_OK_AND_ASSIGN(const DeviceBuffer workspace,
                         allocate(executable.workspace_size()));
    ASSERT_OK(buffers.Fill(0, {1}));
    ASSERT_OK(
        executable.Run(*stream_, buffers.operands(), workspace.address()));
    ASSERT_OK_AND_ASSIGN(const Tensor y, buffers.Read(1));
    EXPECT_OK(
        Difference(y, Tensor({kF64, y.type().dims}, {want})).Check({1e-3}))
        << executable.Explain();
    EXPECT_OK(buffers.CheckGuards());
  }
}

TEST_F(GpuTest, TheTunerChecksWhatThePlainEngineTakesInSteps) {
  const Graph graph = Parse(R"(
    input x: f16[4,64,16,16] strides[16384,1,1024,64]
    input w: f16[64,64,1,1]
    input s: f32[64]
    c = conv(x, w)
    sum, squares = genstats(c)
    y, m, r = instance_norm(c, s, s)
    dx, ds, db = instance_norm_backward(x, c, s, m, r)
    output squares
    output dx strides[16384,1,1024,64]
    output ds)");
  ASSERT_OK_AND_ASSIGN(const Executable executable,
                       dnn_->Compile(graph, {.cache_directory = ""}));
  for (const PieceReport& piece : executable.pieces())
    EXPECT_TRUE(piece.checked) << executable.Explain();
  EXPECT_THAT(executable.Explain(), testing::Not(testing::HasSubstr("barred")));
  EXPECT_OK(CheckAgainstReference(executable, *stream_));
}

TEST_F(GpuTest, RefusesAnotherExecutorsStream) {
  ASSERT_OK_AND_ASSIGN(
      const Executable executable,
      dnn_->Compile(Parse("input x: f32[4]\noutput y = neg(x)"), ByRule()));
  const auto host =
      host::GetHostPlatform().ExecutorForDevice(0).value()->CreateStream();
  EXPECT_ERROR(executable.Run(**host, {Allocate(16), Allocate(16)}, {}),
               kInvalidArgument, "another executor");
  EXPECT_GE(dnn_->GetVersion().value(), dnn::VersionInfo(9, 14, 0));
}

}  // namespace
}  // namespace sednn::gpu
