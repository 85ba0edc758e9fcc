#include "dnn/compiler/rewrites/attention/polynomial.h"

#include <algorithm>
#include <cmath>

#include "dnn/ops/pointwise.h"
#include "dnn/ops/reduce.h"

namespace sednn::spelled {
namespace {

// Attention's gradients stay well below these.
constexpr int kMostDepth = 64;
constexpr size_t kMostTerms = 16;
constexpr int kMostExponent = 4;

bool IsSmall(const Polynomial& x) {
  for (const auto& [monomial, coefficient] : x.terms) {
    for (const auto& [symbol, exponent] : monomial) {
      if (std::abs(exponent) > kMostExponent) return false;
    }
  }
  return x.terms.size() <= kMostTerms;
}

std::optional<Polynomial> ApplyMode(std::string_view mode,
                                    const std::vector<Polynomial>& in) {
  if (mode == "add") return in[0] + in[1];
  if (mode == "sub") return in[0] - in[1];
  if (mode == "mul") return in[0] * in[1];
  if (mode == "neg") return in[0] * -1;
  if (mode == "reciprocal") return in[0].Power(-1);
  if (mode == "div") {
    const auto inverse = in[1].Power(-1);
    if (inverse) return in[0] * *inverse;
  }
  if (mode == "pow") {
    const auto exponent = in[1].RatioTo(1);
    if (exponent && *exponent == std::floor(*exponent) &&
        std::abs(*exponent) <= kMostExponent) {
      return in[0].Power(static_cast<int>(*exponent));
    }
  }
  return std::nullopt;
}

}  // namespace

Polynomial::Polynomial(double number) { Add({}, number); }

void Polynomial::Add(const Monomial& monomial, double coefficient) {
  terms[monomial] += coefficient;
  if (terms[monomial] == 0) terms.erase(monomial);
}

Polynomial operator+(Polynomial a, const Polynomial& b) {
  for (const auto& [monomial, coefficient] : b.terms)
    a.Add(monomial, coefficient);
  return a;
}

Polynomial operator*(const Polynomial& a, const Polynomial& b) {
  Polynomial product;
  for (const auto& [left, left_coefficient] : a.terms) {
    for (const auto& [right, right_coefficient] : b.terms) {
      Monomial both = left;
      for (const auto& [symbol, exponent] : right) {
        both[symbol] =
            symbol.kind == Symbol::kFlag ? 1 : both[symbol] + exponent;
        if (both[symbol] == 0) both.erase(symbol);
      }
      product.Add(both, left_coefficient * right_coefficient);
    }
  }
  return product;
}

std::optional<Polynomial> Polynomial::Power(int exponent) const {
  Polynomial base = *this;
  if (exponent < 0) {
    if (terms.size() != 1) return std::nullopt;
    Monomial inverse = terms.begin()->first;
    for (auto& [symbol, own] : inverse) {
      if (symbol.kind == Symbol::kFlag) return std::nullopt;
      own = -own;
    }
    base.terms = {{inverse, 1 / terms.begin()->second}};
  }
  Polynomial power = 1;
  for (int i = 0; i < std::abs(exponent); ++i) power = power * base;
  return power;
}

Polynomial Polynomial::Without(Symbol symbol) const {
  Polynomial rest;
  for (const auto& [monomial, coefficient] : terms) {
    Monomial others = monomial;
    others.erase(symbol);
    rest.Add(others, coefficient);
  }
  return rest;
}

std::set<Symbol> Polynomial::Symbols() const {
  std::set<Symbol> symbols;
  for (const auto& [monomial, coefficient] : terms) {
    for (const auto& [symbol, exponent] : monomial) symbols.insert(symbol);
  }
  return symbols;
}

std::optional<double> Polynomial::RatioTo(const Polynomial& other) const {
  if (terms.empty() || terms.size() != other.terms.size()) return std::nullopt;
  const double ratio = terms.begin()->second / other.terms.begin()->second;
  const auto agree = [&](const auto& own, const auto& theirs) {
    return own.first == theirs.first &&
           std::abs(own.second / theirs.second / ratio - 1) < 1e-12;
  };
  if (!std::ranges::equal(terms, other.terms, agree)) return std::nullopt;
  return ratio;
}

Polynomial PolynomialReader::RowSum(const Polynomial& x) {
  Polynomial sum;
  for (const auto& [monomial, coefficient] : x.terms) {
    Monomial per_row;
    Monomial per_key;
    for (const auto& factor : monomial)
      (factor.first.kind == Symbol::kRowSum ? per_row : per_key).insert(factor);
    const int index =
        row_sums_.try_emplace(per_key, row_sums_.size()).first->second;
    const Symbol total = {Symbol::kRowSum, index};
    if (++per_row[total] == 0) per_row.erase(total);
    sum.Add(per_row, coefficient);
  }
  return sum;
}

Polynomial PolynomialReader::Probabilities() {
  const Polynomial exponential = Symbol{Symbol::kExponential};
  return exponential * RowSum(exponential).Power(-1).value_or(0);
}

Polynomial PolynomialReader::SoftmaxGradient(const Polynomial& dy,
                                             const Polynomial& y) {
  return y * (dy - RowSum(dy * y));
}

Polynomial PolynomialReader::Slope() const {
  const Polynomial tanh = Symbol{Symbol::kTanh};
  return scores_.cap ? 1 - tanh * tanh : 1;
}

Symbol PolynomialReader::SymbolOf(const Source& x) {
  const Source traced = Trace(graph_, x);
  const auto found = std::ranges::find_if(tensors_, [&](const Source& known) {
    return AreSame(graph_, known, traced);
  });
  const auto index = static_cast<int>(found - tensors_.begin());
  if (found == tensors_.end()) tensors_.push_back(traced);
  const bool is_flag = IsBoolean(graph_.type(traced.id).dtype);
  return {is_flag ? Symbol::kFlag : Symbol::kTensor, index};
}

Polynomial PolynomialReader::Read(const Source& x, int depth) {
  if (AreSame(graph_, x, scores_.exponentials))
    return scores_.is_one_op ? Probabilities() : Symbol{Symbol::kExponential};
  if (scores_.cap && AreSame(graph_, x, scores_.tanh))
    return Symbol{Symbol::kTanh};
  const auto known = known_.find({x.id, x.place});
  if (known != known_.end()) return known->second;
  const Node* node = graph_.producer(x.id);
  std::optional<Polynomial> read;
  if (const auto number = NumberOf(graph_, x.id)) {
    if (std::isfinite(*number)) read = *number;
  } else if (node != nullptr && depth < kMostDepth &&
             IsFloat(graph_.type(x.id).dtype)) {
    read = ReadNode(x, *node, depth + 1);
  }
  return known_[{x.id, x.place}] = read && IsSmall(*read) ? *read : SymbolOf(x);
}

std::optional<Polynomial> PolynomialReader::ReadNode(const Source& x,
                                                     const Node& node,
                                                     int depth) {
  const std::string_view op = node.op.name();
  if (op == "reduce_sum" || op == "softmax_backward")
    return ReadRowwise(x, node, depth);
  if (op == "select") return ReadSelect(x, node, depth);
  const bool passes =
      KeepsValues(graph_, node) ||
      (op == "convert" && IsBoolean(graph_.type(node.operands[0]).dtype));
  if (!passes && !node.op.As<PointwiseOp>()) return std::nullopt;
  std::vector<Polynomial> in;
  for (int position = 0; position < std::ssize(node.operands); ++position) {
    const auto operand = OperandOf(graph_, x, position);
    if (!operand) return std::nullopt;
    if (op == "tanh_backward" && position == 1 && scores_.cap) {
      const auto capped = OperandOf(graph_, scores_.tanh);
      if (capped && AreSame(graph_, *operand, *capped)) return in[0] * Slope();
    }
    in.push_back(Read(*operand, depth));
  }
  return passes ? in[0] : ApplyMode(op, in);
}

std::optional<Polynomial> PolynomialReader::ReadRowwise(const Source& x,
                                                        const Node& node,
                                                        int depth) {
  const int64_t keys = scores_.dims.back();
  auto axes = x.place.Axes();
  if (!axes) return std::nullopt;
  const Runs all_keys = {{keys, 1}};
  if (const auto* gradient = node.op.As<SoftmaxBackwardOp>()) {
    if ((*axes)[gradient->axis] != all_keys) return std::nullopt;
    const Polynomial dy = Read({node.operands[0], x.place}, depth);
    return SoftmaxGradient(dy, Read({node.operands[1], x.place}, depth));
  }
  const ReduceOp& sum = *node.op.As<ReduceOp>();
  const int64_t axis = sum.axes[0];
  if (sum.axes.size() != 1 || x.place.Varies(1, keys) ||
      graph_.type(node.operands[0]).dims[axis] != keys) {
    return std::nullopt;
  }
  if (!sum.keep_dims) axes->emplace(axes->begin() + axis);
  (*axes)[axis] = all_keys;
  return RowSum(Read({node.operands[0], Place::OfAxes(*axes)}, depth));
}

std::optional<Polynomial> PolynomialReader::ReadSelect(const Source& x,
                                                       const Node& node,
                                                       int depth) {
  for (const int position : {1, 2}) {
    if (NumberOf(graph_, node.operands[3 - position]) != 0.0) continue;
    auto condition = OperandOf(graph_, x, 0);
    const auto chosen = OperandOf(graph_, x, position);
    if (!condition || !chosen) break;
    condition->negated = position == 2;
    const Symbol flag = SymbolOf(*condition);
    if (!NumberOf(graph_, chosen->id)) conditions_.insert(flag);
    return Read(*chosen, depth) * flag;
  }
  return std::nullopt;
}

}  // namespace sednn::spelled
