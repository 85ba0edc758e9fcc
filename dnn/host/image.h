#pragma once

#include <memory>

#include "dnn/graph/strides.h"
#include "dnn/host/kernels.h"

namespace sednn::host {

// A tensor [N, C, spatial...] as an array of pixels, each an array of T: in
// place if it is stored so, else in a copy. Pixels count through the batch.
template <typename T>
class Image {
 public:
  static Image Read(const TensorView& tensor, const ThreadPool& pool) {
    Image image(tensor);
    if (image.copy_) CopyElements(tensor, image.pixels_, &pool);
    return image;
  }

  // Its values are undefined, and reach the tensor with `Store`.
  explicit Image(const TensorView& tensor)
      : tensor_(tensor),
        pixels_({{kDTypeOf<T>, tensor.type.dims},
                 ChannelsLastStrides(tensor.type.dims),
                 tensor.data}),
        channels_(tensor.type.dims[1]) {
    if (tensor.data != nullptr && tensor.type.dtype == kDTypeOf<T> &&
        reinterpret_cast<uintptr_t>(tensor.data) % alignof(T) == 0 &&
        NormalizeStrides(tensor.type.dims, tensor.strides) == pixels_.strides) {
      return;
    }
    copy_ = std::make_unique_for_overwrite<T[]>(tensor.type.elements());
    pixels_.data = copy_.get();
  }

  void Store(const ThreadPool& pool) const {
    if (copy_ && tensor_.data) CopyElements(pixels_, tensor_, &pool);
  }

  int64_t channels() const { return channels_; }
  T* operator[](int64_t pixel) const {
    return static_cast<T*>(pixels_.data) + pixel * channels_;
  }

 private:
  TensorView tensor_;
  TensorView pixels_;
  int64_t channels_;
  std::unique_ptr<T[]> copy_;
};

}  // namespace sednn::host
