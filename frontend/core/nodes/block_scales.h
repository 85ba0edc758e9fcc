// Block-scaled tensors, and the tiles of 128 lines by 4 that their scales may
// lie in.
#pragma once

#include "frontend/core/translation.h"

namespace sednn::frontend {

// `block` gives a block's sizes on the last axes.
Value DequantizeBlocks(Translation& t, Value x, const Spec& scale,
                       const Dims& block, DType dtype);

}  // namespace sednn::frontend
