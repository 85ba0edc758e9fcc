// Stands in for the file of this path in the library.
#pragma once

#include "cuda/device/types.cuh"

namespace sednn::gpu::device {

DEVICE f32 ApproximateInverse(f32 x) { return 1 / x; }
DEVICE f32 ApproximateExp2(f32 x) { return __builtin_exp2f(x); }
DEVICE f32 MaxOrNan(f32 a, f32 b) { return a > b || a != a ? a : b; }

}  // namespace sednn::gpu::device
