// Turns the Python arguments of one call into addresses and a stream.
#pragma once

#include <memory>
#include <optional>

#include "absl/container/inlined_vector.h"
#include "python/native/arrays.h"
#include "python/native/call_stream.h"
#include "python/native/declaration.h"
#include "python/native/handles.h"

namespace sednn::python {

// The constructor and `SetWorkspace` raise, and name the operand. The arguments
// must outlive it.
class Call {
 public:
  // Without `stream`, it takes the current one of the first array's framework.
  // With `raw`, an operand may be an address, and only an array's device and
  // size are checked, and that it does not contradict its entry in `declared`.
  Call(const std::shared_ptr<Device>& device, const Signature& signature,
       nb::handle operands, std::optional<uintptr_t> stream, bool raw,
       absl::Span<const Declaration> declared = {});
  // Of an executable, with its workspace set.
  Call(const ExecutableHandle& handle, nb::handle operands,
       nb::handle workspace, std::optional<uintptr_t> stream, bool raw,
       absl::Span<const Declaration> declared = {});

  // On the host, None allocates one.
  void SetWorkspace(nb::handle workspace, int64_t size);

  Executable::Operands operands() const { return operands_; }
  DeviceAddressBase workspace() const { return workspace_; }
  Stream& stream() const { return stream_.get(); }

  // As `CallStream::Finish`.
  absl::Status Finish(const absl::Status& queued) const {
    return stream_.Finish(queued);
  }

  // These raise. The second goes through the executable's `Replayer`.
  void Run(const ExecutableHandle& handle) const;
  void Replay(const ExecutableHandle& handle) const;

  DeviceBuffer TakeWorkspace() { return std::move(own_workspace_); }

 private:
  Call(const Device& device, const Signature& signature,
       const nb::tuple& operands, std::optional<uintptr_t> stream, bool raw,
       absl::Span<const Declaration> declared);

  absl::StatusOr<DeviceAddressBase> Memory(const Port* port, int64_t bytes,
                                           nb::handle object,
                                           const Declaration* declared);
  absl::StatusOr<DeviceAddressBase> Scalar(const Port& port, nb::handle object,
                                           int64_t& storage) const;

  const Device& device_;
  bool raw_;
  bool may_stop_ = false;
  CallStream stream_;
  absl::InlinedVector<DeviceAddressBase, 16> operands_;
  absl::InlinedVector<int64_t, 16> scalars_;
  DeviceAddressBase workspace_;
  DeviceBuffer own_workspace_;
};

// Whether a run that is cut short loses nothing: it updates no input in place.
bool MayStop(const Signature& signature);

// `memory` from its first aligned address on.
DeviceAddressBase AlignForWorkspace(DeviceAddressBase memory);

// Refuses an array that the device cannot reach.
absl::Status CheckDevice(const Array& array, const Device& device);

}  // namespace sednn::python
