#pragma once

#include "dnn/ops/conv.h"
#include "dnn/ops/pool.h"
#include "dnn/reference/array.h"

// The ops that slide a window. Each fills its results, which start as zeros. A
// gradient walks the forward pass's terms, and adds each to its other end.
namespace sednn::reference {

void Fill(const ConvOp& op, const Arrays& in, std::vector<Array>& out);
void Fill(const PoolOp& op, const Arrays& in, std::vector<Array>& out);
void Fill(const PoolBackwardOp& op, const Arrays& in, std::vector<Array>& out);

}  // namespace sednn::reference
