#pragma once

#include "dnn/graph/elements.h"
#include "dnn/host/kernels.h"

namespace sednn::host {

// Which pixels of two images [N, C, spatial...] a window joins. It walks the
// positions of `own`, which is y, or x if `backward`.
class Taps {
 public:
  Taps(const Window& window, const TensorView& own, const TensorView& other,
       bool backward)
      : window_(window),
        other_(other),
        backward_(backward),
        positions_(own.type.dims) {
    positions_[1] = 1;
    const int64_t count = Product(window.taps);
    for (int64_t i = 0; i < count; ++i) {
      taps_.push_back(IndexAt(window.flip ? count - 1 - i : i, window.taps));
    }
  }

  // Over the whole batch.
  int64_t positions() const { return Product(positions_); }
  int64_t count() const { return std::ssize(taps_); }

  // Calls `visit(tap, index in the other image)` for each tap that reaches it.
  // Returns the position's index in `own`. Both have channel 0.
  template <typename Visitor>
  Dims Visit(int64_t position, Visitor visit) const {
    Dims index = IndexAt(position, positions_);
    Dims there = index;
    for (int64_t tap = 0; tap < count(); ++tap) {
      bool inside = true;
      for (size_t i = 0; inside && i < window_.taps.size(); ++i) {
        const int64_t shift =
            taps_[tap][i] * window_.dilation[i] - window_.padding[i];
        const int64_t stride = window_.stride[i];
        int64_t& at = there[i + 2];
        at = backward_ ? (index[i + 2] - shift) / stride
                       : index[i + 2] * stride + shift;
        inside = at >= 0 && at < other_.type.dims[i + 2] &&
                 (!backward_ || at * stride + shift == index[i + 2]);
      }
      if (inside) visit(tap, there);
    }
    return index;
  }

 private:
  Window window_;

  const TensorView& other_;
  bool backward_;
  Dims positions_;
  std::vector<Dims> taps_;
};

// These move `count` channels of a pixel, from the channel `first` on.
template <typename T>
void ReadPixel(const TensorView& image, const Dims& index, int64_t first,
               int64_t count, T* values) {
  ReadRow(image.type.dtype, image.data,
          OffsetOf(index, image.strides) + first * image.strides[1],
          image.strides[1], count, values);
}

template <typename T>
void WritePixel(const TensorView& image, const Dims& index, int64_t first,
                int64_t count, const T* values) {
  if (image.data == nullptr) return;
  WriteRow(image.type.dtype, image.data,
           OffsetOf(index, image.strides) + first * image.strides[1],
           image.strides[1], count, values);
}

}  // namespace sednn::host
