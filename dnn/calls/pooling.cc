// Pooling as graphs.
#include <cmath>

#include "dnn/calls/convolution.h"
#include "dnn/calls/immediate_calls.h"
#include "dnn/dnn_support.h"
#include "dnn/ops/pointwise.h"
#include "dnn/ops/pool.h"
#include "support/status.h"

namespace sednn::dnn {
namespace {

PoolOptions OptionsOf(Translator& t, const PoolingDescriptor& pooling,
                      const BatchDescriptor& input) {
  t.Check(pooling.status());
  if (pooling.mode() > PoolingMode::kAverage)
    t.Check(Invalid("PoolingMode %d is not supported",
                    static_cast<int>(pooling.mode())));
  if (pooling.ndims() != input.ndims())
    t.Check(Invalid("the pooling has %d spatial axes, and its input %d",
                    pooling.ndims(), input.ndims()));
  return {ToDims(pooling.window()), ToDims(pooling.strides()),
          ToDims(pooling.padding())};
}

Value Poolable(Value x) { return x.dtype() == kI8 ? InFloat(x) : x; }

// The maxima and their indices.
std::vector<Value> Maxima(Value x, const PoolingDescriptor& pooling,
                          const PoolOptions& options) {
  if (!pooling.propagate_nans() && IsFloat(x.dtype()))
    x = Select(Pointwise("cmp_eq", {x, x}), x, -INFINITY);
  return Apply(PoolOp{{options}}, {Poolable(x)});
}

}  // namespace

absl::Status DnnSupport::DoPoolForward(
    DataType element_type, Stream* stream,
    const PoolingDescriptor& pooling_dimensions,
    const EngineOptions& engine_options,
    const BatchDescriptor& input_dimensions, DeviceAddressBase input_data,
    const BatchDescriptor& output_dimensions, DeviceAddressBase output_data,
    ScratchAllocator* workspace_allocator) const {
  Translator t("pooling");
  const PoolOptions options =
      OptionsOf(t, pooling_dimensions, input_dimensions);
  const Value x = t.Input("input", {element_type, input_dimensions});
  t.Output("output",
           pooling_dimensions.mode() == PoolingMode::kAverage
               ? AvgPool(Poolable(x), options)
               : Maxima(x, pooling_dimensions, options)[0],
           {element_type, output_dimensions});
  return immediate_calls_->Run(std::move(t).Finish(),
                               {stream,
                                {input_data, output_data},
                                workspace_allocator,
                                ToCompileOptions(engine_options)});
}

absl::Status DnnSupport::DoPoolBackward(
    DataType element_type, Stream* stream,
    const PoolingDescriptor& pooling_dimensions,
    const EngineOptions& engine_options,
    const BatchDescriptor& input_dimensions, DeviceAddressBase input_data,
    const BatchDescriptor& output_dimensions, DeviceAddressBase /*output_data*/,
    DeviceAddressBase input_diff_data, DeviceAddressBase output_diff_data,
    ScratchAllocator* workspace_allocator) const {
  Translator t("pooling backward");
  const PoolOptions options =
      OptionsOf(t, pooling_dimensions, input_dimensions);
  const Memory x(element_type, input_dimensions);
  const Value dy = Poolable(t.Input("dy", {element_type, output_dimensions}));
  const Value dx =
      pooling_dimensions.mode() == PoolingMode::kAverage
          ? AvgPoolBackward(dy, x.dims, options)
          : MaxPoolBackward(
                dy, Maxima(t.Input("input", x), pooling_dimensions, options)[1],
                x.dims, options);
  t.Output("dx", dx, x, 2);
  return immediate_calls_->Run(std::move(t).Finish(),
                               {stream,
                                {input_diff_data, input_data, output_diff_data},
                                workspace_allocator,
                                ToCompileOptions(engine_options)});
}

}  // namespace sednn::dnn
