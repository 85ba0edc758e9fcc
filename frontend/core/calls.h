// Adds ops by name, as a node's attributes give them. A fault stays in the
// builder, whose values are placeholders without dims from then on.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "dnn/ops/constant.h"
#include "frontend/core/json.h"

namespace sednn::frontend {

// An op's attributes, and the operands that it takes by keyword.
struct Keywords {
  Keywords() = default;
  // From an object's members. A null one is left out.
  explicit Keywords(const Json& object);

  std::map<std::string, AttributeValue> attributes;
  std::map<std::string, Value> operands;  // A null one is left out.
};

// Gives one result or more.
std::vector<Value> CallOp(GraphBuilder& b, std::string_view name,
                          std::vector<Operand> operands,
                          const Keywords& keywords = {});

// These add no op that would change nothing.
Value Converted(Value x, DType to);
Value Reshaped(Value x, const Dims& dims);
Value Transposed(Value x, const Dims& order);

}  // namespace sednn::frontend
