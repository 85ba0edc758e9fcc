// The strides that cudnn-frontend gives a tensor, and how it reads them. Unlike
// in dnn/graph/strides.h, an axis of size 1 has a stride, which clients see and
// which says where that axis lies.
#pragma once

#include <functional>

#include "frontend/core/types.h"

namespace sednn::frontend {

// Gives the strides that a tensor has unless the client sets others.
using Layout = std::function<Dims(const Dims& dims)>;

// `order` lists the axes from the outermost in memory.
Dims StridesInOrder(const Dims& dims, const Dims& order);
// Of equal strides, that of an axis of size 1 is the inner. Repeats are
// outermost.
Dims MemoryOrder(const Dims& dims, const Dims& strides);

Dims RowMajor(const Dims& dims);
Dims ColumnMajor(const Dims& dims);
Dims ChannelsLast(const Dims& dims);
// The model's strides for its dims, unless they repeat elements; else its
// order.
Layout Like(Dims model, Dims strides);

bool IsSameMemory(const Shape& a, const Shape& b);

// Between 4-bit numbers and the bytes that hold two each, which lie along the
// innermost axis.
Shape PackPairs(Shape numbers);
Shape UnpackPairs(Shape bytes);

}  // namespace sednn::frontend
