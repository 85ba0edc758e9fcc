// What the tests of the passes share.
#pragma once

#include <random>

#include "absl/strings/str_join.h"
#include "dnn/compiler/layout.h"
#include "dnn/compiler/simplify.h"
#include "dnn/graph/strides.h"
#include "dnn/ops/ops.h"
#include "dnn/reference/compare.h"
#include "dnn/reference/random_inputs.h"
#include "dnn/reference/reference.h"
#include "tests/harness/harness.h"

namespace sednn {

inline std::string Ops(const Graph& graph) {
  return absl::StrJoin(graph.nodes(), " ",
                       [](std::string* text, const Node& node) {
                         absl::StrAppend(text, node.op.name());
                       });
}

inline Layout LaidOut(const Graph& graph,
                      const LayoutWishes& wishes = nullptr) {
  return AssignLayouts(Simplify(graph).value(), 16, wishes).value();
}

inline absl::Status KeepsResults(const Graph& before, const Graph& after) {
  const std::vector<Tensor> inputs = RandomInputs(before).MakeAll();
  return Difference(EvaluateInF64(after, inputs)->at(0),
                    EvaluateInF64(before, inputs)->at(0))
      .Check({1e-13});
}

// Some transposes and reshapes of x, which has 360 elements.
inline Value RandomViews(Value x, std::mt19937& random) {
  for (int i = 1 + static_cast<int>(random() % 5); i > 0; --i) {
    Dims list = RowMajorOrder(x.type().rank());
    if (random() % 2 == 0) {
      std::ranges::shuffle(list, random);
      x = Transpose(x, list);
      continue;
    }
    list.assign(1 + random() % 5, 1);
    for (const int factor : {2, 2, 2, 3, 3, 5})
      list[random() % list.size()] *= factor;
    x = Reshape(x, list);
  }
  return x;
}

}  // namespace sednn
