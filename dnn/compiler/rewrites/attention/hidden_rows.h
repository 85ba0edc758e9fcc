// Rows that a huge negative number, such as the lowest float, hides whole.
// Every score of such a row rounds to that number, so it averages the values.
#pragma once

#include "dnn/graph/value.h"

namespace sednn::spelled {

// From this magnitude on, neighbouring floats are 32 or more apart where
// attention on `dtype` computes.
double HugeFor(DType dtype);

// Rounds huge negative numbers to powers of 2. A GPU's kernels may take
// exp(s - max) as exp2(s log2(e) - max log2(e)). For other huge numbers those
// products overflow, or round so coarsely that they do not cancel.
Value WithExactProducts(Value bias);
double WithExactProducts(double fill);

// For each row, 1 / n if it averages n values, and else 1. `levels` are the
// scores for q = 0, with all keys on their last axis.
//
// The backward finds a weight as exp(s - lse). In such a row lse = s + log(n)
// has rounded to s, which gives 1 instead of 1 / n. All gradients are linear in
// a row of do, so scaling that by 1 / n makes them right.
Value RowShares(Value levels);
// The same, from a forward's results `max` and `sum`.
Value RowShares(Value max, Value sum);

}  // namespace sednn::spelled
