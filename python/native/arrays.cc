#include "python/native/arrays.h"

#include <algorithm>

#include "support/status.h"

namespace sednn::python {
namespace {

struct KnownType {
  DLDataTypeCode code;
  DType dtype;
};

constexpr KnownType kTypes[] = {{kDLFloat, kF32},
                                {kDLBfloat, kBF16},
                                {kDLFloat, kF16},
                                {kDLFloat, kF64},
                                {kDLInt, kI64},
                                {kDLInt, kI32},
                                {kDLInt, kI8},
                                {kDLUInt, kU8},
                                {kDLBool, kBool},
                                {kDLFloat8_e4m3fn, kF8E4M3},
                                {kDLFloat8_e5m2, kF8E5M2},
                                {kDLFloat8_e8m0fnu, kF8E8M0},
                                {kDLFloat4_e2m1fn, kF4E2M1}};

// What is known of a type of arrays. It owns the objects.
struct ArrayType {
  nb::handle type;
  const DLPackExchangeAPI* api = nullptr;  // Null if it has no such table.
  nb::handle is_neg;  // PyTorch negates some views lazily, unknown to DLPack.
  bool immutable = false;
};

nb::object InArraysModule(const char* name) {
  return nb::module_::import_("sednn.arrays").attr(name);
}

// The last few are remembered: a lookup costs more than the rest of an operand.
ArrayType TypeOf(nb::handle object) {
  static ArrayType recent[4];
  const nb::handle type = object.type();
  for (const ArrayType& known : recent) {
    if (known.type.is(type)) return known;
  }
  constexpr const char* kName = "dlpack_exchange_api";
  const nb::object table =
      nb::getattr(type, "__dlpack_c_exchange_api__", nb::none());
  const auto* api = PyCapsule_IsValid(table.ptr(), kName) != 0
                        ? static_cast<const DLPackExchangeAPI*>(
                              PyCapsule_GetPointer(table.ptr(), kName))
                        : nullptr;
  if (api != nullptr && (api->header.version.major != DLPACK_MAJOR_VERSION ||
                         api->dltensor_from_py_object_no_sync == nullptr)) {
    api = nullptr;
  }
  const bool immutable = nb::cast<bool>(InArraysModule("is_immutable")(object));
  const ArrayType found = {type.inc_ref(), api,
                           nb::getattr(type, "is_neg", nb::none()).release(),
                           immutable};
  std::ranges::rotate(recent, std::end(recent) - 1);
  const ArrayType oldest = std::exchange(recent[0], found);
  oldest.type.dec_ref();
  oldest.is_neg.dec_ref();
  return found;
}

nb::object Export(nb::handle object, std::optional<uintptr_t> stream) {
  constexpr uintptr_t kDefaultStream = 1;  // DLPack forbids 0.
  nb::dict keywords;
  const nb::object device = object.attr("__dlpack_device__")();
  const int type = nb::cast<int>(nb::int_(device[0]));
  if (type == kDLCUDA || type == kDLCUDAManaged) {
    // Without one, the default stream would wait, which ends a capture.
    if (!stream)
      stream = CurrentStreamOf(object, nb::cast<int>(nb::int_(device[1])));
    if (stream) keywords["stream"] = std::max(*stream, kDefaultStream);
  }
  const nb::object method = object.attr("__dlpack__");
  try {
    return method("max_version"_a = nb::make_tuple(DLPACK_MAJOR_VERSION, 1),
                  **keywords);
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_TypeError)) throw;
    return method(**keywords);  // It predates DLPack 1.
  }
}

struct Description {
  std::string dtype;
  Dims dims;
  Dims strides;
  std::string device;
  uintptr_t address;
};

Description Describe(nb::handle object) {
  const Array array = Unwrap(Array::Of(object));
  return {std::string(NameOf(Unwrap(array.dtype()))),
          {array.dims().begin(), array.dims().end()},
          array.strides(),
          array.device_name(),
          reinterpret_cast<uintptr_t>(array.data())};
}

}  // namespace

