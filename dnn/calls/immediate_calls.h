#pragma once

#include <memory>
#include <mutex>

#include "dnn/compiler/program/executable_cache.h"
#include "dnn/compiler/target.h"
#include "dnn/op_runner.h"

namespace sednn::dnn {

inline DeviceAddressBase HostScalar(float& value) {
  return DeviceAddressBase(&value, sizeof(value));
}

// A null stream passes.
absl::Status CheckStream(const Target& target, const Stream* stream);
bool IsEmpty(const Graph& graph);
// Its algorithm is `options.plan`. Without one, or for an empty graph, it is
// the default.
absl::StatusOr<OpRunnerBase> BuildRunner(const Target& target,
                                         const Graph& graph,
                                         CompileOptions options);

// Runs the calls that describe a problem and launch it at once. It times
// nothing, and keeps the latest runners. Thread-safe.
class ImmediateCalls {
 public:
  struct Call {
    Stream* stream;
    // By position, as `Translator` gave them. Those past the last port are
    // dropped.
    std::vector<DeviceAddressBase> operands;
    // If null, the stream has scratch memory of its own.
    ScratchAllocator* allocator = nullptr;
    CompileOptions options;
    ProfileResult* profile = nullptr;
  };

  explicit ImmediateCalls(const Target& target) : target_(target) {}

  absl::StatusOr<std::shared_ptr<const OpRunnerBase>> Prepare(
      const Graph& graph, const Call& call);
  // Takes what `Prepare` gave for the same call.
  absl::Status Launch(const std::shared_ptr<const OpRunnerBase>& runner,
                      Call call);
  // Both in turn.
  absl::Status Run(const absl::StatusOr<Graph>& graph, Call call);
  void Forget(const Stream* stream);

 private:
  static constexpr size_t kCapacity = 1024;
  static constexpr size_t kMostStreams = 32;

  struct Scratch {
    std::mutex mutex;  // Held while a call queues its steps.
    std::shared_ptr<const DeviceBuffer> buffer;
  };

  absl::Status LaunchOnOwnScratch(const OpRunnerBase& runner, const Call& call);

  const Target& target_;
  ExecutableCache<std::shared_ptr<const OpRunnerBase>> runners_{kCapacity};
  // By stream. A caller need not say that one has ended.
  LruCache<std::shared_ptr<Scratch>> scratch_{kMostStreams};
};

}  // namespace sednn::dnn
