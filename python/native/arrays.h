// Reads any framework's arrays through DLPack.
#pragma once

#include <dlpack/dlpack.h>

#include <cstdint>
#include <optional>
#include <string>

#include "dnn/graph/tensor_type.h"
#include "python/native/bindings.h"
#include "stream_executor/device_address.h"

namespace sednn::python {

// A view of an array, which must outlive it. Needs the GIL.
class Array {
 public:
  // With `stream`, a `cudaStream_t`, that stream waits for work that another of
  // the framework's still has to do on the array, unless its type has DLPack's
  // table of C functions, as PyTorch's has. `CallStream::Join` covers those.
  static absl::StatusOr<Array> Of(nb::handle object,
                                  std::optional<uintptr_t> stream = {});

  absl::StatusOr<DType> dtype() const;
  absl::Span<const int64_t> dims() const {
    return {tensor_.shape, static_cast<size_t>(tensor_.ndim)};
  }
  int64_t stride(int axis) const;
  Dims strides() const;
  int element_bits() const { return tensor_.dtype.bits * tensor_.dtype.lanes; }
  DLDevice device() const { return tensor_.device; }
  // As "cpu" or "cuda:0".
  std::string device_name() const;
  bool read_only() const { return read_only_; }
  // Its framework lets no array change, though DLPack does not say so.
  bool immutable() const { return immutable_; }

  void* data() const {
    return static_cast<char*>(tensor_.data) + tensor_.byte_offset;
  }
  // From the first element to the end of the last. Refuses a negative stride.
  absl::StatusOr<DeviceAddressBase> memory() const;

 private:
  DLTensor tensor_ = {.device = {kDLCPU, 0}};
  bool read_only_ = false;
  bool immutable_ = false;
  nb::object capsule_;
};

// True, once, for an immutable array that sednn has made to hold an output.
bool ClaimFreshArray(nb::handle object);

// The current stream of the array's framework on that GPU, if it has one.
std::optional<uintptr_t> CurrentStreamOf(nb::handle object, int ordinal);

}  // namespace sednn::python
