// What follows a softmax, as polynomials. A softmax, its dropout and their
// gradients can be written in many ways, but each has one polynomial.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <vector>

#include "dnn/compiler/rewrites/attention/scores.h"

namespace sednn::spelled {

struct Symbol {
  enum Kind : uint8_t {
    kExponential,  // exp(x - max(x))
    kTanh,         // Of soft-capping.
    kRowSum,       // Of a monomial, over the keys.
    kFlag,         // A boolean tensor, which equals its square.
    kTensor,       // Any other.
  };

  auto operator<=>(const Symbol&) const = default;

  Kind kind;
  int index = 0;
};

// Each symbol's exponent, which may be negative.
using Monomial = std::map<Symbol, int>;

struct Polynomial {
  Polynomial(double number = 0);  // These two are implicit.
  Polynomial(Symbol symbol) : terms{{{{symbol, 1}}, 1}} {}

  void Add(const Monomial& monomial, double coefficient);
  // A negative exponent needs a single term without flags.
  std::optional<Polynomial> Power(int exponent) const;
  // With 1 for a symbol.
  Polynomial Without(Symbol symbol) const;
  std::set<Symbol> Symbols() const;
  // The number c for which this is c times `other`.
  std::optional<double> RatioTo(const Polynomial& other) const;

  std::map<Monomial, double> terms;
};

Polynomial operator+(Polynomial a, const Polynomial& b);
Polynomial operator*(const Polynomial& a, const Polynomial& b);
inline Polynomial operator-(const Polynomial& a, const Polynomial& b) {
  return a + b * -1;
}

// Reads the values around one softmax. What it cannot read becomes a symbol.
class PolynomialReader {
 public:
  // Both must outlive this.
  PolynomialReader(const Graph& graph, const Scores& scores)
      : graph_(graph), scores_(scores) {}

  Polynomial Read(const Source& x) { return Read(x, 0); }

  Polynomial Probabilities();
  // The gradient of the softmax's operand, from that of its result.
  Polynomial SoftmaxGradient(const Polynomial& dy, const Polynomial& y);
  // The derivative of soft-capping.
  Polynomial Slope() const;

  // Of a flag or a tensor.
  Symbol SymbolOf(const Source& x);
  const Source& SourceOf(Symbol symbol) const { return tensors_[symbol.index]; }
  // Whether a flag was met as a select's condition, which hides a NaN.
  bool Selects(Symbol flag) const { return conditions_.contains(flag); }

 private:
  Polynomial Read(const Source& x, int depth);
  std::optional<Polynomial> ReadNode(const Source& x, const Node& node,
                                     int depth);
  std::optional<Polynomial> ReadRowwise(const Source& x, const Node& node,
                                        int depth);
  std::optional<Polynomial> ReadSelect(const Source& x, const Node& node,
                                       int depth);
  Polynomial RowSum(const Polynomial& x);

  const Graph& graph_;
  const Scores& scores_;
  std::vector<Source> tensors_;
  std::map<Monomial, int> row_sums_;
  std::set<Symbol> conditions_;
  std::map<std::pair<ValueId, Place>, Polynomial> known_;
};

}  // namespace sednn::spelled
