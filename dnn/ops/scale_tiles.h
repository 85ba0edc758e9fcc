// The tiles in which tensor cores read block scales: 4 scales of each of 128
// lines, where a line is a row or column of blocks. Scale s of line l lies at
//
//   [..., l / 128, s / 4, l % 32, l / 32 % 4, s % 4]
//
// Plain scales have two axes or more. `axis` is the one that runs along a line,
// counted from the end: -1 or -2.
#pragma once

#include "dnn/ops/constant.h"

namespace sednn {

Dims ScaleTileDims(const Dims& scales, int axis = -1);

// [..., lines, scales], with both rounded up to whole tiles.
Dims PaddedScaleDims(const Dims& tiles);

// The rest of the last tiles holds ones, since f8e8m0 has no zero.
Value ToScaleTiles(Value scales, int axis);

// The inverse, which gives `dims`.
Value FromScaleTiles(Value tiles, const Dims& dims, int axis);

}  // namespace sednn
