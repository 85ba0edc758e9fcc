// XLA's attention and block-scaled builders, by the order of their operands.
#include "dnn/graph_builders.h"

#include <cmath>

#include "absl/strings/str_replace.h"
#include "dnn/ops/ops.h"
#include "stream_executor/host/host_platform.h"
#include "tests/harness/call_test.h"

namespace sednn::dnn {
namespace {

// Tensors are [2, 2, 8, size], and lie token by token.
class BuildersTest : public CallTest {
 protected:
  MatmulTensorDescriptor Operand(int64_t size, bool over_length) const {
    return MatmulTensorDescriptor::For(type_, {2, 8, 2, size}, {3, 2, 1, 0},
                                       {0, 2}, {over_length ? 1 : 3});
  }
  TensorDescriptor Result(int64_t size) const {
    return TensorDescriptor::For(type_, {2, 2, 8, size}, {3, 1, 2, 0});
  }
  TensorDescriptor Stats() const {
    return TensorDescriptor::For(DataType::kFloat,
                                 {int64_t{2} * segments_, 2, 8}, {2, 1, 0});
  }
  MatmulTensorDescriptor Scores() const {
    return MatmulTensorDescriptor::For(type_, {2, 2, 8, 8}, {3, 2, 1, 0},
                                       {0, 1}, {2});
  }

  absl::StatusOr<DnnGraph> Forward() const {
    return GetCudnnFlashAttentionOperationGraph(
        *dnn_, Operand(16, false), Operand(16, false), Operand(32, true),
        Result(32), bias_, Stats(), {}, {}, 0.5, dropout_.has_value(), dropout_,
        mask_, window_, segments_, mod_);
  }
  absl::StatusOr<DnnGraph> Backward() const {
    return GetCudnnFlashAttentionBackwardOperationGraph(
        *dnn_, Operand(16, true), Operand(16, true), Scores(),
        Operand(32, false), Operand(32, true), Result(16), Result(16),
        Result(32), bias_, bias_, dropout_, /*seed=*/7, 0.5,
        dropout_.has_value(), bias_.has_value(), mask_,
        /*force_deterministic=*/true, window_, segments_, mod_);
  }

  std::vector<DeviceAddressBase> WithWorkspace(
      const DnnGraph& graph, std::vector<DeviceAddressBase> operands) {
    operands.push_back(Allocate(graph.LargestWorkspaceSize() + 256));
    return operands;
  }
  absl::Status Execute(const absl::StatusOr<DnnGraph>& graph,
                       std::vector<DeviceAddressBase> operands,
                       int64_t ordinal = 0) {
    RETURN_IF_ERROR(graph.status());
    operands = WithWorkspace(*graph, std::move(operands));
    RETURN_IF_ERROR(
        graph->Execute(*stream_, absl::MakeSpan(operands), ordinal));
    return stream_->BlockHostUntilDone();
  }

  static std::string Text(std::string_view rest, std::string_view options,
                          std::string_view type = "f16") {
    return absl::StrReplaceAll(
        absl::StrCat("input q: $T[2,2,8,16] $Q; input k: $T[2,2,8,16] $Q; "
                     "input v: $T[2,2,8,32] $V;",
                     rest),
        {{"$T", type},
         {"$Q", "strides[256,16,32,1]"},
         {"$V", "strides[512,32,64,1]"},
         {"$O", absl::StrCat("scale=0.5, ", options)}});
  }
  static std::string BothWays(std::string_view inputs, std::string_view options,
                              bool has_bias = false) {
    return Text(
        absl::StrCat(inputs,
                     "; input do: $T[2,2,8,32] $V; o, lse = attention(q, k, v, "
                     "$O); dq, dk, dv",
                     has_bias ? ", db" : "",
                     " = attention_backward(do, q, k, v, o, lse, $O); output o "
                     "$V; output lse; output dq $Q; output dk $Q; output dv $V",
                     has_bias ? "; output db" : ""),
        options);
  }

