// What must hold for every op, on the kinds of input that hide faults.
#include <cmath>

#include "dnn/graph/builder.h"
#include "dnn/graph/strides.h"
#include "dnn/reference/random_inputs.h"
#include "dnn/reference/reference.h"
#include "tests/conformance/cases.h"
#include "tests/harness/harness.h"

namespace sednn {
namespace {

// The same graph, with every port reversed in memory and with gaps. Axes of
// size 1 get a stride that means nothing.
Graph Scrambled(const Graph& graph) {
  const auto strides_of = [](const Port& port) {
    Dims strides;
    int64_t next = 3;
    for (const int64_t size : port.type.dims) {
      strides.push_back(size == 1 ? 999 : next);
      next = next * size + 1;
    }
    return strides;
  };
  GraphBuilder b;
  std::vector<Value> values(graph.values().size());
  for (const Port& port : graph.inputs()) {
    values[port.value] =
        b.AddInput(port.role, port.name, port.type, {strides_of(port)});
  }
  for (const Node& node : graph.nodes()) {
    const std::vector<Value> results = b.AddNode(
        node.op, Permute(values, {node.operands.begin(), node.operands.end()}));
    for (size_t i = 0; i < results.size(); ++i)
      values[node.results[i]] = results[i];
  }
  for (const Port& port : graph.outputs())
    b.Output(port.name, values[port.value], {strides_of(port)});
  return std::move(b).Build().value();
}

class RuleTest : public DeviceTest, public testing::WithParamInterface<Sample> {
 protected:
  Graph For(const Dims& dims, DType dtype = kF32) {
    return GetParam().For({dtype, dims}).value();
  }

  // On random inputs, after `change` has had the elements of x.
  absl::Status Check(
      const Graph& graph, Conditions conditions = {},
      const std::function<void(std::vector<double>&)>& change = nullptr) {
    std::vector<Tensor> inputs = RandomInputs(graph).MakeAll();
    if (change) {
      std::vector<double> x = inputs[0].ToDoubles();
      change(x);
      inputs[0] = Tensor(inputs[0].type(), x);
    }
    options_.alignment = conditions.alignment;
    ASSIGN_OR_RETURN(const Executable executable,
                     dnn_->Compile(graph, options_));
    ASSIGN_OR_RETURN(const auto want, EvaluateInF64(graph, inputs));
    return WithContext(
        executable.Explain(),
        CheckExecutable(executable, *stream_, inputs, want, conditions));
  }

  CompileOptions options_ = ByRule();
};

// A stable formula loses the shift's 10 bits. One that squares first loses 20,
// and one that takes the exponential first overflows.
TEST_P(RuleTest, DataFarFromZeroKeepsItsPrecision) {
  options_.allow_tf32 = false;
  for (const double shift : {1024, -1024}) {
    EXPECT_OK(Check(For({2, 8, 3, 8}),
                    {.magnitude = 1, .condition_number = 128},
                    [&](std::vector<double>& x) {
                      for (double& element : x) element += shift;
                    }))
        << shift;
  }
}

// The first and last elements lie in a vector and in a scalar tail.
TEST_P(RuleTest, NanAndInfinityPropagate) {
  if (OnGpu()) options_.engines = {"fusion", "kernel"};
  EXPECT_OK(Check(For({4, 3, 2, 9}), {}, [](std::vector<double>& x) {
    x.front() = x.back() = NAN;
    x[70] = INFINITY;
    x[141] = -INFINITY;
  }));
}

TEST_P(RuleTest, AnyStridesAndAlignmentWork) {
  EXPECT_OK(Check(Scrambled(For({2, 8, 1, 8}, kF16)), {.alignment = 1}));
}

TEST_P(RuleTest, SizesZeroAndOneWork) {
  for (const Dims& dims : {Dims{0, 2, 3, 4}, Dims{1, 1, 1, 1}}) {
    EXPECT_OK(Check(For(dims), {.magnitude = 1})) << ToString(dims);
  }
  for (const Dims& dims : {Dims{2, 0, 3, 4}, Dims{2, 2, 3, 0}}) {
    const absl::StatusOr<Graph> graph = GetParam().For({kF32, dims});
    if (absl::IsInvalidArgument(graph.status())) continue;
    EXPECT_OK(Check(graph.value())) << ToString(dims);
  }
}

TEST_P(RuleTest, BatchesPast65535Work) {
  EXPECT_OK(Check(For({65537, 1, 1, 4})));
}

INSTANTIATE_TEST_SUITE_P(All, RuleTest, testing::ValuesIn(AllSamples()),
                         [](const auto& info) { return info.param.name; });

}  // namespace
}  // namespace sednn
