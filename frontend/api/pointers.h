// Launches on bare pointers, which tell nothing but an address.
#pragma once

#include <unordered_map>

#include "absl/container/inlined_vector.h"
#include "frontend/core/launcher.h"

namespace sednn::frontend {

using Pointers = std::unordered_map<int64_t, void*>;

// The variant that suits a variant pack, with its operands and its workspace.
class PointerLaunch {
 public:
  PointerLaunch(Launcher& launcher, Stream& stream)
      : launcher_(launcher), stream_(stream) {}
  PointerLaunch(const PointerLaunch&) = delete;
  PointerLaunch& operator=(const PointerLaunch&) = delete;

  // `workspace` is null, or has `room` bytes. For ragged tensors it reads the
  // offsets and lengths, and so waits for the stream.
  absl::Status Bind(const Pointers& pack, void* workspace, int64_t room,
                    const Overrides& overrides = {});

  const Variant& variant() const { return *variant_; }
  Executable::Operands operands() const { return operands_; }
  DeviceAddressBase workspace() const { return workspace_; }
  // Null unless it stands in for the client's workspace.
  const std::shared_ptr<const DeviceBuffer>& spare() const { return spare_; }

 private:
  absl::Status FindAddresses(const Pointers& pack);
  absl::Status MeasureRagged(const Overrides& overrides);
  void SizeOperands();

  Launcher& launcher_;
  Stream& stream_;
  std::shared_ptr<Variant> variant_;
  absl::InlinedVector<BufferFacts, 16> buffers_;
  absl::InlinedVector<int64_t, 16> scalars_;  // Those that the pack leaves out.
  absl::InlinedVector<DeviceAddressBase, 16> operands_;
  // The operands that place ragged samples, on the host.
  std::vector<std::vector<int64_t>> copies_;
  std::vector<DeviceAddressBase> on_host_;
  std::shared_ptr<const DeviceBuffer> spare_;
  DeviceAddressBase workspace_;
};

// Those that a pack must have, ascending.
Dims UidsOfAddresses(const Launcher& launcher);

// Loads a plan's kernels, on buffers of its own.
absl::Status WarmUp(const Executable& executable, Stream& stream);

}  // namespace sednn::frontend
