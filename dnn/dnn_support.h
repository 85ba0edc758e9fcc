#pragma once

#include <compare>
#include <memory>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "dnn/algorithm.h"
#include "dnn/compiler/engine.h"
#include "dnn/compiler/executable.h"
#include "dnn/descriptors.h"
#include "dnn/op_runner.h"

namespace sednn::dnn {

class VersionInfo {
 public:
  explicit VersionInfo(int major = 0, int minor = 0, int patch = 0)
      : major_(major), minor_(minor), patch_(patch) {}

  int major_version() const { return major_; }
  int minor_version() const { return minor_; }
  int patch() const { return patch_; }

  auto operator<=>(const VersionInfo&) const = default;

 private:
  int major_;
  int minor_;
  int patch_;
};

// Operands: input, filter, output.
using ConvSignature = void(DeviceAddressBase, DeviceAddressBase,
                           DeviceAddressBase);
using ConvRunner = OpRunner<ConvSignature>;

// The DNN plugin of one device, from `StreamExecutor::AsDnn`. A plugin supplies
// the engines; descriptors become graphs here, once for all. Thread-safe after
// `Init`. Executables and runners may outlive it, but not the executor.
class DnnSupport {
 public:
  virtual ~DnnSupport() = default;

  virtual absl::Status Init() = 0;
  // Of the library that does the work: cuDNN, or Eigen.
  virtual absl::StatusOr<VersionInfo> GetVersion() = 0;

  // The device and its engines.
  const Target& target() const { return target_; }

  absl::StatusOr<Executable> Compile(const Graph& graph,
                                     const CompileOptions& options = {}) const;
  // Takes what `Executable::Serialize` gave. For another device or other
  // libraries it compiles the graph again, and `why_recompiled` says so.
  absl::StatusOr<Executable> Load(std::string_view serialized,
                                  const LoadOptions& options = {}) const;

  // Replaces the list with built runners, best guess first, or with the slow,
  // general ones if `use_fallback`. The data and the allocator are not used.
  absl::Status GetConvolveRunners(
      ConvolutionKind kind, DataType input_type, DataType output_type,
      Stream* stream, const BatchDescriptor& input_descriptor,
      DeviceAddressBase input_data, const FilterDescriptor& filter_descriptor,
      DeviceAddressBase filter_data, const BatchDescriptor& output_descriptor,
      DeviceAddressBase output_data,
      const ConvolutionDescriptor& convolution_descriptor, bool use_fallback,
      ScratchAllocator* scratch_allocator, const EngineOptions& engine_options,
      std::vector<std::unique_ptr<const ConvRunner>>* out_exec_plans) const;

  // Builds the runner that gave `algorithm_desc`, with no search.
  absl::StatusOr<std::unique_ptr<const ConvRunner>> ConvolveRunnerFromDesc(
      Stream* stream, const AlgorithmDesc& algorithm_desc, ConvolutionKind kind,
      DataType input_type, DataType output_type,
      const BatchDescriptor& input_descriptor,
      const FilterDescriptor& filter_descriptor,
      const BatchDescriptor& output_descriptor,
      const ConvolutionDescriptor& convolution_descriptor) const;

 protected:
  void set_target(Target target) { target_ = std::move(target); }

 private:
  absl::Status CheckStream(const Stream* stream) const;

  Target target_;
};

// A convolution, for `LazyOpRunner`.
struct ConvOp {
  using Signature = ConvSignature;

  struct Config {
    ConvolutionKind kind;
    DataType input_type;
    DataType output_type;
    const BatchDescriptor& input_descriptor;
    const FilterDescriptor& filter_descriptor;
    const BatchDescriptor& output_descriptor;
    const ConvolutionDescriptor& convolution_descriptor;
  };

  static absl::StatusOr<std::unique_ptr<const ConvRunner>>
  RunnerFromAlgorithmDesc(const AlgorithmDesc& algorithm, const Config& config,
                          Stream* stream);
};

}  // namespace sednn::dnn
