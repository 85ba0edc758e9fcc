// Traces attention's operands back through views, conversions and factors.
#pragma once

#include <optional>

#include "dnn/compiler/rewrites/attention/place.h"

namespace sednn::spelled {

// A value of the graph, and how the attention uses it.
struct Source {
  ValueId id = kNone;
  Place place;
  double factor = 1;
  bool negated = false;  // For a mask.
};

// Whether it is a reshape, transpose, broadcast or identity, or converts
// between floats of 16 bits or more.
bool KeepsValues(const Graph& graph, const Node& node);

// The number that all of `id` holds, if it follows from constants alone.
std::optional<double> NumberOf(const Graph& graph, ValueId id);

// For a node that multiplies or divides by a finite number other than 0.
struct Scaling {
  int position = 0;  // Of the other operand.
  double factor = 1;
};
std::optional<Scaling> ScalingOf(const Graph& graph, const Node& node);

// The source of an operand of the node that gives `result`.
std::optional<Source> OperandOf(const Graph& graph, const Source& result,
                                int position = 0);

// The earliest form of `source` that has the type `dtype`, if there is one from
// which no precision was lost. With `factors` it looks past `Scaling`s too.
std::optional<Source> TraceAs(const Graph& graph, Source source, DType dtype,
                              bool factors = false);
// Before any views and widening conversions, and for a mask any negations.
Source Trace(const Graph& graph, Source source);

// Whether two traced sources hold the same numbers, their factors apart.
bool AreSame(const Graph& graph, const Source& a, const Source& b);

// A product that gives scores. Its operands are placed in a frame with `width`
// as its fifth axis.
struct ScoreProduct {
  Source per_query;
  Source per_key;
  int64_t width = 0;
};
std::optional<ScoreProduct> ReadScoreProduct(const Graph& graph,
                                             const Source& result,
                                             int64_t keys);

// A product that takes scores, and is placed likewise.
struct WeightedSum {
  Source other;
  Source result;
  bool over_keys = false;  // Otherwise it keeps the keys.
};
std::optional<WeightedSum> ReadWeightedSum(const Graph& graph, const Node& node,
                                           const Source& scores, int64_t keys);

}  // namespace sednn::spelled
