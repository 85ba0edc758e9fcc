#include "tests/conformance/random_graph.h"

#include <algorithm>
#include <cmath>
#include <random>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "dnn/graph/elements.h"
#include "dnn/graph/strides.h"
#include "dnn/ops/ops.h"
#include "dnn/reference/random_inputs.h"
#include "dnn/reference/reference.h"
#include "tests/conformance/cases.h"

namespace sednn {
namespace {

constexpr int64_t kMaxSize = 8192;
constexpr double kMaxMagnitude = 16;

// A value, with what it holds.
struct Known {
  Value value;
  Tensor data;
  bool exact = true;  // In any order of operations, and with TF32.
  bool small = true;
};

// Whether the op is exact where its operands and results are short numbers.
bool KeepsExactness(const Op& op) {
  const std::string_view name = op.name();
  return op.kind() <= OpKind::kIndexing || op.kind() == OpKind::kUpdate ||
         name.starts_with("conv") || name.starts_with("max_pool") ||
         name.ends_with("matmul") || name == "random_bernoulli" ||
         (op.kind() == OpKind::kReduction && name != "reduce_mean" &&
          name != "reduce_norm2");
}

// Whether a small error in an operand stays small.
bool IsWellConditioned(const Op& op) {
  return op.kind() == OpKind::kView || op.kind() == OpKind::kIndexing ||
         op.kind() == OpKind::kUpdate ||
         absl::StrContains(
             " add sub mul neg abs tanh relu max matmul conv reduce_sum "
             "reduce_max softmax avg_pool ",
             absl::StrCat(" ", op.name(), " "));
}

std::vector<Tensor> Evaluate(const Op& op, const std::vector<Known>& operands) {
  GraphBuilder b;
  std::vector<Value> values;
  std::vector<Tensor> inputs;
  for (const Known& operand : operands) {
    values.push_back(b.AddInput(Role::kInput, absl::StrCat(values.size()),
                                operand.data.type()));
    inputs.push_back(operand.data);
  }
  for (const Value result : b.AddNode(op, values))
    b.Output(absl::StrCat(result.id()), result);
  return EvaluateInF64(std::move(b).Build().value(), inputs).value();
}

class Generator {
 public:
  explicit Generator(int seed)
      : bits_(seed), first_(&AllSamples()[seed % AllSamples().size()]) {}

  RandomGraph Run() {
    const TensorType type = {
        Below(4) == 0 ? AnyType() : Pick<DType>({kF64, kF32, kF16, kBF16}),
        {Size(), Size(), Size(), Size()}};
    std::vector<double> values(type.elements());
    for (double& x : values) x = static_cast<double>(Below(9) - 4) / 2;
    sources_.push_back(Fresh(Tensor(type, values)));
    const int64_t steps = 1 + Below(10);
    for (int tries = 0;
         tries < 60 && std::ssize(sources_) + std::ssize(ends_) <= steps;
         ++tries) {
      Grow(
          sources_.rbegin()[Below(std::min<int64_t>(2, std::ssize(sources_)))]);
    }
    ends_.push_back(sources_.back().value);
    for (int64_t more = Below(3); more > 0; --more)
      ends_.push_back(Pick(sources_).value);
    for (const Value end : ends_) AddOutput(end);
    return {std::move(b_).Build().value(), inputs_};
  }

 private:
  int64_t Below(int64_t n) { return static_cast<int64_t>(bits_() % n); }
  template <typename T>
  T Pick(const std::vector<T>& choices) {
    return choices[Below(std::ssize(choices))];
  }
  int64_t Size() {
    return Below(60) == 0 ? 0 : Pick(Dims{1, 1, 2, 2, 3, 4, 5, 7, 8, 8, 16});
  }
  DType AnyType() { return Pick(AllDTypes()); }
  std::string NewName() { return absl::StrCat("t", ++names_); }

  Dims Strides(Dims dims) {
    if (Below(3) == 0) return RowMajorStrides(dims);
    if (Below(2) == 0) return ChannelsLastStrides(dims);
    Dims order = RowMajorOrder(static_cast<int>(dims.size()));
    for (int i = 1; i < std::ssize(order); ++i)
      std::swap(order[i], order[Below(i + 1)]);
    for (int64_t& size : dims) size += Below(4) == 0;  // Gaps.
    return DenseStrides(dims, order);
  }

  Known Fresh(const Tensor& data) {
    const TensorType& type = data.type();
    const Role role = type.rank() == 0 ? Role::kScalar
                      : Below(4) == 0  ? Role::kWeight
                                       : Role::kInput;
    const std::string name = NewName();
    if (role == Role::kInput) unaliased_.emplace(absl::StrCat(type), name);
    inputs_.push_back(data);
    return {b_.AddInput(role, name, type, {Strides(type.dims)}), data};
  }

