// The node `matmul` on complex numbers, for which sednn has no type.
#pragma once

#include "frontend/core/translation.h"

namespace sednn::frontend {

// As four real products. A, B and C must all be buffers of `type`.
absl::Status TranslateComplexMatmul(Translation& t, const NodeSpec& node,
                                    DataType type);

}  // namespace sednn::frontend
