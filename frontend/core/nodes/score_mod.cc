#include "frontend/core/nodes/score_mod.h"

#include <ranges>
#include <set>

#include "dnn/compiler/piece/decline.h"
#include "dnn/ops/pointwise.h"
#include "frontend/core/nodes/pointwise.h"
#include "support/status.h"

namespace sednn::frontend {
namespace {

using NodeList = std::vector<const NodeSpec*>;
using SpecList = std::vector<const Spec*>;
using SpecSet = std::set<const Spec*>;

constexpr const char* kScoreAxes[] = {"batch", "head", "query", "key"};
constexpr size_t kMostScoreOperands = 4;

bool IsIndex(const NodeSpec& node) { return node.kind == "gen_index"; }

absl::StatusOr<int64_t> IndexAxis(const NodeSpec& node) {
  const int64_t axis = IntegerOf(node.attribute("axis")).value_or(-1);
  if (axis >= 0 && axis < std::ssize(kScoreAxes)) return axis;
  return Decline("%s: scores have no axis %d", Mention(node), axis);
}

NodeList WithOutputIn(NodeList nodes, const SpecSet& outputs) {
  std::erase_if(nodes, [&](const NodeSpec* node) {
    return !outputs.contains(&node->output());
  });
  return nodes;
}

NodeList NeededBy(const NodeList& nodes, const NodeList& ends) {
  SpecSet needed;
  for (const NodeSpec* end : ends) needed.insert(&end->output());
  for (const NodeSpec* node : std::views::reverse(nodes)) {
    if (!needed.contains(&node->output()) || IsIndex(*node)) continue;
    for (const auto& [role, input] : node->inputs) needed.insert(input.get());
  }
  return WithOutputIn(nodes, needed);
}

// Those that an end needs and that depend on a source, and the ends.
NodeList Dependents(const NodeList& nodes, const SpecList& sources,
                    const NodeList& ends, bool through_indices) {
  SpecSet reached(sources.begin(), sources.end());
  for (const NodeSpec* node : nodes) {
    const bool depends =
        (through_indices || !IsIndex(*node)) &&
        std::ranges::any_of(node->inputs, [&](const auto& input) {
          return reached.contains(input.second.get());
        });
    if (depends || std::ranges::count(ends, node) > 0)
      reached.insert(&node->output());
  }
  return WithOutputIn(NeededBy(nodes, ends), reached);
}

SpecSet WithOutputsOf(const SpecList& sources, const NodeList& nodes) {
  SpecSet specs(sources.begin(), sources.end());
  for (const NodeSpec* node : nodes) specs.insert(&node->output());
  return specs;
}

SpecList OuterOperands(const NodeList& nodes, const SpecList& sources) {
  SpecSet known = WithOutputsOf(sources, nodes);
  SpecList operands;
  for (const NodeSpec* node : nodes) {
    if (IsIndex(*node)) continue;
    for (const auto& [role, input] : node->inputs) {
      if (!LiteralOf(*input) && known.insert(input.get()).second)
        operands.push_back(input.get());
    }
  }
  return operands;
}

// Whether the node is linear in the operands at these places.
bool IsLinear(const NodeSpec& node, const Dims& places) {
  const std::string op = TextOf(node.attribute("op"));
  if (op == "mul") return places.size() == 1;
  if (op == "add" || op == "sub") return places.size() == 2;
  if (op != "select") {
    return places == Dims{0} && (op == "identity" || op == "neg" ||
                                 op == "div" || op.ends_with("_backward"));
  }
  // A branch that is no gradient must be 0. An input is taken to hold 0.
  for (int i = 1; i < std::ssize(node.inputs); ++i) {
    const Spec& branch = *node.inputs[i].second;
    if (std::ranges::count(places, i) == 0 &&
        (branch.is_virtual || NumberOf(branch).value_or(0).real() != 0)) {
      return false;
    }
  }
  return places[0] != 0;
}

// A bprop is taken at a gradient of 1, as a slope, so it must only scale that.
absl::Status CheckLinear(const NodeList& nodes, SpecSet gradients) {
  for (const NodeSpec* node : nodes) {
    Dims places;
    for (int i = 0; i < std::ssize(node->inputs); ++i) {
      if (gradients.contains(node->inputs[i].second.get())) places.push_back(i);
    }
    if (places.empty() || node->kind != "pointwise") continue;
    if (!IsLinear(*node, places)) {
      return Decline(
          "score_mod_bprop must be linear in its gradient, but %s is not",
          Mention(*node));
    }
    gradients.insert(&node->output());
  }
  return absl::OkStatus();
}

// sednn traces such a function in f64, and has only numbers and bools in it.
class ScoreFunction {
 public:
  ScoreFunction(Translation& t, const SpecList& sources,
                const SpecList& operands)
      : t_(t), names_{{sources[0], "score"}} {
    for (size_t i = 0; i < operands.size(); ++i)
      names_[operands[i]] = absl::StrCat("aux", i);
    for (const Spec* gradient : sources | std::views::drop(1))
      results_[gradient] = Constant(b_, 1, kF64);
  }

  absl::StatusOr<Graph> Build(const NodeList& nodes, const Spec& result) && {
    for (const NodeSpec* node : nodes) RETURN_IF_ERROR(Add(*node));
    b_.Output("result", AsKindOf(ValueOf(result), kF64));
    return std::move(b_).Build();
  }

