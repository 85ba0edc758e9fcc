// Every runner of every kind: as listed, as rebuilt from its proto, and as
// replayed.
#include "absl/strings/str_replace.h"
#include "proto/dnn.pb.h"
#include "tests/harness/call_test.h"

namespace sednn::dnn {
namespace {

constexpr DataType kHalf = DataType::kHalf, kFloat = DataType::kFloat,
                   kDouble = DataType::kDouble, kInt8 = DataType::kInt8;
constexpr DataLayout kNhwc = DataLayout::kBatchYXDepth;

class RunnersTest : public CallTest {
 protected:
  // `list` takes `use_fallback` and the list. In `order`, "-" is a null
  // operand.
  template <typename Op>
  void ExpectAllRight(const typename Op::Config& config, std::string_view text,
                      std::string_view order,
                      absl::FunctionRef<absl::Status(
                          bool, RunnerList<OpRunner<typename Op::Signature>>*)>
                          list,
                      const Data& data = {}) {
    SCOPED_TRACE(text);
    int count = 0;
    for (const bool fallback : {false, true}) {
      RunnerList<OpRunner<typename Op::Signature>> runners;
      ASSERT_OK(list(fallback, &runners));
      for (const auto& runner : runners) {
        ++count;
        LazyOpRunner<Op> lazy(
            AlgorithmDesc(runner->ToAlgorithmDesc()->ToProto()));
        ASSERT_OK_AND_ASSIGN(const auto* rebuilt,
                             lazy.GetOrCreateRunner(config, stream_.get()));
        EXPECT_EQ(rebuilt->GetWorkspaceSize(), runner->GetWorkspaceSize());
        const std::vector<Plan> plans = PlansOf(*runner);
        EXPECT_EQ(PlansOf(*rebuilt), plans);
        const DeviceAddressBase scratch =
            Allocate(runner->executable().workspace_size());
        std::string bytes[2];
        for (const bool replays : {false, true}) {
          const auto call = [&](Ports& p) {
            p.addresses["-"] = {};
            const std::vector<DeviceAddressBase> operands = p.List(order);
            RETURN_IF_ERROR(replays ? Replay(*rebuilt, operands, scratch)
                                    : runner->Launch(stream_.get(), nullptr,
                                                     scratch, operands));
            return AppendBytes(operands, bytes[replays]);
          };
          EXPECT_OK(Check(text, call, data)) << runner->ToString();
        }
        if (std::ranges::all_of(plans, &Plan::deterministic))
          EXPECT_TRUE(bytes[0] == bytes[1]) << runner->ToString();
      }
    }
    EXPECT_GT(count, 0);
  }

  static std::vector<Plan> PlansOf(const OpRunnerBase& runner) {
    std::vector<Plan> plans;
    for (const PieceReport& piece : runner.executable().pieces())
      plans.push_back(piece.plan);
    return plans;
  }

  absl::Status AppendBytes(Executable::Operands operands, std::string& bytes) {
    for (const DeviceAddressBase& operand : operands) {
      if (operand.size() == 0) continue;
      std::string own(operand.size(), 0);
      RETURN_IF_ERROR(stream_->Memcpy(own.data(), operand, own.size()));
      RETURN_IF_ERROR(stream_->BlockHostUntilDone());
      bytes += own;
    }
    return absl::OkStatus();
  }

  // Records with other memory, and then updates to the operands.
  absl::Status Replay(const OpRunnerBase& runner,
                      std::vector<DeviceAddressBase> operands,
                      DeviceAddressBase scratch) {
    operands.push_back(scratch);
    std::vector<DeviceAddressBase> others = operands;
    for (DeviceAddressBase& other : others) {
      if (other.size() > 0) other = Allocate(other.size());
    }
    const auto commands = NewCommands();
    ASSIGN_OR_RETURN(const auto* command, commands->CreateDnnGraphCommand(
                                              runner, *stream_, others, {}));
    RETURN_IF_ERROR(commands->Finalize());
    RETURN_IF_ERROR(commands->Update());
    RETURN_IF_ERROR(
        commands->UpdateDnnGraphCommand(command, runner, *stream_, operands));
    RETURN_IF_ERROR(commands->Finalize());
    RETURN_IF_ERROR(commands->Submit(*stream_));
    return stream_->BlockHostUntilDone();
  }

