#include "dnn/reference/random_inputs.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <random>
#include <ranges>

#include "dnn/graph/elements.h"
#include "dnn/ops/pointwise.h"

namespace sednn {
namespace {

constexpr int64_t kPeriod = 131071;

// Whether the op's results hold the values of its first operand, or near
// enough.
bool PassesValuesOn(const Op& op) {
  return op.kind() == OpKind::kView || op.As<ConvertOp>() != nullptr ||
         op.name() == "identity";
}

Range DefaultRange(DType dtype) {
  if (dtype == kF8E8M0) return {0.25, 4};
  if (IsFloat(dtype)) return {-std::numbers::sqrt3, std::numbers::sqrt3};
  return {RoundTo(dtype, -9) * !IsBoolean(dtype), RoundTo(dtype, 9)};
}

}  // namespace

RandomInputs::RandomInputs(Graph graph, uint64_t seed)
    : graph_(std::move(graph)), seed_(seed), ranges_(graph_.values().size()) {
  for (const Node& node : std::views::reverse(graph_.nodes())) {
    const Types types = graph_.types(node.operands);
    for (int i = 0; i < std::ssize(types); ++i) {
      const std::optional<Range> range = PassesValuesOn(node.op)
                                             ? ranges_[node.results[0]]
                                             : node.op.ValidRange(i, types);
      if (range) ranges_[node.operands[i]] = range;
    }
  }
}

std::vector<double> RandomInputs::Pattern(int input) const {
  const Port& port = graph_.inputs()[input];
  const auto [low, high, ascending] =
      ranges_[port.value].value_or(DefaultRange(port.type.dtype));
  std::seed_seq seed = {seed_, static_cast<uint64_t>(input)};
  std::mt19937_64 bits(seed);
  std::vector<double> values(ascending
                                 ? port.type.elements()
                                 : std::min(port.type.elements(), kPeriod));
  for (double& value : values) {
    const double unit = static_cast<double>(bits() >> 11) * 0x1p-53;
    value = IsFloat(port.type.dtype)
                ? low + unit * (high - low)
                : std::floor(low + unit * (high - low + 1));
  }
  if (ascending && !values.empty()) {
    std::ranges::sort(values);
    values[0] = low;
  }
  return values;
}

std::vector<Tensor> RandomInputs::MakeAll() const {
  std::vector<Tensor> tensors;
  tensors.reserve(graph_.inputs().size());
  for (int i = 0; i < std::ssize(graph_.inputs()); ++i) {
    tensors.push_back(Make(i));
  }
  return tensors;
}

}  // namespace sednn
