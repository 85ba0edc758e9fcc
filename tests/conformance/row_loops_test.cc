// Random mixtures of reductions, reshapes and pointwise ops, of which the
// compiler makes loops over rows wherever it can.
#include <random>

#include "dnn/graph/strides.h"
#include "dnn/io/text.h"
#include "dnn/ops/ops.h"
#include "tests/harness/harness.h"

namespace sednn {
namespace {

Graph RandomRowGraph(int seed) {
  std::mt19937 random(seed);
  const auto pick = [&](const auto& choices) {
    return choices[random() % choices.size()];
  };
  // Some have the same rows, and the last two can broadcast either way.
  const std::vector<Dims> shapes = {{2, 18, 36},   {36, 36},      {2, 18, 4, 9},
                                    {2, 3, 6, 36}, {6, 6, 1, 36}, {36, 36}};
  GraphBuilder b;
  const Dims first = pick(shapes);
  std::vector<Value> values = {b.Input(
      "x", kF64, first,
      {seed % 3 == 0 ? ChannelsLastStrides(first) : RowMajorStrides(first)})};
  for (int step = 0; step < 6; ++step) {
    Value x = values.back();
    if (random() % 2 == 0) x = Reshape(x, pick(shapes));
    if (random() % 4 == 0) {
      values.push_back(x * Reshape(pick(values), x.dims()));
      continue;
    }
    const Dims axes = x.dims().back() == 9 || random() % 5 == 0 ? Dims{-2, -1}
                      : random() % 8 == 0                       ? Dims{-2}
                                                                : Dims{-1};
    const bool keep_dims = x.type().rank() > 2 || random() % 2 == 0;
    const Value per_row =
        Pointwise("tanh", {Reduce(pick(std::array{"reduce_mean", "reduce_max"}),
                                  x, {axes, keep_dims})});
    if (random() % 3 == 0) b.Output(absl::StrCat("r", step), per_row);
    values.push_back(Pointwise("tanh", {x - per_row}));
  }
  b.Output("side", pick(values));
  b.Output("y", values.back());
  return std::move(b).Build().value();
}

using RowLoopTest = DeviceTest;

TEST_F(RowLoopTest, RandomGraphsMatchTheReference) {
  for (int seed = 0; seed < 12; ++seed) {
    const Graph graph = RandomRowGraph(seed);
    CompileOptions options = ByRule();
    options.dynamic_shapes = seed % 4 == 0;
    ASSERT_OK_AND_ASSIGN(const Executable executable,
                         dnn_->Compile(graph, options));
    EXPECT_OK(CheckAgainstReference(executable, *stream_, {.magnitude = 1}))
        << ToText(graph) << executable.Explain();
  }
}

}  // namespace
}  // namespace sednn