  void ExpectConv(const ConvProblem& c, std::string_view text) {
    ExpectAllRight<ConvOp>(c, text, "x w y", [&](bool fallback, auto* runners) {
      return dnn_->GetConvolveRunners(
          c.kind, c.input_type, c.output_type, stream_.get(),
          c.input_descriptor, {}, c.filter_descriptor, {}, c.output_descriptor,
          {}, c.convolution_descriptor, fallback, nullptr, {}, runners);
    });
  }

  void ExpectFused(const FusedConvProblem& c, std::string_view text,
                   std::string_view order, const Data& data = {}) {
    ExpectAllRight<FusedConvOp>(
        c, text, order,
        [&](bool fallback, auto* runners) {
          return dnn_->GetFusedConvolveRunners(
              c.kind, c.input_type, c.bias_type, c.output_type, c.conv_scale,
              c.side_input_scale, c.leakyrelu_alpha, stream_.get(),
              c.input_descriptor, c.filter_descriptor, c.bias_descriptor,
              c.output_descriptor, c.convolution_descriptor, fallback,
              c.activation_mode, {}, runners);
        },
        data);
  }

  void ExpectNorm(const NormProblem& c, std::string_view text,
                  std::string_view order) {
    ExpectAllRight<NormOp>(c, text, order, [&](bool fallback, auto* runners) {
      return dnn_->GetNormRunners(
          stream_.get(), c.kind, c.epsilon, c.x_descriptor, c.scale_descriptor,
          c.y_or_dx_descriptor, c.bias_descriptor, c.dy_descriptor,
          c.expectation_descriptor, c.norm_factor_descriptor,
          c.dscale_descriptor, c.dbias_descriptor, fallback, {}, runners);
    });
  }

  absl::StatusOr<std::unique_ptr<const GraphConvRunner>> FirstOf(
      const std::string& text) {
    RunnerList<GraphConvRunner> runners;
    RETURN_IF_ERROR(dnn_->GetGraphConvolveRunners(
        ConvolutionKind::FORWARD_GRAPH, kFloat, kFloat, nullptr, x_, w_, y_,
        plain_, false, {}, &runners, text));
    return std::move(runners.at(0));
  }

