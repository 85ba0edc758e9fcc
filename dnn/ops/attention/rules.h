#pragma once

#include "dnn/ops/attention/attention.h"

namespace sednn {

// Checks the attributes against `operand_types`, makes them canonical, and sets
// `sizes`.
absl::Status ResolveAttention(AttentionOp& op);

}  // namespace sednn
