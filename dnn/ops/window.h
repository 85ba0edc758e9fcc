#pragma once

#include "absl/status/statusor.h"
#include "dnn/graph/tensor_type.h"

namespace sednn {

// How a window slides over an image [N, C, spatial...]. Each list has an entry
// per spatial axis.
struct Window {
  // The type of x after the window has slid over it. An axis that the window
  // does not fit has size 0.
  absl::StatusOr<TensorType> Slide(TensorType x) const;

  Dims taps;
  Dims stride;
  Dims padding;
  Dims padding_after;
  Dims dilation;
  bool flip = false;  // Whether the last tap meets the first pixel.
};

// Checks that x has 1 to 3 spatial axes.
absl::Status CheckImage(std::string_view name, const TensorType& x);

// Gives both lists `axes` entries. `after` defaults to `before`.
absl::Status ExpandPadding(Dims& before, Dims& after, int axes);

// The sizes of the spatial axes.
inline Dims Spatial(const Dims& dims) { return {dims.begin() + 2, dims.end()}; }

}  // namespace sednn
