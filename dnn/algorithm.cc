#include "dnn/algorithm.h"

#include <algorithm>

#include "proto/dnn.pb.h"
#include "support/status.h"

namespace sednn {

CompileOptions ToCompileOptions(const EngineOptions& options) {
  return {.deterministic = options.require_determinism,
          .allow_tf32 = options.allow_tf32};
}

namespace dnn {
namespace {

// Callers store ids, so this list only ever grows at its end.
constexpr std::string_view kEngines[] = {
    "cudnn",         "cublas",       "fusion",          "kernel",
    "host",          "cudnn_legacy", "kernel_row_norm", "kernel_batch_norm",
    "kernel_decode", "hopper",       "direct"};
constexpr int64_t kIdsPerEngine = 1'000'000;
constexpr int64_t kNoTf32Knob = 2000;
constexpr int64_t kDeterministicKnob = 2001;

}  // namespace

AlgorithmDesc::AlgorithmDesc(const AlgorithmProto& proto)
    : id_(proto.algo_id()),
      knobs_(proto.tuning_knobs().begin(), proto.tuning_knobs().end()),
      tensor_ops_(proto.math_type() == AlgorithmProto::TENSOR_OP_MATH) {
  if (proto.has_workspace_size()) {
    workspace_size_ = proto.workspace_size().value();
  }
}

AlgorithmProto AlgorithmDesc::ToProto() const {
  AlgorithmProto proto;
  proto.set_algo_id(id_);
  if (tensor_ops_) proto.set_math_type(AlgorithmProto::TENSOR_OP_MATH);
  proto.mutable_tuning_knobs()->insert(knobs_.begin(), knobs_.end());
  if (workspace_size_) {
    proto.mutable_workspace_size()->set_value(*workspace_size_);
  }
  return proto;
}

AlgorithmConfig::AlgorithmConfig(const AlgorithmConfigProto& proto) {
  if (proto.has_algorithm()) algorithm_.emplace(proto.algorithm());
  if (proto.has_algorithm_no_scratch())
    no_scratch_.emplace(proto.algorithm_no_scratch());
  if (proto.has_scratch_size()) scratch_size_ = proto.scratch_size();
}

AlgorithmConfigProto AlgorithmConfig::ToProto() const {
  AlgorithmConfigProto proto;
  if (algorithm_) *proto.mutable_algorithm() = algorithm_->ToProto();
  if (no_scratch_)
    *proto.mutable_algorithm_no_scratch() = no_scratch_->ToProto();
  if (scratch_size_)
    proto.set_scratch_size(static_cast<int64_t>(*scratch_size_));
  return proto;
}

absl::StatusOr<AlgorithmDesc> AlgorithmDesc::FromPlan(
    const Plan& plan, const CompileOptions& options, uint64_t workspace_size) {
  const auto* const engine = std::ranges::find(kEngines, plan.engine);
  if (engine == std::end(kEngines)) {
    return Invalid("engine \"%s\" has no range of ids", plan.engine);
  }
  Knobs knobs = plan.knobs;
  if (!options.allow_tf32) knobs[kNoTf32Knob] = 1;
  if (options.deterministic) knobs[kDeterministicKnob] = 1;
  return AlgorithmDesc((engine - kEngines) * kIdsPerEngine + plan.id, knobs,
                       workspace_size);
}

absl::StatusOr<CompileOptions> AlgorithmDesc::ToOptions() const {
  if (id_ < 0 || id_ >= std::ssize(kEngines) * kIdsPerEngine) {
    return Invalid("algorithm id %d belongs to no engine", id_);
  }
  Plan plan = {std::string(kEngines[id_ / kIdsPerEngine]), id_ % kIdsPerEngine,
               knobs_};
  // With another value the knob stays, and its engine refuses it.
  const auto take = [&](int64_t knob) {
    return std::erase_if(plan.knobs, [&](const auto& entry) {
             return entry.first == knob && entry.second == 1;
           }) > 0;
  };
  return CompileOptions{.deterministic = take(kDeterministicKnob),
                        .allow_tf32 = !take(kNoTf32Knob),
                        .plan = plan};
}

}  // namespace dnn
}  // namespace sednn
