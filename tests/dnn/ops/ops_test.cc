// What the ops' definitions alone must get right.
#include "dnn/ops/ops.h"

#include <cmath>
#include <numeric>
#include <set>

#include "dnn/graph/rewriter.h"
#include "dnn/io/text.h"
#include "dnn/reference/random_inputs.h"
#include "dnn/reference/reference.h"
#include "tests/conformance/cases.h"
#include "tests/conformance/random_graph.h"
#include "tests/harness/harness.h"

namespace sednn {
namespace {

class Coverage {
 public:
  void Add(const Graph& graph) {
    for (const Node& node : graph.nodes()) {
      if (graph.IsUsed(node.results[0])) ops_.insert(node.op.name());
    }
  }

  void Expect(bool (*wanted)(std::string_view) = nullptr) const {
    for (const Op& op : AllOps()) {
      if (op.info().needs_peers) continue;  // Tests of groups have these.
      EXPECT_TRUE(ops_.contains(op.name()) || (wanted && !wanted(op.name())))
          << op.name();
    }
  }

 private:
  std::set<std::string_view> ops_;
};

TEST(CoverageTest, EveryOpHasACase) {
  Coverage coverage;
  for (const Case& c : AllCases()) coverage.Add(Parse(c.text));
  coverage.Expect();
}

TEST(CoverageTest, EveryOpHasASample) {
  Coverage coverage;
  for (const Sample& s : AllSamples())
    coverage.Add(s.For({kF32, {2, 2, 2, 2}}).value());
  coverage.Expect();
}

TEST(CoverageTest, EveryGradientOpMeetsFiniteDifferences) {
  Coverage coverage;
  for (const Case& c : AllGradients()) coverage.Add(Parse(c.text));
  coverage.Expect([](std::string_view op) {
    return op.ends_with("_backward") || op.ends_with("grad") ||
           op == "dbn_weight";
  });
}

TEST(CoverageTest, RandomGraphsHoldEveryOpAndType) {
  Coverage coverage;
  std::set<DType> types;
  for (int seed = 0; seed < kRandomGraphs; ++seed) {
    const Graph graph = MakeRandomGraph(seed).graph;
    coverage.Add(graph);
    for (const Port& port : graph.outputs()) types.insert(port.type.dtype);
  }
  coverage.Expect();
  EXPECT_THAT(types, testing::ElementsAreArray(AllDTypes()));
}

// The primitives that this value alone needs.
Graph GraphOf(const Graph& graph, ValueId value) {
  Rewriter copy(graph);
  for (const Node& node : graph.nodes()) copy.Keep(node);
  copy.builder().Output("only", copy[value]);
  return DecomposeAll(std::move(copy.builder()).Build().value()).value();
}

using GradientTest = testing::TestWithParam<Case>;

// The gradients are those of the sum of y dy.
TEST_P(GradientTest, MatchesFiniteDifferences) {
  constexpr double kStep = 1e-6;
  const Graph graph = Parse(GetParam().text);
  const std::vector<Tensor> inputs = GetParam().Inputs(graph);
  const auto find = [](const std::vector<Port>& ports, std::string_view name) {
    return std::ranges::find(ports, name, &Port::name) - ports.begin();
  };
  const std::vector<double> dy =
      inputs.at(find(graph.inputs(), "dy")).ToDoubles();
  const Graph forward =
      GraphOf(graph, graph.outputs().at(find(graph.outputs(), "y")).value);
  const auto loss = [&](size_t input, size_t element, double step) {
    std::vector<Tensor> moved = inputs;
    std::vector<double> values = inputs[input].ToDoubles();
    values[element] += step;
    moved[input] = Tensor(inputs[input].type(), values);
    const std::vector<double> y =
        EvaluateInF64(forward, moved).value()[0].ToDoubles();
    return std::inner_product(y.begin(), y.end(), dy.begin(), 0.0);
  };
  ASSERT_OK_AND_ASSIGN(const std::vector<Tensor> outputs,
                       EvaluateInF64(graph, inputs));
  ASSERT_GT(outputs.size(), 1);
  for (size_t i = 0; i < outputs.size(); ++i) {
    const std::string& name = graph.outputs()[i].name;
    if (name == "y") continue;
    const size_t input = find(graph.inputs(), name.substr(1));
    const std::vector<double> gradient = outputs[i].ToDoubles();
    // Of a large one, a spread of elements.
    for (size_t j = 0; j < gradient.size();
         j += gradient.size() > 100 ? 7 : 1) {
      const double slope =
          (loss(input, j, kStep) - loss(input, j, -kStep)) / (2 * kStep);
      EXPECT_NEAR(gradient[j], slope, 1e-6 * (1 + std::abs(slope)))
          << name << "[" << j << "]";
    }
  }
}

INSTANTIATE_TEST_SUITE_P(All, GradientTest, testing::ValuesIn(AllGradients()),
                         [](const auto& info) { return info.param.name; });

TEST(OpsTest, ErrorsNameTheRule) {
  const std::pair<std::string_view, std::string_view> calls[] = {
      {"conv_dgrad(x, w, input=[2,4,9,9])",
       "dy must have dims [2,4,7,7], got f32[2,4,5,5]"},
      {"conv_dgrad(x, w, input=[2,-4,9,9])", "negative size"},
      {"conv_wgrad(x, x, filter=[4,4])", "w must have the rank of x"},
      {"conv(x, w, type=i32)", "type must be f32, got i32"},
      {"matmul(q, x)", "one element type"},
      {"matmul(x, x, rows=i)", "must broadcast to the batch [2,4]"},
      {"matmul(x, x, padding=1)", "padding needs rows or columns"},
      {"add(q, q)", "is not defined for f8e4m3[5,5]; use convert"},
      {"relu(i, slope=0.5)", "is not defined for i32[3]"},
      {"relu(x, lower=2, upper=1)", "lower=2 is above upper=1"},
      {"reduce_sum(q, axes=[0])", "16 bits or more"},
      {"reduce_mean(i, axes=[0])", "16 bits or more"},
      {"conv_wgrad(x, x, filter=[4,4,0,1])",
       "the window is empty along axis 2"},
      {"batch_norm(x, c, c, running_mean=c)", "come together"},
      {"batch_norm_backward(x, x, c, c, x)", "inv_std must have dims [4]"},
      {"adaptive_layer_norm(x, w, w)", "the rank, and 1 or each size"},
      {"max_pool_backward(x, x, input=[2,4,5,5], window=1)",
       "indices must be integers"},
      {"scatter(x, i, x)", "updates must have dims [3,4,5,5]"},
      {"dynamic_update_slice(w, iota(dims=[4]), x)", "must fit within"},
      {"grouped_matmul(q, reshape(q, dims=[1,5,5]), i, top_k=2)",
       "needs slots"},
      {"resize(x, size=3, align_corners=true)", "align_corners needs linear"},
      {"random_normal(i, dims=[2])", "state must be i64[2]"},
      {"random_bernoulli(i, dims=[2], generator=cudnn)", "philox or philox16"},
      {"lookup(x, i, i)",
       "needs an index for each axis of f32[2,4,5,5], got 2"},
      {"lookup(c, cmp_gt(i, 0))", "an index must be a float"},
      {"block_quantize(x, block=4, type=f16)", "8 bits or fewer"},
      {"block_dequantize(q, c, block=2)", "scale must have dims [5,3]"},
  };
  for (const auto& [call, rule] : calls) {
    EXPECT_ERROR(
        ParseGraph(absl::StrCat(
            "input x: f32[2,4,5,5]\ninput w: f32[4,4,3,3]\ninput c: f32[4]\n",
            "input i: i32[3]\ninput q: f8e4m3[5,5]\noutput y = ", call)),
        kInvalidArgument, rule);
  }
}

// Every operand and result is within the limit, and a value between them is
// not.
TEST(OpsTest, ADecompositionPastTheLimitIsRefused) {
  for (const char* text : {
           R"(input x: f32[1,1,1,1073741824]
              output y = resize(x, size=[1073741824,1]))",
           R"(input a: f32[16777216,16777216]
              input b: f32[4,16777216,1]
              input n: i32[4]
              output y = matmul(a, b, rows=n, depth=n))",
           R"(input x: f32[1,281474976710656]
              output y = lrn_backward(x, x, radius=281474976710656))",
           R"(input x: f32[281474976710656]
              output y = block_quantize(x, block=3))",
           R"(input x: f8e4m3[16777216,16777216,1]
              input s: f32[5592406,5592406,1]
              output y = block_dequantize(x, s, block=[3,3,2]))",
           R"(input q: f32[1,1,1048576,1024]
              input k: f32[1,1,1,1024]
              input at: i32[1048577]
              output y = attention(q, k, k, q_offsets=at, kv_offsets=at))",
       }) {
    SCOPED_TRACE(text);
    EXPECT_ERROR(DecomposeAll(Parse(text)), kInvalidArgument, "2^48");
  }
}