absl::StatusOr<Array> Array::Of(nb::handle object,
                                std::optional<uintptr_t> stream) try {
  Array array;
  const auto [type, api, is_neg, immutable] = TypeOf(object);
  array.immutable_ = immutable;
  if (!is_neg.is_none() && is_neg(object).is(Py_True))
    return Invalid("is negated lazily; call its resolve_neg");
  if (api != nullptr) {
    if (api->dltensor_from_py_object_no_sync(object.ptr(), &array.tensor_) != 0)
      throw nb::python_error();
    return array;
  }
  if (!nb::hasattr(object, "__dlpack__"))
    return Invalid("needs an array, got %s", nb::inst_name(object).c_str());
  // A capsule that nobody has renamed frees its tensor itself.
  array.capsule_ = Export(object, stream);
  PyObject* const capsule = array.capsule_.ptr();
  if (PyCapsule_IsValid(capsule, "dltensor_versioned") != 0) {
    const auto* managed = static_cast<const DLManagedTensorVersioned*>(
        PyCapsule_GetPointer(capsule, "dltensor_versioned"));
    // Nothing but the version is known to lie where we expect it.
    if (managed->version.major != DLPACK_MAJOR_VERSION) {
      return Invalid("it comes in DLPack's version %d, and sednn reads %d",
                     managed->version.major, DLPACK_MAJOR_VERSION);
    }
    // It would end with this view, before the work that uses it.
    if ((managed->flags & DLPACK_FLAG_BITMASK_IS_COPIED) != 0)
      return Invalid("DLPack gives only a copy of it");
    array.tensor_ = managed->dl_tensor;
    array.read_only_ = (managed->flags & DLPACK_FLAG_BITMASK_READ_ONLY) != 0;
    return array;
  }
  const auto* managed = static_cast<const DLManagedTensor*>(
      PyCapsule_GetPointer(capsule, "dltensor"));
  if (managed == nullptr) throw nb::python_error();
  array.tensor_ = managed->dl_tensor;
  return array;
} catch (const nb::python_error& error) {
  if (!error.matches(PyExc_Exception)) throw;  // Such as Ctrl-C.
  return Invalid("DLPack cannot carry it: %s", nb::str(error.value()).c_str());
}

absl::StatusOr<DType> Array::dtype() const {
  const auto [code, bits, lanes] = tensor_.dtype;
  for (const KnownType& known : kTypes) {
    if (known.code == code && BitWidth(known.dtype) == bits &&
        (lanes == 1 || (IsPacked(known.dtype) && element_bits() == 8))) {
      return known.dtype;
    }
  }
  constexpr std::string_view kKinds[] = {"int",    "uint",    "float", "opaque",
                                         "bfloat", "complex", "bool"};
  if (code < std::size(kKinds) && lanes == 1)
    return Invalid("sednn has no type for %s%d", kKinds[code], bits);
  return Invalid("sednn has no type for DLPack's code %d, of %d x %d bits",
                 code, lanes, bits);
}

int64_t Array::stride(int axis) const {
  return tensor_.strides ? tensor_.strides[axis]
                         : Product(dims().subspan(axis + 1));
}

Dims Array::strides() const {
  Dims strides(tensor_.ndim);
  for (int axis = 0; axis < tensor_.ndim; ++axis) strides[axis] = stride(axis);
  return strides;
}

std::string Array::device_name() const {
  switch (device().device_type) {
    case kDLCPU:
    case kDLCUDAHost:
      return "cpu";
    case kDLCUDA:
    case kDLCUDAManaged:
      return absl::StrCat("cuda:", device().device_id);
    default:
      return absl::StrCat("DLPack's device type ", device().device_type);
  }
}

absl::StatusOr<DeviceAddressBase> Array::memory() const {
  if (std::ranges::count(dims(), 0) > 0) return DeviceAddressBase(data(), 0);
  int64_t elements = 1;
  for (int axis = 0; axis < tensor_.ndim; ++axis) {
    if (dims()[axis] > 1 && stride(axis) < 0)
      return Invalid("has a negative stride: %s", ToString(strides()));
    elements += (dims()[axis] - 1) * stride(axis);
  }
  return DeviceAddressBase(data(), (elements * element_bits() + 7) / 8);
}

bool ClaimFreshArray(nb::handle object) {
  return nb::cast<bool>(InArraysModule("claim_fresh")(object));
}

std::optional<uintptr_t> CurrentStreamOf(nb::handle object, int ordinal) {
  const DLPackExchangeAPI* api = TypeOf(object).api;
  if (api == nullptr || api->current_work_stream == nullptr) {
    return nb::cast<std::optional<uintptr_t>>(
        InArraysModule("current_stream")(object, ordinal));
  }
  void* stream = nullptr;
  if (api->current_work_stream(kDLCUDA, ordinal, &stream) != 0)
    throw nb::python_error();
  return reinterpret_cast<uintptr_t>(stream);
}

void DefineArrays(nb::module_& module) {
  nb::class_<Description>(module, "ArrayDescription")
      .def_ro("dtype", &Description::dtype)
      .def_prop_ro("dims", [](const Description& d) { return ToTuple(d.dims); })
      .def_prop_ro("strides",
                   [](const Description& d) { return ToTuple(d.strides); })
      .def_ro("device", &Description::device)
      .def_ro("address", &Description::address);
  module.def("describe", Describe, "array"_a.none());
}

}  // namespace sednn::python
