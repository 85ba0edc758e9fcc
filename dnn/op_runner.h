#pragma once

#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "dnn/algorithm.h"
#include "dnn/compiler/executable.h"

namespace sednn::dnn {

// The part of a runner that does not depend on its signature. Operand i has uid
// i + 1, and one that the graph lacks is not read. To record it, give
// `CreateDnnGraphCommand` the operands and then the scratch memory.
class OpRunnerBase : public Recordable {
 public:
  OpRunnerBase(Executable executable, AlgorithmDesc algorithm);

  // Unique among the runners of one problem.
  std::string ToString() const { return algorithm_.ToString(); }
  size_t GetWorkspaceSize() const { return executable_.workspace_size(); }
  absl::StatusOr<AlgorithmDesc> ToAlgorithmDesc() const { return algorithm_; }

  // Without the scratch memory.
  int64_t operand_count() const;

  // To explain or save it.
  const Executable& executable() const { return executable_; }

  absl::StatusOr<StreamWork> WorkFor(
      Stream& stream,
      absl::Span<const DeviceAddressBase> operands) const override;

  // With a `profile`, it times the launch and waits for it.
  absl::Status Launch(Stream* stream, ProfileResult* profile,
                      DeviceAddressBase scratch,
                      Executable::Operands operands) const;

 private:
  absl::StatusOr<std::vector<DeviceAddressBase>> ByPort(
      Executable::Operands operands) const;

  Executable executable_;
  AlgorithmDesc algorithm_;
  std::vector<int64_t> positions_;  // Of each port among the operands.
};

template <typename Signature>
class OpRunner;

// A built plan and an order of operands. Immutable.
template <typename... Operands>
class OpRunner<void(Operands...)> : public OpRunnerBase {
 public:
  explicit OpRunner(OpRunnerBase base) : OpRunnerBase(std::move(base)) {}

  absl::Status operator()(Stream* stream, ProfileResult* profile,
                          DeviceAddressBase scratch,
                          const Operands&... operands) const {
    return Launch(stream, profile, scratch, {operands...});
  }
};

// Holds an algorithm, and builds its runner on first use. `Op` gives
// `Signature`, `Config` and `RunnerFromAlgorithmDesc`. Thread-safe.
template <typename Op>
class LazyOpRunner {
 public:
  using Runner = OpRunner<typename Op::Signature>;

  explicit LazyOpRunner(AlgorithmDesc algorithm)
      : algorithm_(std::move(algorithm)) {}

  static absl::StatusOr<std::unique_ptr<LazyOpRunner>> FromOpRunner(
      std::unique_ptr<const Runner> runner) {
    if (runner == nullptr) return absl::InvalidArgumentError("null runner");
    auto lazy = std::make_unique<LazyOpRunner>(*runner->ToAlgorithmDesc());
    lazy->runner_.emplace(std::move(runner));
    return lazy;
  }

  // Builds once, and from then on gives that runner or that error.
  absl::StatusOr<const Runner*> GetOrCreateRunner(
      const typename Op::Config& config, Stream* stream) {
    {
      const std::scoped_lock lock(mutex_);
      if (!runner_) {
        runner_ = Op::RunnerFromAlgorithmDesc(algorithm_, config, stream);
      }
    }
    return GetRunner();
  }

  absl::StatusOr<const Runner*> GetRunner() const {
    const std::scoped_lock lock(mutex_);
    if (!runner_) return absl::FailedPreconditionError("no runner was built");
    if (!runner_->ok()) return runner_->status();
    return (*runner_)->get();
  }

  const AlgorithmDesc& ToAlgorithmDesc() const { return algorithm_; }
  std::string ToString() const { return algorithm_.ToString(); }
  bool operator==(const LazyOpRunner& other) const {
    return algorithm_ == other.algorithm_;
  }

 private:
  AlgorithmDesc algorithm_;
  mutable std::mutex mutex_;
  std::optional<absl::StatusOr<std::unique_ptr<const Runner>>> runner_;
};

}  // namespace sednn::dnn
