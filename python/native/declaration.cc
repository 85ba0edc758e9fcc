#include "python/native/declaration.h"

#include <algorithm>

#include "absl/container/inlined_vector.h"
#include "frontend/core/nodes/ragged.h"
#include "support/status.h"

namespace sednn::python {
namespace {

struct Axis {
  int64_t size;
  int64_t stride;

  bool operator==(const Axis&) const = default;
};
using Axes = absl::InlinedVector<Axis, 8>;

// Without those of size 1, whose strides mean nothing.
template <typename StrideOf>
Axes AxesOf(absl::Span<const int64_t> dims, StrideOf stride_of) {
  Axes axes;
  for (int i = 0; i < std::ssize(dims); ++i) {
    if (dims[i] > 1) axes.push_back({dims[i], stride_of(i)});
  }
  return axes;
}

Axes AxesOf(const Array& array) {
  return AxesOf(array.dims(), [&](int i) { return array.stride(i); });
}

// Joins the neighbours that a reshape could join without a copy.
Axes Runs(const Axes& axes) {
  Axes runs;
  for (const Axis& axis : axes) {
    if (!runs.empty() && runs.back().stride == axis.size * axis.stride) {
      runs.back() = {runs.back().size * axis.size, axis.stride};
    } else {
      runs.push_back(axis);
    }
  }
  return runs;
}

bool IsRowMajor(const Axes& axes) {
  const Axes runs = Runs(axes);
  return runs.empty() || (runs.size() == 1 && runs[0].stride == 1);
}

bool HasStrides(const Array& array, const Declaration& declared) {
  for (int i = 0; i < std::ssize(declared.dims); ++i) {
    if (declared.dims[i] > 1 && array.stride(i) != declared.strides[i])
      return false;
  }
  return true;
}

bool AgreesInLayout(const Array& array, const Declaration& declared) {
  const absl::Span<const int64_t> dims = array.dims();
  if (declared.dims.empty() || std::ranges::count(dims, 0) > 0) return true;
  // Axis by axis, it is as large or larger.
  const bool encloses =
      std::ranges::equal(dims, declared.dims, std::greater_equal());
  if (encloses && HasStrides(array, declared)) return true;
  const Axes given = AxesOf(array);
  if (encloses && given.size() > 1) return false;

  const Axes wanted =
      AxesOf(declared.dims, [&](int i) { return declared.strides[i]; });
  if (std::ranges::equal(given, wanted, {}, &Axis::size, &Axis::size))
    return given == wanted;
  if (std::ranges::is_permutation(given, wanted, {}, &Axis::size, &Axis::size))
    return std::ranges::is_permutation(given, wanted);

  // Of another shape: plain memory, or a view along whose rows each axis lies.
  if (IsRowMajor(given)) return true;
  const Axes runs = Runs(given);
  return std::ranges::all_of(wanted, [&](const Axis& axis) {
    return axis.stride == 0 || std::ranges::any_of(runs, [&](const Axis& run) {
             return run.stride > 0 && axis.stride % run.stride == 0 &&
                    (axis.size - 1) * axis.stride < run.size * run.stride;
           });
  });
}

bool HasRows(const Array& array, const frontend::Shape& shape) {
  const Dims& strides = shape.stride;
  const int64_t token = frontend::TokenStride(shape);
  const absl::Span<const int64_t> dims = array.dims();
  const int first = std::ssize(dims) - 3;
  const auto ends_in = [&](const Dims& wanted) {
    for (int i = 0; i < 3; ++i) {
      if (dims[first + i] > 1 && array.stride(first + i) != wanted[i])
        return false;
    }
    return true;
  };
  if (dims == shape.dim) return ends_in({strides[1], token, strides[3]});
  // It ends in [tokens, heads, size], or in [heads, tokens, size].
  if (first >= 0 && dims.back() == shape.dim[3] &&
      (dims[first] != 1 || dims[first + 1] != 1)) {
    const bool by_token = dims[first + 1] == shape.dim[1];
    const bool by_head = dims[first] == shape.dim[1];
    if (by_token || by_head) {
      return (by_token && ends_in({token, strides[1], strides[3]})) ||
             (by_head && ends_in({strides[1], token, strides[3]}));
    }
  }
  // Of another shape: plain memory, or a view with some of the declared
  // strides.
  const Axes axes = AxesOf(array);
  return IsRowMajor(axes) || std::ranges::all_of(axes, [&](const Axis& axis) {
           return std::ranges::count(strides, axis.stride) > 0;
         });
}

}  // namespace

absl::StatusOr<int64_t> RoomForTokens(const Array& array,
                                      const frontend::Shape& shape) {
  ASSIGN_OR_RETURN(const DType dtype, frontend::ToDType(shape.data_type));
  ASSIGN_OR_RETURN(const DType given, array.dtype());
  if (given == dtype && !HasRows(array, shape)) {
    return Invalid(
        "is declared with the dims %s and strides %s, but the array has %s and "
        "%s",
        ToString(shape.dim), ToString(shape.stride),
        ToString(Dims(array.dims().begin(), array.dims().end())),
        ToString(array.strides()));
  }
  ASSIGN_OR_RETURN(const DeviceAddressBase memory, array.memory());
  return frontend::TokensIn(shape, memory.size() / ByteWidth(dtype));
}

absl::Status Declaration::Check(const Array& array) const {
  ASSIGN_OR_RETURN(const DType given, array.dtype());
  const bool is_bytes = given == kU8 || (given == kI8 && dtype != kU8);
  if (given != dtype && !is_bytes)
    return Invalid("is declared as %v, but the array holds %v", dtype, given);
  // The dims of bytes, or of pairs of 4-bit numbers, need not be the tensor's.
  if (given != dtype || IsPacked(dtype)) {
    const Axes axes = AxesOf(array);
    if (IsRowMajor(axes)) return absl::OkStatus();
    if (BitWidth(dtype) > 8) {
      if (std::ranges::count(axes, 1, &Axis::stride) > 0)
        return absl::OkStatus();
      return Invalid("is declared as %v, but the array's bytes have gaps",
                     dtype);
    }
  }
  if (AgreesInLayout(array, *this)) return absl::OkStatus();
  return Invalid(
      "is declared with the dims %s and strides %s, but the array has %s and "
      "%s; to use its memory as it lies, give a flat view of it",
      ToString(dims), ToString(strides),
      ToString(Dims(array.dims().begin(), array.dims().end())),
      ToString(array.strides()));
}

}  // namespace sednn::python
