// Running, recording, binding and saving an executable.
#include "dnn/ops/ops.h"
#include "dnn/reference/random_inputs.h"
#include "dnn/reference/reference.h"
#include "tests/harness/harness.h"

namespace sednn {
namespace {

using testing::Each;
using testing::ElementsAre;

class ExecutableTest : public DeviceTest {
 protected:
  Executable Compile(std::string_view text) {
    return dnn_->Compile(Parse(text), ByRule()).value();
  }
};

constexpr std::string_view kScaled = R"(
  input x: f32[4]
  scalar s: f32
  output y = add(mul(x, s), 1))";

TEST_F(ExecutableTest, RunsWhatTheBuilderMakes) {
  GraphBuilder b("attention");
  const Value q = b.Input("q", kBF16, {1, 4, 32, 64});
  const Value k = b.Input("k", kBF16, {1, 2, 32, 64});
  b.Output("o", Attention(q, k, Relu(k * 2 - 1), {.causal = true}));
  ASSERT_OK_AND_ASSIGN(const Graph graph, std::move(b).Build());
  ASSERT_OK_AND_ASSIGN(const Executable attention,
                       dnn_->Compile(graph, ByRule()));
  EXPECT_OK(CheckAgainstReference(attention, *stream_));
  EXPECT_THAT(attention.Explain(), testing::HasSubstr("attention"));
}

TEST_F(ExecutableTest, RecordsScalarsByValueAndUpdates) {
  const DeviceAddressBase x = Upload({1, 2, 3, 4});
  const DeviceAddressBase y = Allocate(16);
  const DeviceAddressBase z = Allocate(16);
  const DeviceAddressBase workspace = Allocate(1024);
  float scale = 2;
  const DeviceAddressBase s(&scale, sizeof(scale));
  const auto commands = NewCommands();
  // The buffer keeps the executable alive.
  ASSERT_OK_AND_ASSIGN(
      const auto* command,
      Compile(kScaled).Record(*commands, {x, s, y}, workspace));
  scale = 10;
  ASSERT_OK(commands->Finalize());
  ASSERT_OK(commands->Submit(*stream_));
  ASSERT_OK(commands->Update());
  ASSERT_OK(
      Compile(kScaled).UpdateRecord(*commands, command, {y, s, z}, workspace));
  ASSERT_OK(commands->Finalize());
  ASSERT_OK(commands->Submit(*stream_));
  EXPECT_THAT(Download(y), ElementsAre(3, 5, 7, 9));
  EXPECT_THAT(Download(z), ElementsAre(31, 51, 71, 91));
}

TEST_F(ExecutableTest, AliasedOutputsAdvanceOnEveryReplay) {
  const Executable fibonacci = Compile(R"(
    input a: i32[4]
    input b: i32[4]
    output next_a = b aliases a
    output next_b = add(a, b) aliases b)");
  const DeviceAddressBase a = Upload<int>({0, 0, 0, 0});
  const DeviceAddressBase b = Upload<int>({1, 1, 1, 1});
  const DeviceAddressBase workspace = Allocate(fibonacci.workspace_size());
  const auto commands = NewCommands();
  ASSERT_OK(fibonacci.Record(*commands, {a, b, a, b}, workspace));
  ASSERT_OK(commands->Finalize());
  for (int i = 0; i < 10; ++i) ASSERT_OK(commands->Submit(*stream_));
  EXPECT_THAT(Download<int>(a), Each(55));
  EXPECT_THAT(Download<int>(b), Each(89));
  EXPECT_ERROR(fibonacci.Run(*stream_, {a, b, b, a}, workspace),
               kInvalidArgument, "must have one address");
}

TEST_F(ExecutableTest, AnUpdateInPlaceNeedsNoWorkspace) {
  const Executable step = Compile(R"(
    input p: f32[64]
    input g: f32[64]
    output q = sub(p, g) aliases p
    output before = neg(p))");
  EXPECT_EQ(step.workspace_size(), 0);
  EXPECT_EQ(step.pieces().size(), 2);
  EXPECT_OK(CheckAgainstReference(step, *stream_));
}

TEST_F(ExecutableTest, BindDoesTheWorkOnWeightsOnce) {
  const Executable unbound = Compile(R"(
    input x: f32[4]
    weight w: f32[4]
    output y = add(x, mul(w, w)))");
  EXPECT_TRUE(unbound.pieces().front().at_bind);
  const DeviceAddressBase x = Upload({1, 1, 1, 1});
  const DeviceAddressBase y = Allocate(16);
  DeviceAddressBase w = Upload({1, 2, 3, 4});
  EXPECT_ERROR(unbound.Run(*stream_, {x, y}, {}), kFailedPrecondition, "Bind");
  EXPECT_ERROR(unbound.Bind(*stream_, {}), kInvalidArgument,
               "1 weights, got 0");
  EXPECT_ERROR(unbound.Bind(*stream_, {w}, ExecutorAllocator(*executor_, 8)),
               kResourceExhausted, "limit");
  ASSERT_OK_AND_ASSIGN(const Executable bound, unbound.Bind(*stream_, {w}));
  ASSERT_OK(stream_->MemZero(&w, 16));  // Only its square is read from here on.
  ASSERT_OK(bound.Run(*stream_, {x, y}, {}));
  EXPECT_THAT(Download(y), ElementsAre(2, 5, 10, 17));
}

TEST_F(ExecutableTest, TheWorkspaceIsReused) {
  std::string text = "input x0: f64[32,32]\ninput w: f64[32,32]\n";
  for (int i = 0; i < 20; ++i) {
    absl::StrAppend(&text, "x", i + 1, " = matmul(x", i, ", w)\n");
  }
  // The output holds every other value, if it has no gaps and is aligned.
  for (const auto& [strides, alignment, matrices] :
       {std::tuple("", 16, 1), {" strides[34,1]", 16, 2}, {"", 8, 3}}) {
    CompileOptions options = ByRule();
    options.workspace_limit = 0;
    options.alignment = alignment;
    ASSERT_OK_AND_ASSIGN(
        const Executable chain,
        dnn_->Compile(Parse(text + "output x20" + strides), options));
    EXPECT_EQ(chain.workspace_size(), matrices * 32 * 32 * 8) << strides;
    EXPECT_OK(CheckAgainstReference(chain, *stream_)) << strides;
  }
}

TEST_F(ExecutableTest, AnOutputReplacesWhatOnlyItsStepReads) {
  CompileOptions options = ByRule();
  options.workspace_limit = 0;
  const Graph graph = Parse(R"(
      input x: f64[64,64]
      input w: f64[64,64]
      p = matmul(x, w)
      output y = tanh(mul(p, p))
      output z = matmul(slice(y, end=[8,64]), w))");
  ASSERT_OK_AND_ASSIGN(const Executable e, dnn_->Compile(graph, options));
  EXPECT_EQ(e.workspace_size(), 0) << e.Explain();
  EXPECT_OK(CheckAgainstReference(e, *stream_));
  ASSERT_OK_AND_ASSIGN(const Executable loaded, dnn_->Load(e.Serialize()));
  EXPECT_OK(CheckAgainstReference(loaded, *stream_));
}

TEST_F(ExecutableTest, APointwiseStepWritesOverAnInputThatEnds) {
  constexpr int64_t kRow = 64 * 8, kMatrix = 64 * kRow;
  CompileOptions options = ByRule();
  options.workspace_limit = 0;
  for (const auto& [pointwise, bytes] :
       {std::pair("tanh(mul(p, p))", kMatrix),
        {"add(p, transpose(p, order=[1,0]))", 2 * kMatrix},
        {"add(p, transpose(tanh(slice(w, end=[1,64])), order=[1,0]))",
         kMatrix + kRow},
        {"add(w, transpose(tanh(p), order=[1,0]))", 2 * kMatrix},
        {"add(w, slice(p, end=[1,64]))", 2 * kMatrix}}) {
    const Graph graph = Parse(absl::StrCat(
        "input x: f64[64,64]\ninput w: f64[64,64]\np = matmul(x, w)\n"
        "output y = matmul(",
        pointwise, ", w) strides[66,1]"));
    ASSERT_OK_AND_ASSIGN(const Executable e, dnn_->Compile(graph, options));
    EXPECT_EQ(e.workspace_size(), bytes) << pointwise;
    EXPECT_OK(CheckAgainstReference(e, *stream_)) << pointwise;
  }
}

TEST_F(ExecutableTest, OfTwoOutputsOneReplacesOnlyWhatTheOtherDoesNotNeed) {
  CompileOptions options = ByRule();
  options.workspace_limit = 0;
  const Graph graph = Parse(R"(
      input x: f64[64,64]
      input w: f64[64,64]
      p = matmul(x, w)
      q = matmul(w, x)
      t = tanh(p)
      a = mul(t, q)
      b = add(t, w)
      output y = matmul(a, b))");
  ASSERT_OK_AND_ASSIGN(const Executable e, dnn_->Compile(graph, options));
  EXPECT_LE(e.workspace_size(), 3 * 64 * 64 * 8) << e.Explain();
  EXPECT_OK(CheckAgainstReference(e, *stream_));
}

TEST_F(ExecutableTest, RefusesBadOperandsBeforeAnyLaunch) {
  const Executable e = Compile(R"(
    input x: f32[4,4]
    output y = matmul(matmul(x, x), x))");
  const DeviceAddressBase x = Allocate(256);
  const DeviceAddressBase y = Upload(std::vector<float>(16, 7));
  const DeviceAddressBase workspace = Allocate(e.workspace_size());
  const auto run = [&](Executable::Operands operands,
                       DeviceAddressBase scratch) {
    return e.Run(*stream_, operands, scratch);
  };
  EXPECT_ERROR(run({x}, workspace), kInvalidArgument, "takes 2 operands");
  EXPECT_ERROR(run({{}, y}, workspace), kInvalidArgument,
               "input \"x\" is null");
  EXPECT_ERROR(run({x, y.GetByteSlice(0, 60)}, workspace), kInvalidArgument,
               "output \"y\" needs 64 bytes, got 60");
  EXPECT_ERROR(run({x.GetByteSlice(4, 64), y}, workspace), kInvalidArgument,
               "multiple of 16");
  EXPECT_ERROR(run({x, x.GetByteSlice(48, 64)}, workspace), kInvalidArgument,
               "overlaps");
  EXPECT_ERROR(run({x, y}, workspace.GetByteSlice(0, 8)), kInvalidArgument,
               "workspace needs");
  EXPECT_ERROR(run({workspace, y}, workspace), kInvalidArgument,
               "the workspace");
  EXPECT_THAT(Download(y), Each(7));
}

TEST_F(ExecutableTest, SavesAndLoads) {
  ASSERT_OK_AND_ASSIGN(
      const Executable original,
      dnn_->Compile(Example("attention"), {.cache_directory = ""}));
  std::string bytes = original.Serialize();
  ASSERT_OK_AND_ASSIGN(const Executable loaded, dnn_->Load(bytes));
  EXPECT_EQ(loaded.Explain(), original.Explain());
  EXPECT_EQ(loaded.candidates_timed(), 0);
  EXPECT_OK(CheckAgainstReference(loaded, *stream_));

  EXPECT_ERROR(dnn_->Load(bytes.substr(0, bytes.size() / 2)), kInvalidArgument,
               "cut short");
  bytes[bytes.size() / 2] ^= 1;
  EXPECT_ERROR(dnn_->Load(bytes), kInvalidArgument, "checksum");
  EXPECT_ERROR(dnn_->Load("input x: f32"), kInvalidArgument, "another kind");
}

TEST_F(ExecutableTest, WarmingUpRunsNothing) {
  const Executable negate = Compile("input x: f32[2]\noutput y = neg(x)");
  const DeviceAddressBase x = Upload({1, 2});
  const DeviceAddressBase y = Upload({7, 7});
  ASSERT_OK(negate.WarmUp(*stream_, {x, y}, {}));
  EXPECT_THAT(Download(y), Each(7));
  EXPECT_ERROR(negate.WarmUp(*stream_, {x}, {}), kInvalidArgument,
               "takes 2 operands");
}

TEST_F(ExecutableTest, InspectShowsWhatEachStepReadAndWrote) {
  const Executable step =
      Compile("input x: f32[2]\noutput y = neg(x) aliases x");
  const DeviceAddressBase x = Upload({1, 2});
  std::vector<std::vector<double>> seen;
  ASSERT_OK(step.Inspect(
      *stream_, {x, x}, {}, [&](const Executable::StepTensors& tensors) {
        seen = {tensors.inputs[0].ToDoubles(), tensors.outputs[0].ToDoubles()};
        return absl::OkStatus();
      }));
  EXPECT_THAT(seen, ElementsAre(ElementsAre(1, 2), ElementsAre(-1, -2)));
}

TEST_F(ExecutableTest, HonoursOrRefusesOptions) {
  const Graph graph = Parse(
      "input a: f32[64,256]\ninput b: f32[256,64]\n"
      "output c = matmul(a, b)");
  CompileOptions options = {
      .deterministic = true, .allow_tf32 = false, .cache_directory = ""};
  ASSERT_OK_AND_ASSIGN(const Executable exact, dnn_->Compile(graph, options));
  EXPECT_FALSE(exact.uses_tf32());
  EXPECT_EQ(exact.candidates_timed(), 0);
  EXPECT_OK(CheckAgainstReference(exact, *stream_));
  options.alignment = 24;
  EXPECT_ERROR(dnn_->Compile(graph, options), kInvalidArgument, "power of two");
  EXPECT_ERROR(dnn_->Compile(graph, ByRule({"tpu"})), kInvalidArgument,
               "no engine \"tpu\"");
}

}  // namespace
}  // namespace sednn