TEST(OpsTest, AnLstmInCapitalsGivesItsCellState) {
  GraphBuilder b;
  const Value x = b.Input("x", kF32, {3, 2, 1});
  const Value params = b.Input("params", kF32, {16});
  const RnnAttributes lstm = {.mode = "LSTM", .hidden = 1};
  EXPECT_EQ(Rnn(x, params, lstm).c.dims(), Dims({1, 2, 1}));
  EXPECT_EQ(RnnBackward({x}, x, params, lstm).dc0.dims(), Dims({1, 2, 1}));
  EXPECT_OK(b.status());
}

TEST(OpsTest, TheReferenceRefusesAReserveAsBadInput) {
  const Graph graph = Parse(R"(
    input x: f32[3,2,1]
    input params: f32[16]
    output y = rnn(x, params, hidden=1, reserve_bytes=64))");
  EXPECT_ERROR(EvaluateInF64(graph, RandomInputs(graph).MakeAll()),
               kInvalidArgument, "reserve_bytes");
}

TEST(OpsTest, BuilderFunctionsMakeTheOpsOfTheTextForm) {
  GraphBuilder b;
  const Value x = b.Input("x", kF32, {2, 4, 5, 5});
  const Value c = b.Input("c", kF32, {4});
  const Value i = b.Input("i", kI32, {4});
  const Normalized n =
      BatchNorm(x, c, c, {.running_mean = c, .running_variance = c});
  const Value dx = NormBackward(Norm::kBatch, n.y, x, c, n).dx;
  const Value dw = ConvWgrad(x, dx, {4, 4, 1, 1});
  const Value back =
      AvgPoolBackward(ConvDgrad(dx, dw, x.dims()), x.dims(), {.window = {1}});
  const Value sized = ResizeBackward(Resize(back, {3}), {5}, {.linear = true});
  const Value leaky =
      Pointwise("relu", {SoftmaxBackward(sized, x)}, {{"slope", 0.5}});
  b.Output("y", DynamicUpdateSlice(ScatterAdd(Scatter(x, i, leaky, 1), i, x, 1),
                                   i, x));
  b.Output("v", n.next_variance);
  ASSERT_OK_AND_ASSIGN(const Graph graph, std::move(b).Build());
  EXPECT_EQ(graph.Fingerprint(), Parse(R"(
    input x: f32[2,4,5,5]
    input c: f32[4]
    input i: i32[4]
    n, m, r, m2, v = batch_norm(x, c, c, running_mean=c, running_variance=c)
    dx = batch_norm_backward(n, x, c, m, r)
    dw = conv_wgrad(x, dx, filter=[4,4,1,1])
    back = avg_pool_backward(conv_dgrad(dx, dw, input=[2,4,5,5]), input=[2,4,5,5], window=1)
    sized = resize_backward(resize(back, size=3), size=5, linear=true)
    leaky = relu(softmax_backward(sized, x), slope=0.5)
    output y = dynamic_update_slice(scatter_add(scatter(x, i, leaky, axis=1), i, x, axis=1), i, x)
    output v)")
                                     .Fingerprint());
}

}  // namespace
}  // namespace sednn
