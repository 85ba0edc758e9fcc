// The attention nodes. Their roles have the names of the operands and results
// of sednn's ops.
#pragma once

#include "frontend/core/nodes/kinds.h"

namespace sednn::frontend {

// From a call's arguments, in their several spellings.
void RecordAttention(Recording& r);

// The shape that a score modification sees. It has no dims if they are not
// known before `validate`.
Shape ShapeOfScores(const NodeSpec& node);

}  // namespace sednn::frontend
