// Convolutions, with their epilogues, as graphs.
#include "dnn/calls/convolution.h"

#include <algorithm>

#include "dnn/calls/immediate_calls.h"
#include "dnn/dnn_support.h"
#include "dnn/ops/pointwise.h"
#include "dnn/ops/shape.h"
#include "support/status.h"

namespace sednn::dnn {
namespace {

ConvOptions OptionsOf(Translator& t, const ConvolutionDescriptor& conv,
                      const BatchDescriptor& input) {
  t.Check(conv.status());
  if (conv.ndims() != input.ndims())
    t.Check(Invalid("the convolution has %d spatial axes, and its input %d",
                    conv.ndims(), input.ndims()));
  return {.stride = ToDims(conv.strides()),
          .padding = ToDims(conv.padding()),
          .dilation = ToDims(conv.dilations()),
          .groups = conv.group_count(),
          .flip = conv.convolution_not_crosscorr()};
}

Value Scaled(Value x, double scale) { return scale == 1 ? x : x * scale; }

}  // namespace

absl::Status WrongKind(ConvolutionKind kind) {
  return Invalid("ConvolutionKind %d is not supported by this call",
                 static_cast<int>(kind));
}

Value Convolve(Translator& t, DataType input_type, const BatchDescriptor& input,
               const FilterDescriptor& filter,
               const ConvolutionDescriptor& conv, bool exact) {
  ConvOptions options = OptionsOf(t, conv, input);
  const Value x = t.Input("input", {input_type, input}, 0);
  const Value w = t.Input("filter", {input_type, filter}, 1);
  options.type = ProductType(x, exact);
  return Conv(x, w, options);
}

absl::StatusOr<Graph> ConvProblem::ToGraph() const {
  Translator t("convolution");
  const Memory x(input_type, input_descriptor);
  const Memory w(input_type, filter_descriptor);
  const Memory y(output_type, output_descriptor);
  if (kind == ConvolutionKind::FORWARD) {
    t.Output("output",
             Convolve(t, input_type, input_descriptor, filter_descriptor,
                      convolution_descriptor, input_type != output_type),
             y);
    return std::move(t).Finish();
  }
  if (kind != ConvolutionKind::BACKWARD_DATA &&
      kind != ConvolutionKind::BACKWARD_FILTER)
    return WrongKind(kind);
  const ConvOptions options =
      OptionsOf(t, convolution_descriptor, input_descriptor);
  const Value dy = t.Input("output", y, 2);
  if (kind == ConvolutionKind::BACKWARD_DATA) {
    t.Output("input", ConvDgrad(dy, t.Input("filter", w, 1), x.dims, options),
             x, 0);
  } else {
    t.Output("filter", ConvWgrad(t.Input("input", x, 0), dy, w.dims, options),
             w, 1);
  }
  return std::move(t).Finish();
}

absl::StatusOr<Graph> FusedConvProblem::ToGraph() const {
  using enum ActivationMode;
  if (kind != ConvolutionKind::FORWARD &&
      kind != ConvolutionKind::FORWARD_BIAS_ACTIVATION)
    return WrongKind(kind);
  Translator t("fused convolution");
  t.Allow(activation_mode,
          {ActivationMode::kNone, kRelu, kRelu6, kElu, kLeakyRelu});
  const Memory y(output_type, output_descriptor);
  const DataType z_type = side_input_type.value_or(output_type);
  // In one type and with no scale, it has the form that vendors fuse.
  const bool plain = conv_scale == 1 &&
                     (side_input_scale == 0 || side_input_scale == 1) &&
                     ByteWidth(y.dtype) > 1 && input_type == output_type &&
                     bias_type == output_type && z_type == output_type;
  Value sum = Convolve(t, input_type, input_descriptor, filter_descriptor,
                       convolution_descriptor, /*exact=*/!plain);
  sum = Scaled(plain ? sum : InFloat(sum), conv_scale);
  if (side_input_scale != 0)
    sum = sum +
          Scaled(Convert(t.Input("side input", {z_type, output_descriptor}, 2),
                         sum.dtype()),
                 side_input_scale);

  const int64_t filters = filter_descriptor.output_feature_map_count();
  const Memory row = Memory::PerChannel(bias_type, bias_descriptor, filters);
  t.Check(WithContext("bias", row.status));
  RETURN_IF_ERROR(t.status());
  const bool reordered = filter_descriptor.layout() ==
                         FilterLayout::kOutputInputYX32_CudnnReordered;
  if (reordered && bias_type != DataType::kFloat)
    return Invalid("a reordered filter needs a float bias");
  Dims per_channel(sum.dims().size() - 1, 1);
  per_channel[0] = filters;
  const Value bias =
      t.Input("bias", reordered ? Memory::ReorderedBias(filters) : row, 3);
  sum = sum + Reshape(Convert(bias, sum.dtype()), per_channel);
  t.Output("output", t.Activate(activation_mode, sum, leakyrelu_alpha), y);
  return std::move(t).Finish();
}

absl::Status DnnSupport::DeriveOutputBatchDescriptor(
    const BatchDescriptor& batch_descriptor,
    const FilterDescriptor& filter_descriptor,
    const ConvolutionDescriptor& convolution_descriptor,
    BatchDescriptor* output_batch_descriptor) const {
  if (output_batch_descriptor == nullptr)
    return Invalid("output_batch_descriptor is null");
  Translator t("convolution");
  // Every layout takes int8.
  const Dims dims =
      Convolve(t, DataType::kInt8, batch_descriptor, filter_descriptor,
               convolution_descriptor, /*exact=*/true)
          .dims();
  RETURN_IF_ERROR(t.status());
  BatchDescriptor output(batch_descriptor.ndims());
  output.set_count(dims[0]).set_feature_map_count(dims[1]).set_layout(
      batch_descriptor.layout());
  for (int i = 0; i < output.ndims(); ++i)
    output.set_spatial_dim(static_cast<DimIndex>(i), dims.rbegin()[i]);
  *output_batch_descriptor = output;
  return absl::OkStatus();
}

absl::Status DnnSupport::DoFusedConvolve(
    Stream* stream, DataType input_type, DataType side_input_type,
    DataType bias_type, DataType output_type,
    const BatchDescriptor& conv_input_descriptor,
    DeviceAddressBase conv_input_data, double conv_scale,
    const FilterDescriptor& filter_descriptor, DeviceAddressBase filter_data,
    const ConvolutionDescriptor& convolution_descriptor,
    DeviceAddressBase side_input_data, double side_input_scale,
    const BatchDescriptor& bias_descriptor, DeviceAddressBase biases,
    ActivationMode activation_mode, const BatchDescriptor& output_descriptor,
    DeviceAddressBase output_data, ScratchAllocator* scratch_allocator,
    const AlgorithmConfig& algorithm_config,
    ProfileResult* output_profile_result) const {
  if (activation_mode == ActivationMode::kLeakyRelu)
    return Invalid("this call has no slope for kLeakyRelu; use a runner");
  ASSIGN_OR_RETURN(
      const Graph graph,
      FusedConvProblem{ConvolutionKind::FORWARD, input_type, bias_type,
                       output_type, conv_scale, side_input_scale, 0,
                       conv_input_descriptor, filter_descriptor,
                       bias_descriptor, output_descriptor,
                       convolution_descriptor, activation_mode, side_input_type}
          .ToGraph());
  const auto run =
      [&](const std::optional<AlgorithmDesc>& algorithm) -> absl::Status {
    ImmediateCalls::Call call = {
        stream,
        {conv_input_data, filter_data, side_input_data, biases, output_data},
        scratch_allocator,
        {},
        output_profile_result};
    if (algorithm) {
      ASSIGN_OR_RETURN(call.options, algorithm->ToOptions());
    }
    ASSIGN_OR_RETURN(const auto runner, immediate_calls_->Prepare(graph, call));
    if (const size_t most = algorithm_config.scratch_size().value_or(SIZE_MAX);
        runner->GetWorkspaceSize() > most) {
      return absl::ResourceExhaustedError(
          absl::StrFormat("the algorithm needs %d bytes of scratch memory, "
                          "above the configuration's %d",
                          runner->GetWorkspaceSize(), most));
    }
    RETURN_IF_ERROR(immediate_calls_->Launch(runner, call));
    if (algorithm || output_profile_result == nullptr) return absl::OkStatus();
    for (const PieceReport& piece : runner->executable().pieces()) {
      if (std::ranges::count(piece.ops, "conv") == 0) continue;
      ASSIGN_OR_RETURN(const AlgorithmDesc chosen,
                       AlgorithmDesc::FromPlan(piece.plan, call.options,
                                               runner->GetWorkspaceSize()));
      output_profile_result->set_algorithm(chosen);
    }
    return absl::OkStatus();
  };
  absl::Status status = run(algorithm_config.algorithm());
  return absl::IsResourceExhausted(status) &&
                 algorithm_config.algorithm_no_scratch()
             ? run(algorithm_config.algorithm_no_scratch())
             : status;
}

}  // namespace sednn::dnn
