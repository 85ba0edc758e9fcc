// Convolution descriptors as graphs, and their runners.
#include <algorithm>

#include "dnn/compiler/compiler.h"
#include "dnn/dnn_support.h"
#include "dnn/graph/strides.h"
#include "dnn/ops/ops.h"
#include "dnn/ops/pointwise.h"
#include "support/status.h"

namespace sednn::dnn {
namespace {

absl::StatusOr<DType> ToDType(DataType type) {
  switch (type) {
    case DataType::kFloat:
      return kF32;
    case DataType::kDouble:
      return kF64;
    case DataType::kHalf:
      return kF16;
    case DataType::kBF16:
      return kBF16;
  }
  return Invalid("DataType %d is not supported", static_cast<int>(type));
}

// A layout from outermost to innermost: axis 0, axis 1 and the spatial axes.
std::string_view Spelling(DataLayout layout) {
  switch (layout) {
    case DataLayout::kYXDepthBatch:
      return "s10";
    case DataLayout::kYXBatchDepth:
      return "s01";
    case DataLayout::kBatchYXDepth:
      return "0s1";
    case DataLayout::kBatchDepthYX:
      return "01s";
  }
  return "";
}

std::string_view Spelling(FilterLayout layout) {
  switch (layout) {
    case FilterLayout::kOutputInputYX:
      return "01s";
    case FilterLayout::kOutputYXInput:
      return "0s1";
    case FilterLayout::kInputYXOutput:
      return "1s0";
    case FilterLayout::kYXInputOutput:
      return "s10";
  }
  return "";
}

template <typename Descriptor>
absl::StatusOr<Dims> StridesOf(const Descriptor& descriptor) {
  RETURN_IF_ERROR(descriptor.status());
  const Dims dims = descriptor.logical_dims();
  RETURN_IF_ERROR(TensorType{kF32, dims}.Validate());
  Dims order;
  for (const char part : Spelling(descriptor.layout())) {
    if (part != 's') order.push_back(part - '0');
    for (int i = 0; part == 's' && i < descriptor.ndims(); ++i) {
      order.push_back(2 + i);
    }
  }
  if (order.empty()) {
    return Invalid("layout %d is not supported",
                   static_cast<int>(descriptor.layout()));
  }
  return DenseStrides(dims, order);
}

Dims ToDims(absl::Span<const int64_t> list) {
  return {list.begin(), list.end()};
}

absl::StatusOr<Graph> ToGraph(const ConvOp::Config& config) {
  const auto& [kind, input_type, output_type, input, filter, output, conv] =
      config;
  if (kind != ConvolutionKind::FORWARD) {
    return Invalid("ConvolutionKind %d is not supported",
                   static_cast<int>(kind));
  }
  RETURN_IF_ERROR(conv.status());
  if (conv.ndims() != input.ndims()) {
    return Invalid("the convolution has %d spatial axes, and its input %d",
                   conv.ndims(), input.ndims());
  }
  ASSIGN_OR_RETURN(const DType from, ToDType(input_type));
  ASSIGN_OR_RETURN(const DType to, ToDType(output_type));
  if (from != to) {
    return Invalid("the input type %v and output type %v must be equal", from,
                   to);
  }
  ASSIGN_OR_RETURN(Dims x_strides, WithContext("input", StridesOf(input)));
  ASSIGN_OR_RETURN(Dims w_strides, WithContext("filter", StridesOf(filter)));
  ASSIGN_OR_RETURN(Dims y_strides, WithContext("output", StridesOf(output)));

  GraphBuilder b("convolution");
  const Value x = b.Input("input", from, input.logical_dims(), {x_strides});
  const Value w = b.Input("filter", from, filter.logical_dims(), {w_strides});
  const Value y = Conv(x, w,
                       {.stride = ToDims(conv.strides()),
                        .padding = ToDims(conv.padding()),
                        .dilation = ToDims(conv.dilations()),
                        .groups = conv.group_count()});
  RETURN_IF_ERROR(b.status());
  if (y.dims() != output.logical_dims()) {
    return Invalid("the output descriptor has dims %s, but the result has %s",
                   ToString(output.logical_dims()), ToString(y.dims()));
  }
  b.Output("output", y, {y_strides});
  return std::move(b).Build();
}

// An empty problem has no plans, and its runner has the default algorithm.
absl::StatusOr<std::unique_ptr<const ConvRunner>> BuildRunner(
    const Target& target, const Graph& graph, CompileOptions options,
    const std::optional<Plan>& plan) {
  options.plan = plan;
  ASSIGN_OR_RETURN(Executable executable, Compile(target, graph, options));
  AlgorithmDesc algorithm;
  if (plan) {
    ASSIGN_OR_RETURN(
        algorithm, AlgorithmDesc::FromPlan(*plan, executable.workspace_size()));
  }
  return std::make_unique<ConvRunner>(std::move(executable),
                                      std::move(algorithm));
}

bool IsEmpty(const Graph& graph) { return graph.outputs()[0].bytes() == 0; }

}  // namespace

absl::Status DnnSupport::GetConvolveRunners(
    ConvolutionKind kind, DataType input_type, DataType output_type,
    Stream* stream, const BatchDescriptor& input_descriptor, DeviceAddressBase,
    const FilterDescriptor& filter_descriptor, DeviceAddressBase,
    const BatchDescriptor& output_descriptor, DeviceAddressBase,
    const ConvolutionDescriptor& convolution_descriptor, bool use_fallback,
    ScratchAllocator*, const EngineOptions& engine_options,
    std::vector<std::unique_ptr<const ConvRunner>>* out_exec_plans) const {
  RETURN_IF_ERROR(CheckStream(stream));
  if (out_exec_plans == nullptr) return Invalid("out_exec_plans is null");
  ASSIGN_OR_RETURN(
      const Graph graph,
      ToGraph({kind, input_type, output_type, input_descriptor,
               filter_descriptor, output_descriptor, convolution_descriptor}));
  const CompileOptions options = ToCompileOptions(engine_options);
  ASSIGN_OR_RETURN(const auto listed, ListPlans(target_, graph, options));
  std::vector<std::optional<Plan>> plans(IsEmpty(graph) ? 1 : 0);
  std::ranges::copy_if(
      listed, std::back_inserter(plans),
      [&](const Plan& plan) { return plan.fallback == use_fallback; });

  std::vector<absl::StatusOr<std::unique_ptr<const ConvRunner>>> runners(
      plans.size());
  target_.pool->ParallelFor(std::ssize(plans), [&](int64_t i) {
    runners[i] = BuildRunner(target_, graph, options, plans[i]);
  });
  out_exec_plans->clear();
  for (auto& runner : runners) {
    if (IsDecline(runner.status())) continue;
    ASSIGN_OR_RETURN(out_exec_plans->emplace_back(), std::move(runner));
  }
  return absl::OkStatus();
}

absl::StatusOr<std::unique_ptr<const ConvRunner>>
DnnSupport::ConvolveRunnerFromDesc(
    Stream* stream, const AlgorithmDesc& algorithm_desc, ConvolutionKind kind,
    DataType input_type, DataType output_type,
    const BatchDescriptor& input_descriptor,
    const FilterDescriptor& filter_descriptor,
    const BatchDescriptor& output_descriptor,
    const ConvolutionDescriptor& convolution_descriptor) const {
  RETURN_IF_ERROR(CheckStream(stream));
  ASSIGN_OR_RETURN(
      const Graph graph,
      ToGraph({kind, input_type, output_type, input_descriptor,
               filter_descriptor, output_descriptor, convolution_descriptor}));
  ASSIGN_OR_RETURN(std::optional<Plan> plan, algorithm_desc.ToPlan());
  if (IsEmpty(graph)) plan.reset();
  return BuildRunner(target_, graph, {}, plan);
}

absl::StatusOr<std::unique_ptr<const ConvRunner>>
ConvOp::RunnerFromAlgorithmDesc(const AlgorithmDesc& algorithm,
                                const Config& config, Stream* stream) {
  if (stream == nullptr) return Invalid("the stream is null");
  RETURN_IF_ERROR(stream->parent()->DnnStatus());
  return stream->parent()->AsDnn()->ConvolveRunnerFromDesc(
      stream, algorithm, config.kind, config.input_type, config.output_type,
      config.input_descriptor, config.filter_descriptor,
      config.output_descriptor, config.convolution_descriptor);
}

}  // namespace sednn::dnn
