// Some of cuDNN's fastest convolutions also multiply by zeros that are no part
// of the problem. That changes no finite result, but a NaN or an infinity in
// the input turns other results into NaN. This kernel follows such a plan, and
// computes each result that is not finite again, from its own terms.
#pragma once

#include <cstdint>

namespace sednn::gpu::cudnn {

// A convolution or its gradient for x, with three spatial axes.
struct RepairedConv {
  static constexpr int kAxes = 3;
  static constexpr int kThreads = 256;
  static constexpr int kBytesPerBlock = 16 << 10;  // Of the result.
  enum Element : uint8_t { kF16, kBF16, kF32 };
  struct Tensor {
    int dims[kAxes + 2] = {1, 1, 1, 1, 1};
    int strides[kAxes + 2] = {};
  };

  Element element = kF32;
  bool backward = false;
  bool flip = false;
  int groups = 1;
  int stride[kAxes] = {1, 1, 1};
  int padding[kAxes] = {};
  int dilation[kAxes] = {1, 1, 1};
  Tensor source;  // x, or dy.
  Tensor filter;
  Tensor result;  // It has no gaps, and is aligned to 16 bytes.
};

// Its parameters are (RepairedConv, source, filter, result).
const void* NanRepairKernel(RepairedConv::Element element);

}  // namespace sednn::gpu::cudnn
