#include "dnn/compiler/rewrites/attention/scores.h"

#include <algorithm>

#include "dnn/graph/strides.h"
#include "dnn/ops/attention/score_mod.h"
#include "dnn/ops/reduce.h"

namespace sednn::spelled {
namespace {

// Either operand of a sum may be the scores, so the search needs a bound.
constexpr int kMostSteps = 128;

// Multiplies all that was read so far.
bool Scale(Scores& scores, double factor) {
  (scores.cap ? *scores.cap : scores.scale) *= factor;
  for (ScoreTerm& term : scores.terms) {
    if (term.bias) term.bias->factor *= factor;
    term.fill *= factor;
  }
  return factor > 0 || scores.terms.empty();
}

// Walks from the softmax's operand up to the product.
class ChainReader {
 public:
  ChainReader(const Graph& graph, Dims dims)
      : graph_(graph), dims_(std::move(dims)) {}

  std::optional<Scores> Read(const Source& x) {
    const Node* node = graph_.producer(x.id);
    if (node == nullptr || ++steps_ > kMostSteps ||
        graph_.type(x.id).elements() != Product(dims_)) {
      return std::nullopt;
    }
    const std::string_view op = node->op.name();
    if (op == "matmul") return ReadProduct(x);
    if (op == "add" || op == "sub") return ReadSum(x, op == "sub");
    if (op == "select") return ReadSelect(x, *node);
    if (op == "tanh") return ReadCap(x);
    if (const auto scaling = ScalingOf(graph_, *node)) {
      auto scores = ReadOperand(x, scaling->position);
      return scores && Scale(*scores, scaling->factor) ? scores : std::nullopt;
    }
    if (op == "mul" || op == "div") return ReadVariableScale(x, op == "div");
    return KeepsValues(graph_, *node) ? ReadOperand(x, 0) : std::nullopt;
  }

 private:
  std::optional<Scores> ReadOperand(const Source& x, int position) {
    const auto operand = OperandOf(graph_, x, position);
    return operand ? Read(*operand) : std::nullopt;
  }

  std::optional<Scores> ReadProduct(const Source& x) const {
    const auto product = ReadScoreProduct(graph_, x, dims_.back());
    if (!product) return std::nullopt;
    const DType dtype = graph_.type(product->per_query.id).dtype;
    const auto q = TraceAs(graph_, product->per_query, dtype, true);
    const auto k = TraceAs(graph_, product->per_key, dtype, true);
    if (!q || !k) return std::nullopt;
    return Scores{
        .product = x.id, .q = *q, .k = *k, .head_size = product->width};
  }

  std::optional<Scores> ReadSum(const Source& x, bool subtracts) {
    for (int position = 0; position < (subtracts ? 1 : 2); ++position) {
      auto scores = ReadOperand(x, position);
      auto bias = OperandOf(graph_, x, 1 - position);
      if (!scores || !bias) continue;
      bias->factor = subtracts ? -1 : 1;
      if (NumberOf(graph_, bias->id) != 0.0)
        scores->terms.push_back(ReadBias(graph_, *bias));
      return scores;
    }
    return std::nullopt;
  }

  std::optional<Scores> ReadSelect(const Source& x, const Node& node) {
    for (const int position : {1, 2}) {
      const auto fill = NumberOf(graph_, node.operands[3 - position]);
      auto visible = OperandOf(graph_, x, 0);
      if (!fill || !visible || !(*fill < INFINITY)) continue;
      auto scores = ReadOperand(x, position);
      visible->negated = position == 2;
      if (scores) scores->terms.push_back({{}, Trace(graph_, *visible), *fill});
      return scores;
    }
    return std::nullopt;
  }

  std::optional<Scores> ReadVariableScale(const Source& x, bool divides) {
    for (int position = 0; position < (divides ? 1 : 2); ++position) {
      const auto factor = OperandOf(graph_, x, 1 - position);
      if (!factor || !Trace(graph_, *factor).place.runs.empty()) continue;
      auto scores = ReadOperand(x, position);
      if (!scores || scores->variable_scale || scores->cap ||
          !scores->terms.empty())
        break;
      scores->variable_scale = Trace(graph_, *factor);
      scores->divides = divides;
      return scores;
    }
    return std::nullopt;
  }

  std::optional<Scores> ReadCap(const Source& x) {
    auto scores = ReadOperand(x, 0);
    if (!scores || scores->cap || !scores->terms.empty()) return std::nullopt;
    scores->cap = 1;
    scores->tanh = x;
    return scores;
  }

