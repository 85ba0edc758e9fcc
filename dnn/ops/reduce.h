// Reductions, and softmax.
#pragma once

#include "absl/types/span.h"
#include "dnn/ops/constant.h"
#include "dnn/ops/formula.h"

namespace sednn {

// Gives finish(combine(identity, map(x0), map(x1), ...), count).
struct Reducer {
  Number identity;
  Formula map;
  Formula combine;
  Formula finish;
};

struct ReduceMode {
  // What `combine` is, for an engine that has code of its own for each.
  enum Combination : uint8_t { kSum, kProduct, kMax, kMin };

  const Reducer& For(DType dtype) const {
    return IsFloat(dtype) ? real : integer;
  }

  OpInfo info;
  Combination combination;
  Reducer real;
  Reducer integer;  // Its formulas are undefined if it takes only floats.
};

absl::Span<const ReduceMode> ReduceModes();

struct ReduceOptions {
  Dims axes;
  bool keep_dims = false;
};

struct ReduceOp {
  const ReduceMode* mode;
  Dims axes;  // Ascending once inferred.
  bool keep_dims = false;

  const OpInfo& Info() const { return mode->info; }
  std::vector<Field> Fields() {
    return {{"axes", &axes, Field::kRequired}, {"keep_dims", &keep_dims}};
  }
  absl::StatusOr<Types> Infer(const OperandTypes& in);

  bool Reduces(int64_t axis) const;
};

struct SoftmaxOp {
  int64_t axis = -1;

  static const OpInfo& Info();
  std::vector<Field> Fields() { return {{"axis", &axis}}; }
  absl::StatusOr<Types> Infer(const OperandTypes& in);
  std::vector<Value> Decompose(const std::vector<Value>& in) const;
};

struct SoftmaxBackwardOp {
  int64_t axis = -1;

  static const OpInfo& Info();
  std::vector<Field> Fields() { return {{"axis", &axis}}; }
  absl::StatusOr<Types> Infer(const OperandTypes& in);
  std::vector<Value> Decompose(const std::vector<Value>& in) const;
};

std::vector<Op> ReduceOps();

// Applies a mode by its name in the text form.
Value Reduce(std::string_view mode, Value x, ReduceOptions options);
Value ReduceSum(Value x, ReduceOptions options);
Value ReduceMean(Value x, ReduceOptions options);
Value ReduceMax(Value x, ReduceOptions options);
Value ReduceMin(Value x, ReduceOptions options);
Value ReduceAmax(Value x, ReduceOptions options);
Value Softmax(Value x, int64_t axis = -1);
Value SoftmaxBackward(Value dy, Value y, int64_t axis = -1);

// Softmax in primitives, with the log of the sum of exponentials, which keeps
// `axis` as size 1.
struct SoftmaxParts {
  Value probabilities;
  Value log_sum_exp;
};
SoftmaxParts ExpandSoftmax(Value x, int64_t axis);

}  // namespace sednn
