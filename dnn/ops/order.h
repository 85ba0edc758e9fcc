// Ops that compare the elements along an axis.
#pragma once

#include <optional>

#include "dnn/ops/constant.h"

namespace sednn {

// `top_k` is the same sort, of which only the start is kept.
struct SortOp {
  bool is_top_k = false;
  int64_t axis = -1;
  bool descending = false;
  int64_t k = 0;

  const OpInfo& Info() const;
  std::vector<Field> Fields();
  absl::StatusOr<Types> Infer(const OperandTypes& in);
};

struct ArgExtremeOp {
  bool largest = true;
  int64_t axis = -1;
  bool keep_dims = false;

  const OpInfo& Info() const;
  std::vector<Field> Fields() {
    return {{"axis", &axis}, {"keep_dims", &keep_dims}};
  }
  absl::StatusOr<Types> Infer(const OperandTypes& in);
  std::vector<Value> Decompose(const std::vector<Value>& in) const;
};

struct Sorted {
  Value y;
  Value indices;
};

std::vector<Op> OrderOps();

Sorted Sort(Value x, int64_t axis = -1, bool descending = false);
Sorted TopK(Value x, int64_t k, int64_t axis = -1, bool descending = true);
Value Argmax(Value x, int64_t axis = -1, bool keep_dims = false);
Value Argmin(Value x, int64_t axis = -1, bool keep_dims = false);

}  // namespace sednn
