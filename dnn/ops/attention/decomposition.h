#pragma once

#include "dnn/ops/attention/attention.h"

namespace sednn {

// The decomposition of 16-bit attention, with products that tensor cores take
// at full speed. Like a tiled kernel, it rounds the probabilities and their
// gradients to that type.
ByName<Value> AttentionAsProducts(const AttentionOp& op,
                                  ByName<Value> operands);

}  // namespace sednn
