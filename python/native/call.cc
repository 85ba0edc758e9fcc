#include "python/native/call.h"

#include <algorithm>

#include "dnn/compiler/program/program.h"
#include "dnn/compiler/target.h"
#include "dnn/graph/builder.h"
#include "dnn/graph/elements.h"
#include "support/status.h"

namespace sednn::python {
namespace {

bool IsNumber(nb::handle object) {
  return PyLong_Check(object.ptr()) || PyFloat_Check(object.ptr());
}

nb::tuple AsTuple(nb::handle operands, const Signature& signature) {
  if (!PyList_Check(operands.ptr()) && !PyTuple_Check(operands.ptr()))
    throw nb::type_error("the operands must be a list or a tuple");
  nb::tuple given(operands);
  if (given.size() != signature.ports.size()) {
    Raise(Invalid("the graph takes %d operands (inputs, then outputs), got %d",
                  signature.ports.size(), given.size()));
  }
  return given;
}

nb::handle FirstArray(const Signature& signature, const nb::tuple& operands) {
  for (size_t i = 0; i < operands.size(); ++i) {
    const nb::handle operand = operands[i];
    if (signature.ports[i].role != Role::kScalar && !IsNumber(operand))
      return operand;
  }
  return {};
}

absl::Status CheckLayout(const Array& array, const Port& port) {
  ASSIGN_OR_RETURN(const DType dtype, array.dtype());
  if (IsPacked(port.type.dtype)) {
    if ((dtype == kU8 || dtype == port.type.dtype) &&
        array.dims().size() == 1 &&
        (array.dims()[0] <= 1 || array.stride(0) == 1)) {
      return absl::OkStatus();
    }
    return Invalid("is %v, so it needs a row of %d bytes", port.type,
                   port.bytes());
  }
  if (dtype != port.type.dtype || array.dims() != port.type.dims) {
    return Invalid(
        "needs %v, got %v", port.type,
        TensorType{dtype, {array.dims().begin(), array.dims().end()}});
  }
  for (int axis = 0; axis < port.type.rank(); ++axis) {
    if (port.type.dims[axis] > 1 && array.stride(axis) != port.strides[axis] &&
        port.type.elements() > 0) {
      return Invalid("needs the strides %s, got %s", ToString(port.strides),
                     ToString(array.strides()));
    }
  }
  return absl::OkStatus();
}

}  // namespace

Signature::Signature(std::vector<Port> given) : ports(std::move(given)) {
  for (const Port& port : ports) bytes.push_back(port.bytes());
}

bool MayStop(const Signature& signature) {
  return std::ranges::all_of(
      signature.ports, [](const Port& port) { return port.aliases == kNone; });
}

DeviceAddressBase AlignForWorkspace(DeviceAddressBase memory) {
  const uint64_t skipped = std::min<uint64_t>(
      -reinterpret_cast<uintptr_t>(memory.opaque()) % kWorkspaceAlignment,
      memory.size());
  return DeviceAddressBase(static_cast<char*>(memory.opaque()) + skipped,
                           memory.size() - skipped);
}

absl::Status CheckDevice(const Array& array, const Device& device) {
  const auto [type, ordinal] = array.device();
  const Target& target = device.dnn->target();
  const bool reachable =
      type == kDLCUDAHost ||
      (target.device.compute_capability == 0
           ? type == kDLCPU
           : type == kDLCUDAManaged ||
                 (type == kDLCUDA &&
                  ordinal == target.executor->device_ordinal()));
  if (reachable) return absl::OkStatus();
  return Invalid("is on %s, but the executable is for %s", array.device_name(),
                 device.name);
}

Call::Call(const std::shared_ptr<Device>& device, const Signature& signature,
           nb::handle operands, std::optional<uintptr_t> stream, bool raw,
           absl::Span<const Declaration> declared)
    : Call(*device, signature, AsTuple(operands, signature), stream, raw,
           declared) {}

Call::Call(const Device& device, const Signature& signature,
           const nb::tuple& operands, std::optional<uintptr_t> stream, bool raw,
           absl::Span<const Declaration> declared)
    : device_(device),
      raw_(raw),
      stream_(device, stream, FirstArray(signature, operands)) {
  scalars_.resize(operands.size());
  for (size_t i = 0; i < operands.size(); ++i) {
    const Port& port = signature.ports[i];
    const absl::StatusOr<DeviceAddressBase> address =
        port.role == Role::kScalar
            ? Scalar(port, operands[i], scalars_[i])
            : Memory(&port, signature.bytes[i], operands[i],
                     declared.empty() ? nullptr : &declared[i]);
    if (!address.ok()) {
      Raise(WithContext(Describe(RoleName(port.role), port.name),
                        address.status()));
    }
    operands_.push_back(*address);
  }
}

Call::Call(const ExecutableHandle& handle, nb::handle operands,
           nb::handle workspace, std::optional<uintptr_t> stream, bool raw,
           absl::Span<const Declaration> declared)
    : Call(handle.device, handle.operands, operands, stream, raw, declared) {
  may_stop_ = !stream_.native() && MayStop(handle.operands);
  SetWorkspace(workspace, handle.executable.workspace_size());
}

void Call::Run(const ExecutableHandle& handle) const {
  Unwrap(WithoutGil([&] {
    return stream_.Run(
        [&] { return handle.executable.Run(stream(), operands_, workspace_); },
        may_stop_);
  }));
}

void Call::Replay(const ExecutableHandle& handle) const {
  Unwrap(WithoutGil([&] {
    return stream_.Run(
        [&] { return handle.replayer->Run(stream(), operands_, workspace_); },
        may_stop_);
  }));
  // With the GIL, so that no other thread of Python's synchronizes the device.
  handle.replayer->RecordRepeats();
}

// `port` is null for the workspace.
absl::StatusOr<DeviceAddressBase> Call::Memory(const Port* port, int64_t bytes,
                                               nb::handle object,
                                               const Declaration* declared) {
  if (uintptr_t address = 0;
      raw_ && PyLong_Check(object.ptr()) && nb::try_cast(object, address)) {
    return DeviceAddressBase(ToPointer(address), bytes);
  }
  ASSIGN_OR_RETURN(const Array array, Array::Of(object, stream_.native()));
  RETURN_IF_ERROR(CheckDevice(array, device_));
  if (array.read_only() && (port == nullptr || port->role == Role::kOutput))
    return Invalid("is read-only");
  if (port != nullptr && port->role == Role::kOutput && array.immutable() &&
      !ClaimFreshArray(object))
    return Invalid("would overwrite an array, which JAX forbids");
  if (port != nullptr && !raw_) RETURN_IF_ERROR(CheckLayout(array, *port));
  if (declared != nullptr) RETURN_IF_ERROR(declared->Check(array));
  // As in cuDNN, such a caller orders its streams itself.
  if (!raw_ || !stream_.is_named()) stream_.Join(object);
  return array.memory();
}

absl::StatusOr<DeviceAddressBase> Call::Scalar(const Port& port,
                                               nb::handle object,
                                               int64_t& storage) const {
  const DType dtype = port.type.dtype;
  const DeviceAddressBase address(&storage, sizeof(storage));
  if (raw_ && !IsNumber(object) && nb::hasattr(object, "__dlpack__")) {
    ASSIGN_OR_RETURN(const Array array, Array::Of(object));
    ASSIGN_OR_RETURN(const DType given, array.dtype());
    if (array.device_name() != "cpu" || given != dtype)
      return Invalid("needs %v on cpu, got %v on %s", dtype, given,
                     array.device_name());
    return array.memory();
  }
  if (double number = 0; IsFloat(dtype) && nb::try_cast(object, number)) {
    WriteRow(dtype, &storage, 0, 1, 1, &number);
    return address;
  }
  if (int64_t number = 0; !IsFloat(dtype) && PyIndex_Check(object.ptr()) != 0 &&
                          nb::try_cast(object, number)) {
    int64_t stored = 0;
    WriteRow(dtype, &storage, 0, 1, 1, &number);
    ReadRow(dtype, &storage, 0, 1, 1, &stored);
    if (stored == number) return address;
  }
  return Invalid("needs a number that %v can hold, got %s", dtype,
                 IsNumber(object) ? nb::repr(object).c_str()
                                  : nb::inst_name(object).c_str());
}

void Call::SetWorkspace(nb::handle workspace, int64_t size) {
  if (size == 0) return;
  const int64_t padded = size + kWorkspaceAlignment - 1;
  if (!workspace.is_none()) {
    workspace_ = AlignForWorkspace(Unwrap(WithContext(
        "the workspace", Memory(nullptr, padded, workspace, nullptr))));
    return;
  }
  if (stream_.native())
    Raise(Invalid("it needs a workspace of %d bytes", padded));
  own_workspace_ = Unwrap(ExecutorAllocator(*stream().parent())(size));
  workspace_ = own_workspace_.address();
}

}  // namespace sednn::python