 private:
  static Value AsKindOf(Value value, DType dtype) {
    if (IsBoolean(value.dtype()) == IsBoolean(dtype)) return value;
    return IsBoolean(dtype) ? Pointwise("cmp_neq", {value, 0.0})
                            : Select(value, 1.0, 0.0);
  }

  Value Parameter(const std::string& name) {
    if (!inputs_.contains(name)) inputs_[name] = b_.Input(name, kF64, {});
    return inputs_.at(name);
  }

  Value ValueOf(const Spec& spec) {
    if (results_.contains(&spec)) return results_.at(&spec);
    const std::optional<double> literal = LiteralOf(spec);
    if (!literal && names_.contains(&spec)) return Parameter(names_.at(&spec));
    if (!literal) b_.Fail(Invalid("%s is used too early", Mention(spec)));
    return Constant(b_, literal.value_or(0), kF64);
  }

  absl::Status Add(const NodeSpec& node) {
    const Spec& output = node.output();
    if ((node.kind != "pointwise" && !IsIndex(node)) || !output.is_virtual) {
      return Decline(
          "score_mod may pass the score only through pointwise nodes with "
          "virtual results, which %s is not",
          Mention(node));
    }
    if (IsIndex(node)) {
      ASSIGN_OR_RETURN(const int64_t axis, IndexAxis(node));
      results_[&output] = Parameter(kScoreAxes[axis]);
      return absl::OkStatus();
    }
    std::vector<Value> operands;
    operands.reserve(node.inputs.size());
    for (const auto& [role, input] : node.inputs)
      operands.push_back(ValueOf(*input));
    Value y = ApplyPointwise(b_, node, operands, kF64, AsKindOf);
    const DType dtype = t_.TypeOf(output);
    const DataType compute = t_.ComputeType(node);
    const bool is_whole = IsInteger(dtype) || compute == DataType::INT32 ||
                          compute == DataType::INT64;
    if (IsBoolean(dtype)) {
      y = AsKindOf(y, dtype);
    } else if (is_whole && !IsBoolean(y.dtype())) {
      y = Pointwise("select",
                    {Pointwise("cmp_lt", {y, 0.0}), Pointwise("ceil", {y}),
                     Pointwise("floor", {y})});
    }
    results_[&output] = y;
    return b_.status();
  }

  Translation& t_;
  GraphBuilder b_{"", kF64};
  std::map<const Spec*, std::string> names_;
  std::map<std::string, Value> inputs_;
  std::map<const Spec*, Value> results_;
};

// Adds a node that runs before the attention.
absl::Status AddOuterNode(Translation& t, const NodeSpec& node,
                          const SpecSet& of_scores, const Dims& scores) {
  RETURN_IF_ERROR(t.status());
  if (!IsIndex(node) || !of_scores.contains(FindRole(node.inputs, "IN_0")))
    return t.Add(node);
  ASSIGN_OR_RETURN(const int64_t axis, IndexAxis(node));
  Dims dims(scores.size(), 1);
  dims[axis] = scores[axis];
  t.Keep(node.output(), Iota(t.builder(), {dims, axis}), RowMajor);
  return absl::OkStatus();
}

}  // namespace

absl::Status TranslateScoreMod(Translation& t,
                               const std::vector<NodeSpec>& body,
                               const Dims& scores, Keywords& keywords) {
  SpecList sources;  // The score, and then any gradient.
  NodeList nodes;
  NodeList ends;
  for (size_t i = 0; i < body.size(); ++i) {
    if (body[i].kind == "score") {
      sources.push_back(&body[i].output());
      continue;
    }
    nodes.push_back(&body[i]);
    if (i + 1 == body.size() || body[i + 1].kind == "score")
      ends.push_back(&body[i]);
  }
  if (ends.empty() || ends.size() > 2 || ends.size() != sources.size())
    return Invalid("its score_mod has no score, or no result");

  const NodeList all_inner = Dependents(nodes, sources, ends, true);
  const NodeList inner =
      OuterOperands(all_inner, sources).size() > kMostScoreOperands
          ? Dependents(nodes, sources, ends, false)
          : all_inner;
  const SpecList operands = OuterOperands(inner, sources);
  if (operands.size() > kMostScoreOperands) {
    return Decline(
        "score_mod combines the score with %d tensors, and the limit is %d; a "
        "COMPILE_TIME_CONST scalar does not count",
        operands.size(), kMostScoreOperands);
  }
  RETURN_IF_ERROR(CheckLinear(inner, {sources.begin() + 1, sources.end()}));
  const SpecSet of_scores = WithOutputsOf(sources, all_inner);
  for (const NodeSpec* node : nodes) {
    if (std::ranges::count(inner, node) == 0)
      RETURN_IF_ERROR(AddOuterNode(t, *node, of_scores, scores));
  }
  for (size_t i = 0; i < operands.size(); ++i) {
    const Value x = t.ValueOf(*operands[i]);
    keywords.operands[absl::StrCat("aux", i)] =
        Converted(x, t.FloatType(*ends[0], {kF32, x.dtype()}));
  }
  for (const NodeSpec* end : ends) {
    ASSIGN_OR_RETURN(const Graph function,
                     ScoreFunction(t, sources, operands)
                         .Build(NeededBy(inner, {end}), end->output()));
    keywords.attributes[end == ends[0] ? "score_mod" : "score_slope"] =
        Subgraph(function);
  }
  return absl::OkStatus();
}

}  // namespace sednn::frontend
