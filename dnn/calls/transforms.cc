// Copies between layouts and types, as graphs.
#include "dnn/calls/immediate_calls.h"
#include "dnn/calls/translator.h"
#include "dnn/dnn_support.h"
#include "dnn/ops/pointwise.h"
#include "support/status.h"

namespace sednn::dnn {

absl::Status DnnSupport::DoTransformTensor(
    Stream* stream, const BatchDescriptor& input_desc, DataType input_type,
    const DeviceAddressBase& input_data, const BatchDescriptor& output_desc,
    DataType output_type, float scale, DeviceAddressBase* output_data) const {
  Translator t("transform");
  const Memory output(output_type, output_desc);
  Value x = t.Input("input", {input_type, input_desc});
  if (scale != 1) {
    const bool wide = ByteWidth(output.dtype) == 8 || x.dtype() == kI32 ||
                      ByteWidth(x.dtype()) == 8;
    x = Convert(x, wide ? kF64 : kF32);
    x = x * Convert(t.Scalar("scale"), x.dtype());
  }
  t.Output("output", x, output, 2);
  return immediate_calls_->Run(
      std::move(t).Finish(),
      {stream, {input_data, HostScalar(scale), AddressIn(output_data)}});
}

absl::Status DnnSupport::CudnnReorderConvolutionFilterAndBias(
    Stream* stream, const FilterDescriptor& filter_descriptor,
    const DeviceAddress<int8_t>& filter_input,
    DeviceAddress<int8_t>* filter_output,
    const std::optional<const DeviceAddress<float>>& bias_input,
    std::optional<DeviceAddress<float>> bias_output) const {
  if (bias_input.has_value() != bias_output.has_value())
    return Invalid("a bias needs both an input and an output");
  if (filter_descriptor.layout() != FilterLayout::kOutputInputYX32)
    return Invalid("the filter's layout must be kOutputInputYX32");
  Translator t("reorder");
  const FilterDescriptor reordered =
      FilterDescriptor(filter_descriptor)
          .set_layout(FilterLayout::kOutputInputYX32_CudnnReordered);
  t.Output("filter_output",
           t.Input("filter_input", {DataType::kInt8, filter_descriptor}),
           {DataType::kInt8, reordered});
  const int64_t filters = filter_descriptor.output_feature_map_count();
  if (bias_input)
    t.Output("bias_output",
             t.Input("bias_input", {DataType::kFloat, Dims{filters}}),
             Memory::ReorderedBias(filters));
  return immediate_calls_->Run(
      std::move(t).Finish(), {stream,
                              {filter_input, AddressIn(filter_output),
                               bias_input.value_or(DeviceAddress<float>()),
                               bias_output.value_or(DeviceAddress<float>())}});
}

}  // namespace sednn::dnn
