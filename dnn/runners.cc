// Listing and rebuilding runners, which is the same for every kind.
#include <algorithm>

#include "dnn/calls/immediate_calls.h"
#include "dnn/compiler/compiler.h"
#include "dnn/dnn_support.h"
#include "support/status.h"

namespace sednn::dnn {
namespace {

absl::StatusOr<std::vector<OpRunnerBase>> BuildEach(
    const Target& target, const Graph& graph, bool use_fallback,
    const CompileOptions& options) {
  ASSIGN_OR_RETURN(const auto listed, ListPlans(target, graph, options));
  // An empty problem has no plans, and its runner has the default algorithm.
  std::vector<std::optional<Plan>> plans(IsEmpty(graph) ? 1 : 0);
  std::ranges::copy_if(
      listed, std::back_inserter(plans),
      [&](const Plan& plan) { return plan.fallback == use_fallback; });
  std::vector<absl::StatusOr<OpRunnerBase>> built(plans.size());
  target.pool->ParallelFor(std::ssize(plans), [&](int64_t i) {
    CompileOptions own = options;
    own.plan = plans[i];
    built[i] = BuildRunner(target, graph, own);
  });
  std::vector<OpRunnerBase> runners;
  for (const absl::StatusOr<OpRunnerBase>& runner : built) {
    if (IsDecline(runner.status())) continue;
    RETURN_IF_ERROR(runner.status());
    runners.push_back(*runner);
  }
  return runners;
}

template <typename Runner>
absl::Status List(const Target& target, const Stream* stream,
                  const absl::StatusOr<Graph>& graph, bool use_fallback,
                  const EngineOptions& options, RunnerList<Runner>* list) {
  RETURN_IF_ERROR(CheckStream(target, stream));
  if (list == nullptr) return Invalid("out_exec_plans is null");
  RETURN_IF_ERROR(graph.status());
  ASSIGN_OR_RETURN(const auto runners, BuildEach(target, *graph, use_fallback,
                                                 ToCompileOptions(options)));
  list->clear();
  for (const OpRunnerBase& runner : runners)
    list->push_back(std::make_unique<Runner>(runner));
  return absl::OkStatus();
}

absl::StatusOr<OpRunnerBase> BuildNamed(const Target& target,
                                        const absl::StatusOr<Graph>& graph,
                                        const AlgorithmDesc& algorithm) {
  RETURN_IF_ERROR(graph.status());
  ASSIGN_OR_RETURN(const CompileOptions options, algorithm.ToOptions());
  return BuildRunner(target, *graph, options);
}

template <typename Runner>
absl::StatusOr<std::unique_ptr<const Runner>> Rebuild(
    const Target& target, const Stream* stream,
    const absl::StatusOr<Graph>& graph, const AlgorithmDesc& algorithm) {
  RETURN_IF_ERROR(CheckStream(target, stream));
  ASSIGN_OR_RETURN(OpRunnerBase runner, BuildNamed(target, graph, algorithm));
  return std::make_unique<Runner>(std::move(runner));
}

}  // namespace

absl::StatusOr<OpRunnerBase> RunnerFor(const absl::StatusOr<Graph>& graph,
                                       const AlgorithmDesc& algorithm,
                                       Stream* stream) {
  if (stream == nullptr) return Invalid("the stream is null");
  RETURN_IF_ERROR(stream->parent()->DnnStatus());
  return BuildNamed(stream->parent()->AsDnn()->target(), graph, algorithm);
}

absl::Status DnnSupport::GetConvolveRunners(
    ConvolutionKind kind, DataType input_type, DataType output_type,
    Stream* stream, const BatchDescriptor& input_descriptor,
    DeviceAddressBase /*input_data*/, const FilterDescriptor& filter_descriptor,
    DeviceAddressBase /*filter_data*/, const BatchDescriptor& output_descriptor,
    DeviceAddressBase /*output_data*/,
    const ConvolutionDescriptor& convolution_descriptor, bool use_fallback,
    ScratchAllocator* /*scratch_allocator*/,
    const EngineOptions& engine_options,
    RunnerList<ConvRunner>* out_exec_plans) const {
  return List(
      target(), stream,
      ConvProblem{kind, input_type, output_type, input_descriptor,
                  filter_descriptor, output_descriptor, convolution_descriptor}
          .ToGraph(),
      use_fallback, engine_options, out_exec_plans);
}

absl::StatusOr<std::unique_ptr<const ConvRunner>>
DnnSupport::ConvolveRunnerFromDesc(
    Stream* stream, const AlgorithmDesc& algorithm_desc, ConvolutionKind kind,
    DataType input_type, DataType output_type,
    const BatchDescriptor& input_descriptor,
    const FilterDescriptor& filter_descriptor,
    const BatchDescriptor& output_descriptor,
    const ConvolutionDescriptor& convolution_descriptor) const {
  return Rebuild<ConvRunner>(
      target(), stream,
      ConvProblem{kind, input_type, output_type, input_descriptor,
                  filter_descriptor, output_descriptor, convolution_descriptor}
          .ToGraph(),
      algorithm_desc);
}

absl::Status DnnSupport::GetFusedConvolveRunners(
    ConvolutionKind kind, DataType input_type, DataType bias_type,
    DataType output_type, double conv_scale, double side_input_scale,
    double leakyrelu_alpha, Stream* stream,
    const BatchDescriptor& input_descriptor,
    const FilterDescriptor& filter_descriptor,
    const BatchDescriptor& bias_descriptor,
    const BatchDescriptor& output_descriptor,
    const ConvolutionDescriptor& convolution_descriptor, bool use_fallback,
    ActivationMode activation_mode, const EngineOptions& engine_options,
    RunnerList<FusedConvRunner>* out_exec_plans) const {
  return List(
      target(), stream,
      FusedConvProblem{kind, input_type, bias_type, output_type, conv_scale,
                       side_input_scale, leakyrelu_alpha, input_descriptor,
                       filter_descriptor, bias_descriptor, output_descriptor,
                       convolution_descriptor, activation_mode}
          .ToGraph(),
      use_fallback, engine_options, out_exec_plans);
}

absl::StatusOr<std::unique_ptr<const FusedConvRunner>>
DnnSupport::FusedConvolveRunnerFromDesc(
    Stream* stream, const AlgorithmDesc& algorithm_desc, ConvolutionKind kind,
    DataType input_type, DataType bias_type, DataType output_type,
    double conv_scale, double side_input_scale, double leakyrelu_alpha,
    const BatchDescriptor& input_descriptor,
    const FilterDescriptor& filter_descriptor,
    const BatchDescriptor& bias_descriptor,
    const BatchDescriptor& output_descriptor,
    const ConvolutionDescriptor& convolution_descriptor,
    ActivationMode activation_mode) const {
  return Rebuild<FusedConvRunner>(
      target(), stream,
      FusedConvProblem{kind, input_type, bias_type, output_type, conv_scale,
                       side_input_scale, leakyrelu_alpha, input_descriptor,
                       filter_descriptor, bias_descriptor, output_descriptor,
                       convolution_descriptor, activation_mode}
          .ToGraph(),
      algorithm_desc);
}

absl::Status DnnSupport::GetGraphConvolveRunners(
    ConvolutionKind kind, DataType input_type, DataType output_type,
    Stream* stream, const BatchDescriptor& input_descriptor,
    const FilterDescriptor& filter_descriptor,
    const BatchDescriptor& output_descriptor,
    const ConvolutionDescriptor& convolution_descriptor, bool use_fallback,
    const EngineOptions& engine_options,
    RunnerList<GraphConvRunner>* out_exec_plans,
    const std::string& serialized_graph) const {
  return List(target(), stream,
              GraphConvProblem{kind, input_type, output_type, input_descriptor,
                               filter_descriptor, output_descriptor,
                               convolution_descriptor, serialized_graph}
                  .ToGraph(),
              use_fallback, engine_options, out_exec_plans);
}

absl::StatusOr<std::unique_ptr<const GraphConvRunner>>
DnnSupport::GraphConvolveRunnerFromDesc(
    Stream* stream, const AlgorithmDesc& algorithm_desc, ConvolutionKind kind,
    DataType input_type, DataType output_type,
    const BatchDescriptor& input_descriptor,
    const FilterDescriptor& filter_descriptor,
    const BatchDescriptor& output_descriptor,
    const ConvolutionDescriptor& convolution_descriptor,
    const std::string& serialized_graph) const {
  return Rebuild<GraphConvRunner>(
      target(), stream,
      GraphConvProblem{kind, input_type, output_type, input_descriptor,
                       filter_descriptor, output_descriptor,
                       convolution_descriptor, serialized_graph}
          .ToGraph(),
      algorithm_desc);
}

absl::Status DnnSupport::GetFusedMatmulRunners(
    DataType input_type, DataType bias_type, DataType output_type,
    Stream* stream, bool trans_a, bool trans_b, uint64_t m, uint64_t n,
    uint64_t k, int64_t lda, int64_t ldb, int64_t ldc,
    ActivationMode activation_mode, bool use_fallback,
    const EngineOptions& engine_options,
    RunnerList<FusedMatmulRunner>* out_exec_plans) const {
  return List(
      target(), stream,
      FusedMatmulProblem{input_type, bias_type, output_type, trans_a, trans_b,
                         m, n, k, lda, ldb, ldc, activation_mode}
          .ToGraph(),
      use_fallback, engine_options, out_exec_plans);
}

absl::StatusOr<std::unique_ptr<const FusedMatmulRunner>>
DnnSupport::FusedMatmulRunnerFromDesc(
    Stream* stream, const AlgorithmDesc& algorithm_desc, DataType input_type,
    DataType bias_type, DataType output_type, bool trans_a, bool trans_b,
    uint64_t m, uint64_t n, uint64_t k, int64_t lda, int64_t ldb, int64_t ldc,
    ActivationMode activation_mode) const {
  return Rebuild<FusedMatmulRunner>(
      target(), stream,
      FusedMatmulProblem{input_type, bias_type, output_type, trans_a, trans_b,
                         m, n, k, lda, ldb, ldc, activation_mode}
          .ToGraph(),
      algorithm_desc);
}

absl::Status DnnSupport::GetNormRunners(
    Stream* stream, NormKind kind, double epsilon,
    const TensorDescriptor& x_descriptor,
    const TensorDescriptor& scale_descriptor,
    const TensorDescriptor& y_or_dx_descriptor,
    const std::optional<TensorDescriptor>& bias_descriptor,
    const std::optional<TensorDescriptor>& dy_descriptor,
    const std::optional<TensorDescriptor>& expectation_descriptor,
    const std::optional<TensorDescriptor>& norm_factor_descriptor,
    const std::optional<TensorDescriptor>& dscale_descriptor,
    const std::optional<TensorDescriptor>& dbias_descriptor, bool use_fallback,
    const EngineOptions& engine_options,
    RunnerList<NormRunner>* out_exec_plans) const {
  return List(target(), stream,
              NormProblem{kind, epsilon, x_descriptor, scale_descriptor,
                          y_or_dx_descriptor, bias_descriptor, dy_descriptor,
                          expectation_descriptor, norm_factor_descriptor,
                          dscale_descriptor, dbias_descriptor}
                  .ToGraph(),
              use_fallback, engine_options, out_exec_plans);
}

absl::StatusOr<std::unique_ptr<const NormRunner>>
DnnSupport::NormRunnerFromDesc(
    Stream* stream, const AlgorithmDesc& algorithm_desc, NormKind kind,
    double epsilon, const TensorDescriptor& x_descriptor,
    const TensorDescriptor& scale_descriptor,
    const TensorDescriptor& y_or_dx_descriptor,
    const std::optional<TensorDescriptor>& bias_descriptor,
    const std::optional<TensorDescriptor>& dy_descriptor,
    const std::optional<TensorDescriptor>& expectation_descriptor,
    const std::optional<TensorDescriptor>& norm_factor_descriptor,
    const std::optional<TensorDescriptor>& dscale_descriptor,
    const std::optional<TensorDescriptor>& dbias_descriptor) const {
  return Rebuild<NormRunner>(
      target(), stream,
      NormProblem{kind, epsilon, x_descriptor, scale_descriptor,
                  y_or_dx_descriptor, bias_descriptor, dy_descriptor,
                  expectation_descriptor, norm_factor_descriptor,
                  dscale_descriptor, dbias_descriptor}
          .ToGraph(),
      algorithm_desc);
}

}  // namespace sednn::dnn