  const Graph& graph_;
  Dims dims_;
  int steps_ = 0;
};

// The axis of x along which `maximum` reduces it. The two may read different
// views of one tensor.
std::optional<int64_t> AxisReduced(const Graph& graph, const Source& x,
                                   const Source& maximum) {
  const Node& node = *graph.producer(maximum.id);
  const ReduceOp& op = *node.op.As<ReduceOp>();
  const auto own = x.place.Axes();
  auto reduced = maximum.place.Axes();
  if (op.axes.size() != 1 || !own || !reduced) return std::nullopt;
  if (!op.keep_dims) reduced->emplace(reduced->begin() + op.axes[0]);
  for (int64_t axis = 0; axis < std::ssize(*own); ++axis) {
    (*reduced)[op.axes[0]] = (*own)[axis];
    const Source operand = {node.operands[0], Place::OfAxes(*reduced)};
    if (operand.place.dims == graph.type(operand.id).dims &&
        AreSame(graph, Trace(graph, operand), Trace(graph, x))) {
      return axis;
    }
  }
  return std::nullopt;
}

// The axis along which `difference` is x - max(x).
std::optional<int64_t> AxisOfMaximum(const Graph& graph,
                                     const Node& difference) {
  const ValueId x = difference.operands[0];
  const Dims& dims = graph.type(x).dims;
  const Source whole = {difference.results[0], Place::RowMajor(dims)};
  if (graph.type(whole.id).dims != dims) return std::nullopt;
  std::optional<Source> shift = OperandOf(graph, whole, 1);
  while (shift) {
    const Node* node = graph.producer(shift->id);
    if (node == nullptr) break;
    if (node->op.name() == "reduce_max")
      return AxisReduced(graph, {x, whole.place}, *shift);
    // JAX starts its maximum from -inf.
    const auto is_start = [&](int position) {
      return node->op.name() == "max" &&
             NumberOf(graph, node->operands[position]) == -INFINITY;
    };
    if (!KeepsValues(graph, *node) && !is_start(0) && !is_start(1)) break;
    shift = OperandOf(graph, *shift, is_start(0) ? 1 : 0);
  }
  return std::nullopt;
}

// The scores x with their axes in `order`, if all along the last but one meet
// the same keys.
std::optional<Scores> ReadInOrder(const Graph& graph, ValueId x,
                                  const Dims& order) {
  const Dims dims = Permute(graph.type(x).dims, order);
  const auto place =
      Place::RowMajor(dims).Transposed(InversePermutation(order));
  if (!place) return std::nullopt;
  std::optional<Scores> scores = ChainReader(graph, dims).Read({x, *place});
  if (!scores) return std::nullopt;
  const int64_t row = dims.back() * scores->head_size;
  if (dims.end()[-2] > 1 && scores->k.place.Varies(row, row + 1))
    return std::nullopt;
  scores->dims = dims;
  scores->exponentials.place = *place;
  return scores;
}

std::optional<Scores> ReadAlong(const Graph& graph, ValueId x,
                                int64_t query_axis, int64_t key_axis,
                                AxisOrder axis_order) {
  Dims order = RowMajorOrder(graph.type(x).rank());
  std::erase(order, query_axis);
  std::erase(order, key_axis);
  order.insert(order.end(), {query_axis, key_axis});
  std::optional<Scores> scores = ReadInOrder(graph, x, order);
  if (!scores || axis_order == AxisOrder::kAsWritten) return scores;
  Dims own_keys;
  Dims shared_keys;
  int64_t end = scores->count() * scores->head_size;
  for (size_t i = 0; i + 2 < order.size(); end /= scores->dims[i++]) {
    const bool varies = scores->k.place.Varies(end / scores->dims[i], end);
    (varies ? own_keys : shared_keys).push_back(order[i]);
  }
  std::ranges::copy(shared_keys,
                    std::ranges::copy(own_keys, order.begin()).out);
  return ReadInOrder(graph, x, order);
}

}  // namespace

size_t Scores::OrderedTerms() const {
  size_t count = terms.size();
  while (count > 0 && (terms[count - 1].bias || terms[count - 1].is_mask()))
    --count;
  return count;
}

ScoreTerm ReadBias(const Graph& graph, const Source& bias) {
  const Source traced = Trace(graph, bias);
  const Node* select = ProducerNamed(graph, traced.id, "select");
  if (select == nullptr) return {traced};
  for (const int position : {1, 2}) {
    const auto fill = NumberOf(graph, select->operands[3 - position]);
    const auto condition = OperandOf(graph, traced, 0);
    if (!fill || !condition ||
        NumberOf(graph, select->operands[position]) != 0.0)
      continue;
    const Source visible = {condition->id, condition->place, 1, position == 2};
    return {traced, Trace(graph, visible), *fill * traced.factor};
  }
  return {traced};
}

std::optional<Scores> ReadScores(const Graph& graph, const Node& node,
                                 AxisOrder order) {
  const auto* softmax = node.op.As<SoftmaxOp>();
  if (softmax == nullptr && node.op.name() != "exp") return std::nullopt;
  const Node* first = softmax != nullptr
                          ? &node
                          : ProducerNamed(graph, node.operands[0], "sub");
  if (first == nullptr) return std::nullopt;
  const auto key_axis =
      softmax != nullptr ? softmax->axis : AxisOfMaximum(graph, *first);
  const TensorType& type = graph.type(first->operands[0]);
  if (!key_axis || type.dims[*key_axis] == 1) return std::nullopt;
  for (int64_t axis = type.rank() - 1; axis >= 0; --axis) {
    if (axis == *key_axis) continue;
    auto scores = ReadAlong(graph, first->operands[0], axis, *key_axis, order);
    // Each term may need an aux operand.
    if (!scores || scores->terms.size() > std::size(kAuxOperands)) continue;
    scores->exponentials.id = node.results[0];
    scores->is_one_op = softmax != nullptr;
    return scores;
  }
  return std::nullopt;
}

}  // namespace sednn::spelled