  BatchDescriptor x_ = Batch({2, 16, 4, 4}, kNhwc);
  FilterDescriptor w_ = Filter({16, 16, 3, 3}, FilterLayout::kOutputYXInput);
  BatchDescriptor y_ = Batch({2, 16, 2, 2}, kNhwc);
  BatchDescriptor bias_ = Batch({1, 16, 1, 1});
  ConvolutionDescriptor plain_;
};

std::string Layer(std::string_view type, std::string_view rest) {
  return absl::StrReplaceAll(
      absl::StrCat("input x: $T[2,16,4,4] strides[256,1,64,16]; input w: "
                   "$T[16,16,3,3] strides[144,1,48,16];",
                   rest),
      {{"$T", type}, {"$Y", "strides[64,1,32,16]"}});
}

TEST_F(RunnersTest, EachKindOfConvolutionWritesItsOwnOperand) {
  const BatchDescriptor x = Batch({2, 4, 9}, DataLayout::kYXDepthBatch);
  const FilterDescriptor w = Filter({6, 2, 3}, FilterLayout::kInputYXOutput);
  ConvolutionDescriptor conv(1);
  conv.set_zero_padding_width(1)
      .set_horizontal_filter_stride(2)
      .set_horizontal_dilation_rate(2)
      .set_group_count(2)
      .set_convolution_not_crosscorr(true);
  BatchDescriptor y;
  ASSERT_OK(dnn_->DeriveOutputBatchDescriptor(x, w, conv, &y));
  const auto text = [](std::string_view lines) {
    return absl::StrReplaceAll(
        lines, {{"$O", "padding=1, stride=2, dilation=2, groups=2, flip=true"},
                {"$X", "strides[1,2,8]"},
                {"$W", "strides[1,18,6]"},
                {"$Y", "strides[1,2,12]"}});
  };
  ExpectConv({ConvolutionKind::FORWARD, kHalf, kFloat, x, w, y, conv},
             text("input x: f16[2,4,9] $X; input w: f16[6,2,3] $W; output y = "
                  "conv(x, w, $O, type=f32) $Y"));
  ExpectConv({ConvolutionKind::BACKWARD_DATA, kDouble, kDouble, x, w, y, conv},
             text("input y: f64[2,6,4] $Y; input w: f64[6,2,3] $W; output x = "
                  "conv_dgrad(y, w, input=[2,4,9], $O) $X"));
  ExpectConv({ConvolutionKind::BACKWARD_FILTER, DataType::kBF16,
              DataType::kBF16, x, w, y, conv},
             text("input y: bf16[2,6,4] $Y; input x: bf16[2,4,9] $X; output w "
                  "= conv_wgrad(x, y, filter=[6,2,3], $O) $W"));
}

TEST_F(RunnersTest, AConvolutionThatDoesNotFitIsEmptyAndHasZeroGradients) {
  const FilterDescriptor w = Filter({6, 4, 3});
  const ConvolutionDescriptor conv(1);
  for (const int64_t width : {0, 2}) {
    const BatchDescriptor x = Batch({2, 4, width});
    BatchDescriptor y;
    ASSERT_OK(dnn_->DeriveOutputBatchDescriptor(x, w, conv, &y));
    EXPECT_EQ(y.logical_dims(), Dims({2, 6, 0}));
    const std::string dims = ToString(Dims{2, 4, width});
    ExpectConv({ConvolutionKind::FORWARD, kFloat, kFloat, x, w, y, conv},
               "input x: f32" + dims +
                   "; input w: f32[6,4,3]; output y = "
                   "constant(value=0, dims=[2,6,0])");
    ExpectConv({ConvolutionKind::BACKWARD_DATA, kFloat, kFloat, x, w, y, conv},
               "input y: f32[2,6,0]; input w: f32[6,4,3]; output x = "
               "constant(value=0, dims=" +
                   dims + ")");
    ExpectConv(
        {ConvolutionKind::BACKWARD_FILTER, kFloat, kFloat, x, w, y, conv},
        "input y: f32[2,6,0]; input x: f32" + dims +
            "; output w = constant(value=0, dims=[6,4,3])");
  }
}

TEST_F(RunnersTest, AFusedConvolutionScalesAddsAndActivates) {
  const auto problem = [&](DataType type, double conv_scale, double side_scale,
                           ActivationMode mode) {
    return FusedConvProblem{ConvolutionKind::FORWARD,
                            type,
                            type,
                            type,
                            conv_scale,
                            side_scale,
                            0.25,
                            x_,
                            w_,
                            bias_,
                            y_,
                            plain_,
                            mode};
  };
  ExpectFused(
      problem(kHalf, 1, 0, ActivationMode::kNone),
      Layer("f16", "input b: $T[16,1,1]; output y = add(conv(x, w), b) $Y"),
      "x w - b y");
  ExpectFused(problem(kHalf, 1, 1, ActivationMode::kRelu),
              Layer("f16",
                    "input b: $T[16,1,1]; input z: $T[2,16,2,2] $Y; output y = "
                    "relu(add(add(conv(x, w), z), b)) $Y"),
              "x w z b y");
  for (const auto& [mode, call] :
       {std::pair(ActivationMode::kRelu6, "min(max(s, 0), 6)"),
        {ActivationMode::kElu, "elu(s)"},
        {ActivationMode::kLeakyRelu, "max(s, div(s, 4))"}}) {
    ExpectFused(
        problem(kDouble, 5, -2, mode),
        Layer("f64",
              absl::StrCat(
                  "input b: $T[16,1,1]; input z: $T[2,16,2,2] $Y; s = "
                  "add(add(mul(conv(x, w), 5), mul(z, -2)), b); output y = ",
                  call, " $Y")),
        "x w z b y");
  }
  // The sum is past f16's range until it is scaled.
  ExpectFused(problem(kHalf, 0x1p-10, 0, ActivationMode::kNone),
              Layer("f16",
                    "input b: $T[16,1,1]; output y = add(mul(conv(x, w), "
                    "0.0009765625), b) $Y"),
              "x w - b y", {{"x", {100}}, {"w", {10}}});
  EXPECT_ERROR(problem(kHalf, 1, 0, ActivationMode::kTanh).ToGraph(),
               kInvalidArgument, "ActivationMode 5");
  bias_.set_count(2);
  EXPECT_ERROR(problem(kHalf, 1, 0, ActivationMode::kNone).ToGraph(),
               kInvalidArgument, "[2,16,1,1], but there are 16 channels");
  bias_.set_count(1).set_spatial_dim(DimIndex::Z, 3);
  EXPECT_ERROR(problem(kHalf, 1, 0, ActivationMode::kNone).ToGraph(),
               kInvalidArgument, "DimIndex 2");
}

TEST_F(RunnersTest, VectorizedInt8RoundsAndSaturates) {
  for (const auto& [v, data, filter] :
       {std::tuple(4, DataLayout::kBatchDepthYX4,
                   FilterLayout::kOutputInputYX4),
        {32, DataLayout::kBatchDepthYX32, FilterLayout::kOutputInputYX32}}) {
    const BatchDescriptor x = Batch({2, 64, 3, 3}, data);
    const BatchDescriptor y = Batch({2, 64, 2, 2}, data);
    const FilterDescriptor w = Filter({64, 64, 2, 2}, filter);
    const BatchDescriptor bias = Batch({1, 64, 1, 1});
    ExpectFused(
        {ConvolutionKind::FORWARD, kInt8, kFloat, kInt8, 0.25, 0, 0, x, w, bias,
         y, plain_, ActivationMode::kNone},
        absl::StrReplaceAll(
            "input x: i8[2,$G,3,3,$V]; input w: i8[64,$G,2,2,$V]; input b: "
            "f32[64,1,1];"
            "c = conv(reshape(transpose(x, order=[0,1,4,2,3]), "
            "dims=[2,64,3,3]), reshape(transpose(w, order=[0,1,4,2,3]), "
            "dims=[64,64,2,2]));"
            "output y = transpose(reshape(convert(add(div(convert(c, to=f32), "
            "4), b), to=i8), dims=[2,$G,$V,2,2]), order=[0,1,3,4,2])",
            {{"$V", absl::StrCat(v)}, {"$G", absl::StrCat(64 / v)}}),
        "x w - b y", {{"b", {0, 1, -3}}});
    EXPECT_ERROR(
        (ConvProblem{ConvolutionKind::FORWARD, kHalf, kHalf, x, w, y, plain_}
             .ToGraph()),
        kInvalidArgument, "needs int8");
  }
}

TEST_F(RunnersTest, AReorderedFilterAndBiasGiveTheSameResult) {
  constexpr int kK = 64, kC = 64, kTaps = 2;
  std::vector<int8_t> filter(size_t{kK} * kC * kTaps);
  std::vector<int8_t> want_filter(filter.size());
  std::vector<float> bias(kK);
  std::vector<float> want_bias(kK);
  for (int k = 0; k < kK; ++k) {
    bias[k] = want_bias[k / 32 * 32 + k / 4 % 2 * 16 + k / 8 % 4 * 4 + k % 4] =
        static_cast<float>(k);
    for (int c = 0; c < kC; ++c) {
      for (int tap = 0; tap < kTaps; ++tap) {
        const int tile = (c / 32 * kTaps + tap) * (kK / 8) + k / 8;
        filter[((k * 2 + c / 32) * kTaps + tap) * 32 + c % 32] = want_filter
            [(((tile * 2 + k % 2) * 8 + c % 32 / 4) * 4 + k % 8 / 2) * 4 +
             c % 4] = static_cast<int8_t>((k * 131 + c * 7 + tap * 59) % 127);
      }
    }
  }
  FilterDescriptor w =
      Filter({kK, kC, 1, kTaps}, FilterLayout::kOutputInputYX32);
  const DeviceAddress<int8_t> plain_filter(Upload(filter));
  const DeviceAddress<float> plain_bias(Upload(bias));
  DeviceAddress<int8_t> reordered_filter(Allocate(std::ssize(filter)));
  const DeviceAddress<float> reordered_bias(Allocate(int64_t{4} * kK));
  EXPECT_ERROR(
      dnn_->CudnnReorderConvolutionFilterAndBias(
          stream_.get(), w, plain_filter, &reordered_filter, plain_bias, {}),
      kInvalidArgument, "both");
  ASSERT_OK(dnn_->CudnnReorderConvolutionFilterAndBias(
      stream_.get(), w, plain_filter, &reordered_filter, plain_bias,
      reordered_bias));
  EXPECT_EQ(Download<int8_t>(reordered_filter), want_filter);
  EXPECT_EQ(Download(reordered_bias), want_bias);

  const auto convolve = [&](DeviceAddressBase weights,
                            DeviceAddressBase biases) {
    const DeviceAddressBase y = Allocate(int64_t{4} * kK);
    EXPECT_OK(dnn_->DoFusedConvolve(
        stream_.get(), kInt8, kFloat, kFloat, kFloat,
        Batch({1, kC, 1, kTaps}, DataLayout::kBatchDepthYX32), plain_filter, 1,
        w, weights, plain_, {}, 0, Batch({1, kK, 1, 1}), biases,
        ActivationMode::kNone, Batch({1, kK, 1, 1}), y, nullptr, {}, nullptr));
    return Download(y);
  };
  const std::vector<float> want = convolve(plain_filter, plain_bias);
  w.set_layout(FilterLayout::kOutputInputYX32_CudnnReordered);
  EXPECT_EQ(convolve(reordered_filter, reordered_bias), want);
}

TEST_F(RunnersTest, DoFusedConvolveTakesAnAlgorithmAndASideInputOfItsOwnType) {
  DataType output = kFloat;
  ProfileResult profile;
  const auto run = [&](const AlgorithmConfig& config,
                       ScratchAllocator* allocator) {
    const std::string text = Layer(
        "f32",
        absl::StrCat(
            "input b: $T[16,1,1]; input z: f16[2,16,2,2] $Y; output y = "
            "convert(relu(add(add(conv(x, w), convert(z, to=f32)), b)), to=",
            output == kFloat ? "f32" : "f16", ") $Y"));
    return Check(text, [&](Ports& p) {
      return dnn_->DoFusedConvolve(stream_.get(), kFloat, kHalf, kFloat, output,
                                   x_, p["x"], 1, w_, p["w"], plain_, p["z"], 1,
                                   bias_, p["b"], ActivationMode::kRelu, y_,
                                   p["y"], allocator, config, &profile);
    });
  };
  EXPECT_OK(run({}, nullptr));
  EXPECT_OK(run(AlgorithmConfig(profile.algorithm()), nullptr));
  EXPECT_OK(dnn_->DoFusedConvolve(stream_.get(), kFloat, kFloat, kFloat, kFloat,
                                  BatchDescriptor(x_).set_count(0), {}, 1, w_,
                                  Allocate(1 << 14), plain_, {}, 0, bias_,
                                  Allocate(64), ActivationMode::kNone,
                                  BatchDescriptor(y_).set_count(0), {}, nullptr,
                                  AlgorithmConfig(AlgorithmDesc()), nullptr));
  RunnerList<ConvRunner> runners;
  ASSERT_OK(dnn_->GetConvolveRunners(ConvolutionKind::FORWARD, kFloat, kFloat,
                                     nullptr, x_, {}, w_, {}, y_, {}, plain_,
                                     false, nullptr, {}, &runners));
  std::ranges::sort(runners, {}, &ConvRunner::GetWorkspaceSize);
  const AlgorithmDesc greedy = *runners.back()->ToAlgorithmDesc();
  EXPECT_OK(
      run(AlgorithmConfig(AlgorithmConfig(greedy).ToProto()), scratch_.get()));
  EXPECT_EQ(profile.algorithm(), greedy);
  // The convolution cannot lie in a narrower y, so every device needs scratch.
  output = kHalf;
  EXPECT_OK(run(AlgorithmConfig(greedy), scratch_.get()));
  OwningScratchAllocator nothing(*executor_, 0);
  EXPECT_ERROR(run(AlgorithmConfig(greedy), &nothing), kResourceExhausted,
               "limit of 0");
  EXPECT_ERROR(run(AlgorithmConfig(greedy, 0), nullptr), kResourceExhausted,
               "the configuration's 0");
  EXPECT_ERROR(run(AlgorithmConfig(greedy, AlgorithmDesc(-1, false)), &nothing),
               kInvalidArgument, "belongs to no engine");
}

TEST_F(RunnersTest, AGraphConvolutionFollowsItsText) {
  const auto expect = [&](DataType type, const std::string& graph,
                          std::string_view text, std::string_view order,
                          const Data& data) {
    ExpectAllRight<GraphConvOp>(
        {ConvolutionKind::FORWARD_GRAPH, type, kFloat, x_, w_, y_, plain_,
         graph},
        text, order,
        [&](bool fallback, auto* runners) {
          return dnn_->GetGraphConvolveRunners(
              ConvolutionKind::FORWARD_GRAPH, type, kFloat, stream_.get(), x_,
              w_, y_, plain_, fallback, {}, runners, graph);
        },
        data);
  };
  expect(DataType::kF8E4M3FN,
         "1:[f32]conv();2:[f32]scale(1);3:[f32]relu(2);4:[f8e4m3fn]invscale(3);"
         "5:[f32]amax(3);",
         Layer("f8e4m3",
               "input s: f32; input t: f32; r = relu(mul(conv(x, w), s)); "
               "output y = convert(div(r, t), to=f8e4m3) $Y; output m = "
               "reduce_amax(r, axes=[0,1,2,3])"),
         "x w s t y m", {{"s", {0.5}}, {"t", {0.125}}});
  expect(
      kHalf,
      "7:[f16]conv();3:[f32]add(7);4:[f32]elu(3);5:[bf16]min(4,7);6:[f32]max(4)"
      ";",
      Layer(
          "f16",
          "input a: f16[2,16,2,2] $Y; input b: f32[2,16,2,2] $Y; c = "
          "convert(conv(x, w), to=f32); e = elu(add(c, convert(a, to=f32)));"
          "output y = convert(min(e, c), to=bf16) $Y; output z = max(e, b) $Y"),
      "x w a b y z", {});
}

TEST_F(RunnersTest, FusedAndGraphConvolutionsComeBackFromTheirAlgorithms) {
  const auto expect = [&](const OpRunnerBase& runner, std::string_view type,
                          std::string_view rest, std::string_view order) {
    const DeviceAddressBase scratch = Allocate(runner.GetWorkspaceSize());
    EXPECT_OK(Check(Layer(type, rest), [&](Ports& p) {
      p.addresses["-"] = {};
      return runner.Launch(stream_.get(), nullptr, scratch, p.List(order));
    }));
  };
  constexpr auto kForward = ConvolutionKind::FORWARD;
  RunnerList<FusedConvRunner> fused;
  ASSERT_OK(dnn_->GetFusedConvolveRunners(
      kForward, kDouble, kDouble, kDouble, 2, 0, 0, stream_.get(), x_, w_,
      bias_, y_, plain_, false, ActivationMode::kRelu, {}, &fused));
  ASSERT_FALSE(fused.empty());
  ASSERT_OK_AND_ASSIGN(const auto fused_again,
                       dnn_->FusedConvolveRunnerFromDesc(
                           stream_.get(), *fused[0]->ToAlgorithmDesc(),
                           kForward, kDouble, kDouble, kDouble, 2, 0, 0, x_, w_,
                           bias_, y_, plain_, ActivationMode::kRelu));
  expect(*fused_again, "f64",
         "input b: $T[16,1,1]; output y = relu(add(mul(conv(x, w), 2), b)) $Y",
         "x w - b y");

  const std::string text = "1:[f32]conv();2:[f32]relu(1);";
  ASSERT_OK_AND_ASSIGN(const auto listed, FirstOf(text));
  ASSERT_OK_AND_ASSIGN(const auto again,
                       dnn_->GraphConvolveRunnerFromDesc(
                           stream_.get(), *listed->ToAlgorithmDesc(),
                           ConvolutionKind::FORWARD_GRAPH, kFloat, kFloat, x_,
                           w_, y_, plain_, text));
  expect(*again, "f32", "output y = relu(conv(x, w)) $Y", "x w y");
}

TEST_F(RunnersTest, AGraphConvolutionsErrorsNameTheStatement) {
  const std::pair<const char*, const char*> cases[] = {
      {"", "is empty"},
      {"1:[f32]conv()", "must end with"},
      {"1:[f32]conv()2:[f32]relu(1);", "expected \";\""},
      {"1:[f33]conv();", "unknown type \"f33\""},
      {"1:[f32]conv();2:[f32]gelu(1);", "in \"2:[f32]gelu(1)\": unknown op"},
      {"1:[f32]relu(1);", "conv must be the first"},
      {"1:[f32]conv();2:[f32]conv();", "the only one"},
      {"1:[f32]conv();1:[f32]relu(1);", "defined twice"},
      {"1:[f32]conv();2:[f32]relu(3);", "uid 3 is not defined"},
      {"1:[f32]conv();2:[f32]relu(1,1);", "cannot take 2"},
      {"1:[f32]conv();2:[f32]add();", "cannot take 0"},
      {"99999999999999999999:[f32]conv();", "is no uid"}};
  for (const auto& [text, message] : cases)
    EXPECT_ERROR(FirstOf(text), kInvalidArgument, message);
  ASSERT_OK_AND_ASSIGN(const auto runner,
                       FirstOf("1:[F32]Conv();\r\n\t2:[f32]relu(1);"));
  const DeviceAddressBase memory = Allocate(1 << 16);
  EXPECT_ERROR((*runner)(stream_.get(), nullptr, memory, {memory, memory}),
               kInvalidArgument, "takes 3 operands, got 2");
  EXPECT_ERROR(
      (*runner)(stream_.get(), nullptr, memory, {Allocate(8), memory, memory}),
      kInvalidArgument, "input \"input\" needs 2048 bytes");
}

TEST_F(RunnersTest, AFusedMatmulIsRowMajorWithPitches) {
  const std::pair<ActivationMode, const char*> modes[] = {
      {ActivationMode::kNone, "identity"},
      {ActivationMode::kRelu, "relu"},
      {ActivationMode::kGeluExact, "gelu"},
      {ActivationMode::kTanh, "tanh"},
      {ActivationMode::kSigmoid, "sigmoid"}};
  for (int i = 0; i < std::ssize(modes); ++i) {
    const bool trans_a = i % 2 == 1;
    const bool trans_b = i / 2 == 1;
    const DataType bias = i < 3 ? kHalf : kFloat;
    const std::string text = absl::StrCat(
        "input a: f16[8,24] strides", trans_a ? "[1,32]" : "[32,1]",
        "; input b: f16[24,16] strides", trans_b ? "[1,40]" : "[40,1]",
        "; input s: ", i < 3 ? "f16" : "f32", "[16]; output c = convert(",
        modes[i].second,
        "(add(convert(matmul(a, b), to=f32), convert(s, to=f32))), to=f16) "
        "strides[24,1]");
    ExpectAllRight<FusedMatmulOp>(
        {kHalf, bias, kHalf, trans_a, trans_b, 8, 16, 24, 32, 40, 24,
         modes[i].first},
        text, "a b s c", [&](bool fallback, auto* runners) {
          return dnn_->GetFusedMatmulRunners(
              kHalf, bias, kHalf, stream_.get(), trans_a, trans_b, 8, 16, 24,
              32, 40, 24, modes[i].first, fallback, {}, runners);
        });
  }
  EXPECT_ERROR(dnn_->FusedMatmulRunnerFromDesc(nullptr, {}, kHalf, kHalf, kHalf,
                                               false, false, UINT64_MAX, 1, 1,
                                               1, 1, 1, ActivationMode::kNone),
               kInvalidArgument, "negative");
}

TEST_F(RunnersTest, ANormRunsOverAMiddleAxisInAnyLayout) {
  const auto data = TensorDescriptor::For(kFloat, {2, 32, 4}, {1, 2, 0});
  const auto other = TensorDescriptor::For(kFloat, {2, 32, 4}, {2, 1, 0});
  const auto parameter = TensorDescriptor::For(kFloat, {1, 32, 1}, {2, 1, 0});
  const auto statistic = TensorDescriptor::For(kFloat, {2, 1, 4}, {0, 1, 2});
  const std::string start =
      "input x: f32[2,32,4] strides[128,1,32]; input s: f32[32]; t = "
      "transpose(x, order=[0,2,1]);";
  const std::string forward =
      start +
      "input b: f32[32]; n, m, r = layer_norm(t, s, b, epsilon=0.5); output y "
      "= transpose(n, order=[0,2,1]);";
  ExpectNorm(
      {NormKind::LAYER_FWD_INFER, 0.5, data, parameter, other, parameter},
      forward, "x s y b");
  ExpectNorm({NormKind::LAYER_FWD_TRAIN,
              0.5,
              data,
              parameter,
              other,
              parameter,
              {},
              statistic,
              statistic},
             forward + "output m strides[1,2,1]; output r strides[1,2,1]",
             "x s y b m r");
  ExpectNorm({NormKind::LAYER_BWD,
              0.5,
              data,
              parameter,
              other,
              {},
              data,
              statistic,
              statistic,
              parameter,
              parameter},
             start +
                 "input dy: f32[2,32,4] strides[128,1,32]; input m: f32[2,4,1] "
                 "strides[1,2,1]; input r: f32[2,4,1] strides[1,2,1];"
                 "d, ds, db = layer_norm_backward(transpose(dy, "
                 "order=[0,2,1]), t, s, m, r); output dx = transpose(d, "
                 "order=[0,2,1]); output ds; output db",
             "x s dx dy m r ds db");
  EXPECT_ERROR(dnn_->NormRunnerFromDesc(nullptr, {}, NormKind::LAYER_FWD_TRAIN,
                                        0.5, data, parameter, other, parameter,
                                        {}, {}, {}, {}, {}),
               kInvalidArgument, "needs the expectation descriptor");
}

}  // namespace
}  // namespace sednn::dnn
