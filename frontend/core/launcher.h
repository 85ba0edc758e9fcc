// Fits a built plan to the buffers of a launch.
//
// cuDNN learns some things only from the buffers that it is given, and sednn
// compiles them in. Buffers that differ from what was built get a variant of
// the graph, once.
#pragma once

#include <any>
#include <memory>
#include <mutex>
#include <thread>

#include "dnn/compiler/program/executable_cache.h"
#include "frontend/core/planner.h"

namespace sednn::frontend {

// What is known of an operand's memory.
struct BufferFacts {
  void* address = nullptr;
  std::optional<int64_t> tokens;    // The room in a ragged tensor.
  std::optional<bool> is_bytewise;  // Of a BOOLEAN.
};

// Other dims and strides for some tensors.
struct Overrides {
  Dims uids;
  std::vector<Dims> shapes;
  std::vector<Dims> strides;
};

// Its operands are those of the graph as built, in the same order.
struct Variant {
  const Translated& translated() const { return planner->translated(); }

  std::shared_ptr<const Planner> planner;
  Executable executable;
  // It suits other launches than the one that it was made for, as far as its
  // executable accepts them, and is no slower for those.
  bool is_general = true;
  std::any attached;  // The caller's, to keep while the variant lives.
};

// The bytes that hold the executable's workspace at any address.
int64_t WorkspaceBytes(const Executable& executable);

// Thread-safe.
class Launcher {
 public:
  Launcher(std::shared_ptr<const Planner> planner, std::optional<Plan> plan,
           Executable executable);

  const std::shared_ptr<Variant>& built() const { return built_; }
  dnn::DnnSupport& device() const { return *built_->planner->device(); }

  // `buffers` has an entry for each operand, or none. It may compile.
  absl::StatusOr<std::shared_ptr<Variant>> Select(
      absl::Span<const BufferFacts> buffers, const Overrides& overrides);

  // Null if the client's workspace, of `room` bytes, will do: it was sized for
  // cuDNN, or for the graph as built. Otherwise one that is kept for the
  // stream, and by any CUDA graph that the stream is being captured into.
  absl::StatusOr<std::shared_ptr<const DeviceBuffer>> SpareWorkspace(
      const Variant& variant, int64_t room, Stream& stream);

  // Fills an empty `cudaGraph_t`, or updates one so filled. It keeps `owner`.
  absl::Status RecordInto(void* cuda_graph, bool update, const Variant& variant,
                          Executable::Operands operands,
                          DeviceAddressBase workspace,
                          const std::shared_ptr<const void>& owner) const;

 private:
  struct Change;

  std::vector<Change> ChangesFor(absl::Span<const BufferFacts> buffers) const;
  absl::StatusOr<std::shared_ptr<Variant>> Compile(
      const std::vector<Change>& changes) const;

  std::optional<Plan> plan_;
  std::shared_ptr<Variant> built_;
  int alignment_;
  ExecutableCache<std::shared_ptr<Variant>> variants_;
  std::mutex mutex_;
  // By stream, and for `cudaStreamPerThread` by thread too.
  std::map<std::pair<void*, std::thread::id>,
           std::shared_ptr<const DeviceBuffer>>
      workspaces_;
};

}  // namespace sednn::frontend
