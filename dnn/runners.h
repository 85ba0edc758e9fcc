// The kinds of runner. Each `Op` serves `LazyOpRunner`, and its `Config` is the
// problem that `DnnSupport` lists runners for.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "dnn/op_runner.h"
#include "dnn/tensor_descriptor.h"

namespace sednn::dnn {

// Input, filter, output, whichever of them the kind writes.
using ConvSignature = void(DeviceAddressBase, DeviceAddressBase,
                           DeviceAddressBase);
// Input, filter, side input, bias, output.
using FusedConvSignature = void(DeviceAddressBase, DeviceAddressBase,
                                DeviceAddressBase, DeviceAddressBase,
                                DeviceAddressBase);
// a, b, bias, c.
using FusedMatmulSignature = void(DeviceAddressBase, DeviceAddressBase,
                                  DeviceAddressBase, DeviceAddressBase);
// docs/plugin.md gives the order in these two.
using GraphConvSignature = void(std::vector<DeviceAddressBase>);
using NormSignature = void(std::vector<DeviceAddressBase>);

using ConvRunner = OpRunner<ConvSignature>;
using FusedConvRunner = OpRunner<FusedConvSignature>;
using FusedMatmulRunner = OpRunner<FusedMatmulSignature>;
using GraphConvRunner = OpRunner<GraphConvSignature>;
using NormRunner = OpRunner<NormSignature>;

template <typename Runner>
using RunnerList = std::vector<std::unique_ptr<const Runner>>;

// Builds the plan that `algorithm` names, on the stream's device.
absl::StatusOr<OpRunnerBase> RunnerFor(const absl::StatusOr<Graph>& graph,
                                       const AlgorithmDesc& algorithm,
                                       Stream* stream);

template <typename Problem, typename S>
struct RunnerOp {
  using Config = Problem;
  using Signature = S;

  static absl::StatusOr<std::unique_ptr<const OpRunner<S>>>
  RunnerFromAlgorithmDesc(const AlgorithmDesc& algorithm, const Config& config,
                          Stream* stream) {
    absl::StatusOr<OpRunnerBase> runner =
        RunnerFor(config.ToGraph(), algorithm, stream);
    if (!runner.ok()) return runner.status();
    return std::make_unique<OpRunner<S>>(*std::move(runner));
  }
};

// The descriptors are always those of the forward convolution.
struct ConvProblem {
  ConvolutionKind kind;
  DataType input_type;  // The filter's too.
  DataType output_type;
  const BatchDescriptor& input_descriptor;
  const FilterDescriptor& filter_descriptor;
  const BatchDescriptor& output_descriptor;
  const ConvolutionDescriptor& convolution_descriptor;

  absl::StatusOr<Graph> ToGraph() const;
};

// activation(conv_scale conv + side_input_scale z + bias). At a scale of 0, z
// is not read.
struct FusedConvProblem {
  ConvolutionKind kind;
  DataType input_type;
  DataType bias_type;
  DataType output_type;
  double conv_scale;
  double side_input_scale;
  double leakyrelu_alpha;
  const BatchDescriptor& input_descriptor;
  const FilterDescriptor& filter_descriptor;
  const BatchDescriptor& bias_descriptor;
  const BatchDescriptor& output_descriptor;
  const ConvolutionDescriptor& convolution_descriptor;
  ActivationMode activation_mode;
  std::optional<DataType> side_input_type;  // Unset: the output's.

  absl::StatusOr<Graph> ToGraph() const;
};

struct GraphConvProblem {
  ConvolutionKind kind;
  DataType input_type;
  DataType output_type;  // Not used: the text gives every type.
  const BatchDescriptor& input_descriptor;
  const FilterDescriptor& filter_descriptor;
  const BatchDescriptor& output_descriptor;
  const ConvolutionDescriptor& convolution_descriptor;
  std::string serialized_graph;

  absl::StatusOr<Graph> ToGraph() const;
};

// c[m, n] = activation(a[m, k] b[k, n] + bias[n]), all row-major unless
// transposed.
struct FusedMatmulProblem {
  DataType input_type;
  DataType bias_type;
  DataType output_type;
  bool trans_a;
  bool trans_b;
  uint64_t m;
  uint64_t n;
  uint64_t k;
  int64_t lda;
  int64_t ldb;
  int64_t ldc;
  ActivationMode activation_mode;

  absl::StatusOr<Graph> ToGraph() const;
};

// A layer norm over the axes where the scale is not 1.
struct NormProblem {
  NormKind kind;
  double epsilon;
  const TensorDescriptor& x_descriptor;
  const TensorDescriptor& scale_descriptor;
  const TensorDescriptor& y_or_dx_descriptor;
  std::optional<TensorDescriptor> bias_descriptor;
  std::optional<TensorDescriptor> dy_descriptor;
  std::optional<TensorDescriptor> expectation_descriptor;
  std::optional<TensorDescriptor> norm_factor_descriptor;
  std::optional<TensorDescriptor> dscale_descriptor;
  std::optional<TensorDescriptor> dbias_descriptor;

  absl::StatusOr<Graph> ToGraph() const;
};

using ConvOp = RunnerOp<ConvProblem, ConvSignature>;
using FusedConvOp = RunnerOp<FusedConvProblem, FusedConvSignature>;
using GraphConvOp = RunnerOp<GraphConvProblem, GraphConvSignature>;
using FusedMatmulOp = RunnerOp<FusedMatmulProblem, FusedMatmulSignature>;
using NormOp = RunnerOp<NormProblem, NormSignature>;

}  // namespace sednn::dnn
