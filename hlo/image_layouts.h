#pragma once

#include <map>

#include "hlo/dataflow.h"

namespace sednn::hlo {

// Strides for the operands and results of calls that should not be row-major.
using PortStrides = std::map<const Instruction*, Dims>;

// Convolutions want their channels last in memory, and XLA gives a call any
// layout that it asks for. So an image [N, C, H, W] that passes from one region
// to another is not transposed twice on the way.
PortStrides ChooseImageLayouts(const Dataflow& flow);

}  // namespace sednn::hlo
