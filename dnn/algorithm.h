#pragma once

#include <cstdint>
#include <limits>
#include <map>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "dnn/compiler/options.h"

namespace sednn {

struct EngineOptions {
  bool require_determinism = false;
  bool allow_tf32 = true;
  // Always met: every plan records.
  bool require_command_buffer = false;
};

CompileOptions ToCompileOptions(const EngineOptions& options);

namespace dnn {

class AlgorithmConfigProto;
class AlgorithmProto;

// Names a plan, so that another process can build it with no search. An id is
// cuDNN's engine number; other engines have ranges of their own, from
// 1,000,000.
class AlgorithmDesc {
 public:
  using Index = int64_t;
  using Knobs = std::map<int64_t, int64_t>;

  AlgorithmDesc() = default;
  AlgorithmDesc(Index id, Knobs knobs,
                std::optional<uint64_t> workspace_size = std::nullopt)
      : id_(id), knobs_(std::move(knobs)), workspace_size_(workspace_size) {}
  AlgorithmDesc(Index id, bool use_tensor_ops,
                std::optional<uint64_t> workspace_size = std::nullopt)
      : id_(id), tensor_ops_(use_tensor_ops), workspace_size_(workspace_size) {}
  explicit AlgorithmDesc(const AlgorithmProto& proto);

  // Two knobs of its own keep what `options` bar, which decides the piece that
  // the plan is for.
  static absl::StatusOr<AlgorithmDesc> FromPlan(const Plan& plan,
                                                const CompileOptions& options,
                                                uint64_t workspace_size);
  // Refuses an id that belongs to no engine.
  absl::StatusOr<CompileOptions> ToOptions() const;

  Index algo_id() const { return id_; }
  bool tensor_ops_enabled() const { return tensor_ops_; }
  const Knobs& TuningKnobs() const { return knobs_; }
  std::optional<uint64_t> workspace_size() const { return workspace_size_; }

  // Include proto/dnn.pb.h to call this.
  AlgorithmProto ToProto() const;
  std::string ToString() const { return Plan{"", id_, knobs_}.ToString(); }

  // Only the id and the knobs count.
  bool operator==(const AlgorithmDesc& other) const {
    return id_ == other.id_ && knobs_ == other.knobs_;
  }
  template <typename H>
  friend H AbslHashValue(H state, const AlgorithmDesc& desc) {
    return H::combine(std::move(state), desc.id_, desc.knobs_);
  }

 private:
  Index id_ = 0;
  Knobs knobs_;
  bool tensor_ops_ = false;
  std::optional<uint64_t> workspace_size_;
};

class AlgorithmConfig {
 public:
  AlgorithmConfig() = default;
  explicit AlgorithmConfig(AlgorithmDesc algorithm,
                           std::optional<size_t> scratch_size = std::nullopt)
      : algorithm_(std::move(algorithm)), scratch_size_(scratch_size) {}
  AlgorithmConfig(AlgorithmDesc algorithm, AlgorithmDesc algorithm_no_scratch)
      : algorithm_(std::move(algorithm)),
        no_scratch_(std::move(algorithm_no_scratch)) {}
  explicit AlgorithmConfig(const AlgorithmConfigProto& proto);

  const std::optional<AlgorithmDesc>& algorithm() const { return algorithm_; }
  void set_algorithm(AlgorithmDesc desc) { algorithm_ = std::move(desc); }
  // For when the other's scratch memory cannot be allocated.
  const std::optional<AlgorithmDesc>& algorithm_no_scratch() const {
    return no_scratch_;
  }
  void set_algorithm_no_scratch(AlgorithmDesc desc) {
    no_scratch_ = std::move(desc);
  }
  // The most that either algorithm may ask for.
  std::optional<size_t> scratch_size() const { return scratch_size_; }
  void set_scratch_size(size_t bytes) { scratch_size_ = bytes; }

  AlgorithmConfigProto ToProto() const;
  bool operator==(const AlgorithmConfig&) const = default;

 private:
  std::optional<AlgorithmDesc> algorithm_;
  std::optional<AlgorithmDesc> no_scratch_;
  std::optional<size_t> scratch_size_;
};

class ProfileResult {
 public:
  bool is_valid() const {
    return algorithm_ && elapsed_ms_ != std::numeric_limits<float>::max();
  }

  AlgorithmDesc algorithm() const {
    return algorithm_.value_or(AlgorithmDesc());
  }
  void set_algorithm(AlgorithmDesc desc) { algorithm_ = std::move(desc); }
  float elapsed_time_in_ms() const { return elapsed_ms_; }
  void set_elapsed_time_in_ms(float ms) { elapsed_ms_ = ms; }
  size_t scratch_size() const { return scratch_size_; }
  void set_scratch_size(size_t bytes) { scratch_size_ = bytes; }
  // The caller sets this to let the timer use its delay kernel.
  bool warmup_run_executed() const { return warmed_up_; }
  void set_warmup_run_executed(bool executed) { warmed_up_ = executed; }

 private:
  std::optional<AlgorithmDesc> algorithm_;
  float elapsed_ms_ = std::numeric_limits<float>::max();
  size_t scratch_size_ = 0;
  bool warmed_up_ = false;
};

}  // namespace dnn
}  // namespace sednn
