#include "dnn/compiler/rewrites/attention/band.h"

#include <cmath>

#include "dnn/ops/constant.h"

namespace sednn::spelled {
namespace {

constexpr int kMostDepth = 12;

// query × its position + key × its position + offset.
struct Line {
  Line operator*(double n) const { return {query * n, key * n, offset * n}; }
  Line operator+(const Line& other) const {
    return {query + other.query, key + other.key, offset + other.offset};
  }

  double query = 0;
  double key = 0;
  double offset = 0;
};

class BandReader {
 public:
  BandReader(const Graph& graph, const Dims& frame)
      : graph_(graph), frame_(frame) {}

  // The line that is at least 0 exactly where x is not 0, or if x is negated
  // where it is 0.
  std::optional<Line> Condition(Source x, int depth) const {
    x = Trace(graph_, x);
    const Node* node = graph_.producer(x.id);
    if (node == nullptr || depth == 0) return std::nullopt;
    const std::string_view op = node->op.name();
    const auto number = [&](int position) {
      return NumberOf(graph_, node->operands[position]);
    };
    const auto operand = [&](int position, bool negates = false) {
      auto source = OperandOf(graph_, x, position);
      if (source) source->negated ^= negates;
      return source ? Condition(*source, depth - 1) : std::nullopt;
    };
    // These are the forms that `tril` of ones, and a test of that, can take.
    if (op == "convert") return operand(0);
    if (op == "select" && number(1) == 1.0 && number(2) == 0.0)
      return operand(0);
    if ((op == "cmp_eq" || op == "cmp_neq") && number(1) == 0.0)
      return operand(0, op == "cmp_eq");
    if (op == "logical_and" && (number(0) == 1.0 || number(1) == 1.0))
      return operand(number(0) == 1.0 ? 1 : 0);

    const bool greater = op == "cmp_ge" || op == "cmp_gt";
    if (!greater && op != "cmp_le" && op != "cmp_lt") return std::nullopt;
    const auto high = Operand(x, greater ? 0 : 1, depth);
    const auto low = Operand(x, greater ? 1 : 0, depth);
    if (!high || !low) return std::nullopt;
    Line line = *high + *low * -1;
    if (op.ends_with('t')) line.offset -= 1;
    return x.negated ? line * -1 + Line{.offset = -1} : line;
  }

 private:
  std::optional<Line> Operand(const Source& x, int position, int depth) const {
    const auto operand = OperandOf(graph_, x, position);
    return operand ? Position(*operand, depth - 1) : std::nullopt;
  }

  std::optional<Line> Position(Source x, int depth) const {
    // Narrower types could wrap or round, and so could larger numbers.
    constexpr double kMostNumber = 1 << 24;
    x = Trace(graph_, x);
    const Node* node = graph_.producer(x.id);
    const DType dtype = graph_.type(x.id).dtype;
    if (node == nullptr || depth == 0 || (dtype != kI32 && dtype != kI64))
      return std::nullopt;
    if (const auto number = NumberOf(graph_, x.id)) {
      if (std::abs(*number) > kMostNumber) return std::nullopt;
      return Line{.offset = *number};
    }
    if (const auto* iota = node->op.As<IotaOp>()) return Axis(x, iota->axis);
    const std::string_view op = node->op.name();
    if (op == "convert") return Operand(x, 0, depth);
    if (op == "mul" && NumberOf(graph_, node->operands[1]) == 1.0)
      return Operand(x, 0, depth);
    if (op != "add" && op != "sub") return std::nullopt;
    const auto a = Operand(x, 0, depth);
    const auto b = Operand(x, 1, depth);
    if (!a || !b) return std::nullopt;
    return *a + *b * (op == "sub" ? -1 : 1);
  }

  std::optional<Line> Axis(const Source& iota, int64_t axis) const {
    const auto axes = iota.place.Axes();
    if (!axes) return std::nullopt;
    if ((*axes)[axis] == Runs{{frame_[2], frame_[3]}}) return Line{.query = 1};
    if ((*axes)[axis] == Runs{{frame_[3], 1}}) return Line{.key = 1};
    return std::nullopt;
  }

  const Graph& graph_;
  const Dims& frame_;
};

}  // namespace

std::optional<int64_t> LookaheadOf(const Graph& graph, const Source& visible,
                                   const Dims& frame) {
  const auto line = BandReader(graph, frame).Condition(visible, kMostDepth);
  if (!line || line->query != 1 || line->key != -1 || line->offset < 0)
    return std::nullopt;
  return static_cast<int64_t>(line->offset);
}

}  // namespace sednn::spelled