  // Valid data for an input of a sample, in halves.
  Known Operand(const Graph& sample, int input) {
    const TensorType& type = sample.inputs()[input].type;
    std::vector<double> values = RandomInputs(sample, bits_()).Pattern(input);
    if (IsFloat(type.dtype) && !values.empty()) {
      const auto [least, most] = std::ranges::minmax(values);
      const double unit = least < 0 ? std::max(-least, most) / 2 : 0.5;
      for (double& x : values)
        x = least < 0 ? std::round(x / unit) / 2 : std::ceil(x / unit) / 2;
      const Known earlier = Pick(sources_);
      if (least < 0 && earlier.value.type() == type) return earlier;
    }
    return Fresh(Tensor(type, values));
  }

  // Adds the node, if its result would be well defined.
  std::vector<Known> Add(const Op& op, const std::vector<Known>& operands) {
    bool exact = KeepsExactness(op);
    std::vector<Value> values;
    for (const Known& operand : operands) {
      const bool parameter = op.spec(static_cast<int>(values.size())).role ==
                             OperandSpec::kParameter;
      if (!parameter && (!operand.small ||
                         (!operand.exact && (operand.value.dtype() != kF64 ||
                                             !IsWellConditioned(op))))) {
        return {};
      }
      exact &= operand.exact;
      values.push_back(operand.value);
    }
    const std::vector<Tensor> data = Evaluate(op, operands);
    std::vector<Known> results;
    for (const Value value : b_.AddNode(op, values)) {
      const std::vector<double> numbers = data[results.size()].ToDoubles();
      const auto is_short = [&](double x) {
        return x * 8 == std::round(x * 8) && RoundTo(value.dtype(), x) == x;
      };
      results.push_back({value, Tensor(value.type(), numbers),
                         exact && std::ranges::all_of(numbers, is_short),
                         std::ranges::all_of(numbers, [](double x) {
                           return std::abs(x) <= kMaxMagnitude;
                         })});
    }
    return results;
  }

  // Applies a sample to x, as far as `Add` allows.
  void Grow(Known x) {
    if (x.value.type().rank() != 4) {
      Dims dims = x.value.dims();
      dims.resize(std::max<size_t>(dims.size(), 4), 1);
      dims[3] = Product(absl::MakeConstSpan(dims).subspan(3));
      dims.resize(4);
      x = Add(ReshapeOp{dims}, {x})[0];
    }
    // Pointwise ops are half of all samples, and would crowd out the rest.
    Sample sample = Pick(AllSamples());
    if (FindPointwiseMode(sample.name) != nullptr) sample = Pick(AllSamples());
    if (Below(8) == 0) sample = {"", "convert(x, to=$U)"};
    if (Below(12) == 0) sample = {"", "input s: $T[]\nmul(x, s)"};
    if (first_ != nullptr) sample = *std::exchange(first_, nullptr);
    const absl::StatusOr<Graph> graph = sample.For(x.value.type(), AnyType());
    if (!graph.ok() || graph->outputs()[0].type.elements() >
                           std::max(kMaxSize, x.value.type().elements()))
      return;
    std::map<ValueId, Known> known = {{graph->inputs()[0].value, x}};
    std::vector<Known> results;
    for (const Node& node : graph->nodes()) {
      std::vector<Known> operands;
      for (const ValueId id : node.operands) {
        if (!known.contains(id)) {
          const auto port =
              std::ranges::find(graph->inputs(), id, &Port::value);
          known[id] =
              Operand(*graph, static_cast<int>(port - graph->inputs().begin()));
        }
        operands.push_back(known[id]);
      }
      results = Add(node.op, operands);
      if (results.empty()) return;
      for (size_t i = 0; i < results.size(); ++i)
        known[node.results[i]] = results[i];
    }
    for (size_t i = 1; i < results.size(); ++i) {
      if (Below(3) > 0) ends_.push_back(results[i].value);
    }
    const Known& y = results[0];
    if (y.small && (y.exact || y.value.dtype() == kF64)) {
      sources_.push_back(y);
    } else {
      ends_.push_back(y.value);
    }
  }

  void AddOutput(Value value) {
    const auto input = unaliased_.find(absl::StrCat(value.type()));
    if (input == unaliased_.end() || Below(2) == 0) {
      return b_.Output(NewName(), value, {Strides(value.dims())});
    }
    b_.Output(NewName(), value, {.aliases = input->second});
    unaliased_.erase(input);
  }

  std::mt19937_64 bits_;
  const Sample* first_;  // To try first, so that each gets its turn.
  GraphBuilder b_;
  std::vector<Tensor> inputs_;
  std::vector<Known> sources_;  // What later ops may use.
  std::vector<Value> ends_;
  std::multimap<std::string, std::string> unaliased_;  // Inputs, by type.
  int names_ = 0;
};

}  // namespace

RandomGraph MakeRandomGraph(int seed) { return Generator(seed).Run(); }

}  // namespace sednn