  DataType type_ = DataType::kHalf;
  FMHAMaskKind mask_ = FMHAMaskKind::NO_MASK;
  int window_ = 0;
  int segments_ = 1;
  std::optional<double> dropout_;
  std::optional<TensorDescriptor> bias_;
  const ScoreModFunc* mod_ = nullptr;
};

TEST_F(BuildersTest, TakeABiasLengthsAWindowAndExtras) {
  const ScoreModFunc mod = {
      MakeScoreMod([](const ScoreInputs& in) {
        return in.score * in.aux[0];
      }).value(),
      {TensorDescriptor::For(DataType::kFloat, {2, 2}, {1, 0})}};
  mod_ = &mod;
  mask_ = FMHAMaskKind::PADDING_CAUSAL;
  window_ = 3;
  bias_ = TensorDescriptor::For(type_, {1, 2, 8, 8}, {3, 2, 1, 0});
  EXPECT_OK(Check(
      BothWays("input b: $T[1,2,8,8]; input n: i32[2]; input m: i32[2]; input "
               "e: f32[2,2,1,1]",
               "bias=b, q_lengths=n, kv_lengths=m, causal=true, window=3, "
               "aux0=e, score_mod={mul(score, aux0)}",
               /*has_bias=*/true),
      [&](Ports& p) {
        RETURN_IF_ERROR(Execute(Forward(), p.List("q k v b n m e o lse")));
        return Execute(Backward(),
                       p.List("q k v lse do b o n m e dq dk dv db"));
      },
      {{"n", {8, 5}}, {"m", {7, 6}}}));
}

TEST_F(BuildersTest, TakeAMaskAndTablesAndGiveGradientsOfExtras) {
  const auto table = TensorDescriptor::For(DataType::kFloat, {2, 15}, {1, 0});
  const auto gains = TensorDescriptor::For(DataType::kFloat, {2, 2}, {1, 0});
  ScoreModFunc mod = {
      .function = MakeScoreMod([](const ScoreInputs& in) {
                    return in.score * in.aux[1] +
                           Lookup(in.aux[0], {in.head, in.key - in.query + 7});
                  }).value(),
      .extras = {table, gains,
                 TensorDescriptor::For(DataType::kInt32, {8}, {0})},
      .mask = MakeMaskMod([](const ScoreInputs& in) {
                return Pointwise("cmp_eq", {Lookup(in.aux[2], {in.query}),
                                            Lookup(in.aux[2], {in.key})});
              }).value(),
      .gradients = {table, gains}};
  mod_ = &mod;
  EXPECT_OK(Check(
      Text("input do: $T[2,2,8,32] $V; input t: f32[2,15]; input g: "
           "f32[2,2,1,1]; input ids: i32[8]; o, lse = attention(q, k, v, $O); "
           "dq, dk, dv, dt, dg = attention_backward(do, q, k, v, o, lse, $O, "
           "aux_gradients=2); output o $V; output lse; output dq $Q; output dk "
           "$Q; output dv $V; output dt; output dg",
           "aux0=t, aux1=g, aux2=ids, score_mod={add(mul(score, aux1), "
           "lookup(aux0, head, add(sub(key, query), 7)))}, "
           "mask_mod={cmp_eq(lookup(aux2, query), lookup(aux2, key))}"),
      [&](Ports& p) {
        RETURN_IF_ERROR(Execute(Forward(), p.List("q k v t g ids o lse")));
        return Execute(Backward(),
                       p.List("q k v lse do o t g ids dq dk dv dt dg"));
      },
      {{"ids", {0, 0, 0, 1, 1, 2, 2, 0}}}));
  mod.gradients.push_back(table);
  EXPECT_ERROR(Backward(), kInvalidArgument, "aux2 must be a float");
}

TEST_F(BuildersTest, AGraphsPlansAreBuiltAndTuned) {
  ASSERT_OK_AND_ASSIGN(DnnGraph graph, Forward());
  ASSERT_OK(graph.BuildAll(*dnn_));
  const std::string text =
      Text("o, lse = attention(q, k, v, $O); output o $V; output lse",
           "causal=false");
  EXPECT_OK(Check(text, [&](Ports& p) -> absl::Status {
    DnnGraph::OperandsByUid operands;
    int64_t uid = 0;
    for (const DeviceAddressBase& operand : p.List("q k v o lse"))
      operands[++uid] = operand;
    const DeviceAddressBase workspace =
        Allocate(graph.LargestWorkspaceSize() + 256);
    ASSIGN_OR_RETURN(const std::vector<double> times,
                     graph.Autotune(*stream_, operands, workspace));
    EXPECT_GT(times.size(), OnGpu() ? 1 : 0);
    return graph.ExecutePlan(*stream_, operands, workspace);
  }));
}

TEST_F(BuildersTest, KeysAndValuesShareAType) {
  const MatmulTensorDescriptor values = Operand(32, true);
  type_ = DataType::kF8E4M3FN;
  EXPECT_ERROR(GetCudnnFlashAttentionF8OperationGraph(
                   *dnn_, Operand(16, false), Operand(16, false), values,
                   Result(32), Stats(), 0.5, mask_),
               kInvalidArgument, "f16");
}

TEST_F(BuildersTest, AlibiIsCausalWithSlopes) {
  mask_ = FMHAMaskKind::ALIBI;
  EXPECT_OK(Check(BothWays("", "causal=true, alibi=true"), [&](Ports& p) {
    RETURN_IF_ERROR(Execute(Forward(), p.List("q k v o lse")));
    return Execute(Backward(), p.List("q k v lse do o dq dk dv"));
  }));
}

// The four segments start at tokens 0, 3, 8 and 10, and v is wider than k. The
// expected values come from dense attention under a mask of the segments.
TEST_F(BuildersTest, PackedOffsetsServeTensorsOfOtherWidths) {
  segments_ = 2;
  const std::string text = BothWays(
      "input s: i32[2,8]; input n: i32[4]; input at: i32[5]; input stats: "
      "f32[4,2,8];"
      "same = cmp_eq(reshape(s, dims=[2,1,8,1]), reshape(s, dims=[2,1,1,8]))",
      "mask=same");
  EXPECT_OK(Check(
      absl::StrReplaceAll(text, {{"output lse;", ""}}),
      [&](Ports& p) {
        RETURN_IF_ERROR(Execute(Forward(), p.List("q k v n n at at o stats")));
        const std::vector<float> stats = Download(p["stats"]);
        EXPECT_TRUE(std::isfinite(stats[2]) && std::isinf(stats[3]) &&
                    std::isfinite(stats[16 + 4]));
        return Execute(Backward(),
                       p.List("q k v stats do o n n at at dq dk dv"));
      },
      {{"s", {0, 0, 0, 1, 1, 1, 1, 1, 2, 2, 3, 3, 3, 3, 3, 3}},
       {"n", {3, 5, 2, 6}},
       {"at", {0, 96, 256, 320, 512}}}));
}

TEST_F(BuildersTest, PagingNeedsBothTables) {
  const auto table =
      TensorDescriptor::For(DataType::kInt32, {2, 1, 2, 1}, {3, 2, 1, 0});
  const auto paged = [&](const std::optional<TensorDescriptor>& of_v) {
    return GetCudnnFlashAttentionOperationGraph(
        *dnn_, Operand(16, false), Operand(16, false), Operand(32, true),
        Result(32), {}, {}, table, of_v, 0.5, false, {}, mask_, 0, 1, nullptr);
  };
  EXPECT_ERROR(paged({}), kInvalidArgument, "both page tables");
  EXPECT_OK(
      Check(Text("input n: i32[2]; input m: i32[2]; input a: i32[2,2]; input "
                 "b: i32[2,2]; output o = attention(q, k, v, $O) $V",
                 "q_lengths=n, kv_lengths=m, k_pages=a, v_pages=b"),
            [&](Ports& p) {
              return Execute(paged(table), p.List("q k v n m a b o"));
            },
            {{"n", {8, 3}},
             {"m", {11, 16}},
             {"a", {1, 0, 0, 1}},
             {"b", {0, 1, 1, 1}}}));
}

TEST_F(BuildersTest, DropoutAdvancesOnTheDeviceAndABackwardTakesItsSeed) {
  dropout_ = 0.3;
  absl::StatusOr<DnnGraph> forward = Forward();
  ASSERT_OK(forward);
  ASSERT_OK(forward->InitDropoutState(2, /*seed=*/7, 16));
  const absl::StatusOr<DnnGraph> backward = Backward();
  const std::string text = BothWays("input s: i64[2]", "dropout=0.3, state=s");
  for (const double offset : {16, 32}) {
    EXPECT_OK(Check(text,
                    [&](Ports& p) {
                      RETURN_IF_ERROR(Execute(forward, p.List("q k v o lse"),
                                              /*ordinal=*/1));
                      return Execute(backward,
                                     p.List("q k v lse do o dq dk dv"));
                    },
                    {{"s", {7, offset}}}));
  }

  // Replay n of a deserialized graph is run n of the first, on its other
  // counter.
  ASSERT_OK_AND_ASSIGN(
      const auto loaded,
      dnn_->DeserializeGraph(*stream_, forward->executable()->Serialize()));
  EXPECT_OK(Check(
      Text("input s: i64[2]; o, lse = attention(q, k, v, $O); output o $V; "
           "output lse",
           "dropout=0.3, state=s"),
      [&](Ports& p) {
        EXPECT_ERROR(Execute(*loaded, p.List("q k v o lse")),
                     kFailedPrecondition, "InitDropoutState");
        EXPECT_ERROR(Execute(forward, p.List("q k v o lse"), /*ordinal=*/2),
                     kInvalidArgument, "2 local devices");
        RETURN_IF_ERROR(loaded->InitDropoutState(1, 7, 16));
        const auto commands = NewCommands();
        RETURN_IF_ERROR(commands
                            ->CreateDnnGraphCommand(
                                *loaded, *stream_,
                                WithWorkspace(*loaded, p.List("q k v o lse")),
                                {})
                            .status());
        RETURN_IF_ERROR(commands->Finalize());
        for (int run = 0; run < 3; ++run) {
          RETURN_IF_ERROR(Execute(forward, p.List("q k v o lse")));
          const std::vector<uint16_t> direct = Download<uint16_t>(p["o"]);
          RETURN_IF_ERROR(commands->Submit(*stream_));
          EXPECT_EQ(Download<uint16_t>(p["o"]), direct);
        }
        RETURN_IF_ERROR(loaded->UpdateDropoutState(0));
        RETURN_IF_ERROR(commands->Submit(*stream_));
        return stream_->BlockHostUntilDone();
      },
      {{"s", {7, 80}}}));
}

TEST_F(BuildersTest, DropoutCountersStayOnlyWithTheirDevice) {
  dropout_ = 0.3;
  ASSERT_OK_AND_ASSIGN(DnnGraph forward, Forward());
  ASSERT_OK(forward.InitDropoutState(1, /*seed=*/7, 16));
  ASSERT_OK(forward.Prepare(*dnn_, {}));
  EXPECT_OK(forward.UpdateDropoutState(0));
  DnnSupport* const host =
      host::GetHostPlatform().ExecutorForDevice(0).value()->AsDnn();
  if (host == dnn_) return;
  ASSERT_OK(forward.Prepare(*host, {}));
  EXPECT_ERROR(forward.UpdateDropoutState(0), kFailedPrecondition,
               "InitDropoutState");
}

TEST_F(BuildersTest, Fp8TakesItsScalesInXlasOrder) {
  type_ = DataType::kF8E4M3FN;
  mask_ = FMHAMaskKind::CAUSAL;
  const auto forward = [&] {
    return GetCudnnFlashAttentionF8OperationGraph(
        *dnn_, Operand(16, false), Operand(16, false), Operand(32, true),
        Result(32), Stats(), 0.5, mask_);
  };
  const Data data = {
      {"descale_q", {0.5}},     {"descale_k", {1.5}}, {"descale_v", {3}},
      {"descale_s", {1. / 64}}, {"scale_s", {64}},    {"scale_o", {8}},
      {"descale_o", {0.125}},   {"descale_do", {2}},  {"descale_dp", {0.25}},
      {"scale_dp", {4}},        {"scale_dq", {0.75}}, {"scale_dk", {6}},
      {"scale_dv", {12}},       {"lse", {3}}};
  const auto with = [](std::string_view rest,
                       const std::vector<std::string>& scales) {
    std::string inputs;
    std::string options = "causal=true";
    for (const std::string& name : scales) {
      absl::StrAppend(&inputs, "input ", name, ": f32;");
      absl::StrAppend(&options, ", ", name, "=", name);
    }
    return Text(absl::StrCat(inputs, rest), options, "f8e4m3");
  };
  EXPECT_OK(Check(
      with("o, lse, ms, mo = attention(q, k, v, $O); output o $V; output lse; "
           "output ms; output mo",
           {"descale_q", "descale_k", "descale_v", "descale_s", "scale_s",
            "scale_o"}),
      [&](Ports& p) {
        return Execute(forward(),
                       p.List("q k v descale_q descale_k descale_v descale_s "
                              "scale_s scale_o o ms mo lse"));
      },
      data));
  EXPECT_OK(Check(
      with("input o: $T[2,2,8,32] $V; input do: $T[2,2,8,32] $V; input lse: "
           "f32[2,2,8]; dq, dk, dv, a, b, c, d = attention_backward(do, q, k, "
           "v, o, lse, $O);"
           "output dq $Q; output dk $Q; output dv $V; output a; output b; "
           "output c; output d",
           {"descale_q", "descale_k", "descale_v", "descale_s", "descale_o",
            "descale_do", "descale_dp", "scale_s", "scale_dp", "scale_dq",
            "scale_dk", "scale_dv"}),
      [&](Ports& p) {
        return Execute(
            GetCudnnFlashAttentionBackwardF8OperationGraph(
                *dnn_, Operand(16, true), Operand(16, true), Scores(),
                Operand(32, false), Operand(32, true), Result(16), Result(16),
                Result(32), 0.5, mask_),
            p.List("q k v o do lse descale_q descale_k descale_v descale_s "
                   "descale_o descale_do descale_dp scale_s scale_dp scale_dq "
                   "scale_dk scale_dv dq dk dv a b c d"));
      },
      data));
  mask_ = FMHAMaskKind::PADDING_CAUSAL;
  EXPECT_ERROR(forward(), kInvalidArgument, "padding mask");
}

TEST_F(BuildersTest, ABlockScaledDotReadsTiledScalesInMemoryOrder) {
  const auto tensor = [](DataType type, int64_t rows, int64_t columns) {
    return TensorDescriptor::For(type, {columns, rows}, {0, 1});
  };
  // Memory is [r0][c0][r2][r1][c1], for row 128 r0 + 32 r1 + r2 and column 4 c0
  // + c1.
  const auto real = [](std::string_view x, std::string_view s, int rows) {
    return absl::StrFormat(
        "reshape(mul(reshape(convert(%s, to=f32), dims=[%d,6,32]), "
        "slice(reshape(transpose(convert(%s, to=f32), order=[0,3,2,1,4]), "
        "dims=[-1,8,1]), end=[%d,6,1])), dims=[%d,192])",
        x, rows, s, rows, rows);
  };
  EXPECT_OK(Check(
      absl::StrCat(
          "input a: f8e4m3[130,192]; input b: f8e4m3[40,192]; input s: "
          "f8e8m0[2,2,32,4,4]; input t: f8e8m0[1,2,32,4,4]; input g: bf16;"
          "output y = convert(mul(matmul(",
          real("a", "s", 130), ", transpose(", real("b", "t", 40),
          ", order=[1,0])), convert(g, to=f32)), to=bf16)"),
      [&](Ports& p) {
        return Execute(GetCudnnBlockScaledDotOperationGraph(
                           *dnn_, tensor(DataType::kF8E4M3FN, 130, 192),
                           tensor(DataType::kF8E8M0FNU, 256, 8),
                           tensor(DataType::kF8E4M3FN, 40, 192),
                           tensor(DataType::kF8E8M0FNU, 40, 6), DataType::kBF16,
                           32, /*has_global_scale=*/true),
                       p.List("a b s t g y"));
      }));
}

}  // namespace
}  // namespace sednn::dnn
