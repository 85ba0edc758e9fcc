// Layer, batch and local response norms as graphs.
#include <algorithm>

#include "dnn/calls/immediate_calls.h"
#include "dnn/calls/translator.h"
#include "dnn/dnn_support.h"
#include "dnn/graph/strides.h"
#include "dnn/ops/norm/lrn.h"
#include "dnn/ops/norm/norm.h"
#include "dnn/ops/norm/split_batch_norm.h"
#include "dnn/ops/pointwise.h"
#include "dnn/ops/shape.h"
#include "support/status.h"

namespace sednn::dnn {
namespace {

// A layer norm's tensors as [rows, columns], whichever axes it runs over.
class Rows {
 public:
  Rows(Translator& t, const Dims& x, const Dims& scale)
      : t_(t), x_(x), scale_(scale), statistics_(x) {
    Dims columns;
    for (int64_t axis = 0; axis < std::ssize(x); ++axis)
      (scale[axis] == 1 ? order_ : columns).push_back(axis);
    for (const int64_t axis : columns) statistics_[axis] = 1;
    order_.insert(order_.end(), columns.begin(), columns.end());
  }

  Value Data(const std::string& name,
             const std::optional<TensorDescriptor>& tensor, int position) {
    return Reshape(Transpose(Input(name, tensor, x_, position), order_),
                   {Product(statistics_), Product(scale_)});
  }
  Value Parameter(const std::string& name,
                  const std::optional<TensorDescriptor>& tensor, int position) {
    return Reshape(Input(name, tensor, scale_, position), {Product(scale_)});
  }
  Value Statistic(const std::string& name,
                  const std::optional<TensorDescriptor>& tensor, int position) {
    return Reshape(Input(name, tensor, statistics_, position),
                   {Product(statistics_), 1});
  }

  void GiveData(const std::string& name, Value value,
                const TensorDescriptor& tensor, int position) {
    t_.Output(name,
              Transpose(Reshape(value, Permute(x_, order_)),
                        InversePermutation(order_)),
              tensor, position);
  }
  void GiveParameter(const std::string& name, Value value,
                     const std::optional<TensorDescriptor>& tensor,
                     int position) {
    t_.Output(name, Reshape(value, scale_), Needed(name, tensor), position);
  }
  void GiveStatistic(const std::string& name, Value value,
                     const std::optional<TensorDescriptor>& tensor,
                     int position) {
    t_.Output(name, Reshape(value, statistics_), Needed(name, tensor),
              position);
  }

 private:
  TensorDescriptor Needed(const std::string& name,
                          const std::optional<TensorDescriptor>& tensor) {
    if (!tensor)
      t_.Check(Invalid("this kind of norm needs the %s descriptor", name));
    return tensor.value_or(TensorDescriptor());
  }

  Value Input(const std::string& name,
              const std::optional<TensorDescriptor>& tensor, const Dims& dims,
              int position) {
    const Memory memory = Needed(name, tensor);
    if (memory.dims != dims)
      t_.Check(Invalid("the %s descriptor has dims %s, not %s", name,
                       ToString(memory.dims), ToString(dims)));
    return t_.Input(name, memory, position);
  }

  Translator& t_;
  Dims x_;
  Dims scale_;
  Dims statistics_;
  Dims order_;  // The axes of rows, then those of columns.
};

// dy times the activation's slope, from the activation's result.
Value ThroughActivation(Translator& t, ActivationMode mode, Value dy, Value y,
                        double limit) {
  const auto between = [&](double lower, double upper) {
    return Select(Pointwise("logical_and", {Pointwise("cmp_gt", {y, lower}),
                                            Pointwise("cmp_lt", {y, upper})}),
                  dy, 0);
  };
  const auto times = [&](Value slope) {
    return Convert(Widen(dy) * slope, dy.dtype());
  };
  switch (mode) {
    case ActivationMode::kRelu:
      return Select(Pointwise("cmp_gt", {y, 0}), dy, 0);
    case ActivationMode::kRelu6:
      return between(0, 6);
    case ActivationMode::kReluX:
      return between(0, limit);
    case ActivationMode::kBandPass:
      return between(-limit, limit);
    case ActivationMode::kSigmoid:
      return times(Widen(y) * (1 - Widen(y)));
    case ActivationMode::kTanh:
      return times(1 - Widen(y) * Widen(y));
    case ActivationMode::kElu:
      return times(Pointwise("min", {Widen(y) + 1, 1}));
    default:
      t.Check(Invalid("the slope of ActivationMode %d does not follow from y",
                      static_cast<int>(mode)));
      return dy;
  }
}

absl::StatusOr<Graph> LrnGraph(const NormalizeDescriptor& lrn,
                               const BatchDescriptor& batch, bool backward) {
  if (lrn.wrap_around() || lrn.segment_size() != 0)
    return Invalid("wrap_around and segment_size are not supported");
  Translator t("lrn");
  const Memory memory(DataType::kFloat, batch);
  std::vector<Operand> operands;
  if (backward) operands.emplace_back(t.Input("dy", memory));
  operands.emplace_back(t.Input("x", memory));
  t.Output(
      "result",
      Apply(LrnOp{lrn.range(), lrn.bias(), lrn.alpha(), lrn.beta(), backward},
            operands)[0],
      memory);
  return std::move(t).Finish();
}

}  // namespace

absl::StatusOr<Graph> NormProblem::ToGraph() const {
  if (kind > NormKind::LAYER_BWD)
    return Invalid("NormKind %d is not supported", static_cast<int>(kind));
  RETURN_IF_ERROR(WithContext("x", x_descriptor.status()));
  const Dims& x_dims = x_descriptor.dimensions();
  const Dims& scale_dims = scale_descriptor.dimensions();
  if (!std::ranges::equal(scale_dims, x_dims, [](int64_t own, int64_t of_x) {
        return own == 1 || own == of_x;
      })) {
    return Invalid("the scale's dims %s must each be 1 or those of x, %s",
                   ToString(scale_dims), ToString(x_dims));
  }
  Translator t("norm");
  Rows rows(t, x_dims, scale_dims);
  const Value x = rows.Data("x", x_descriptor, 0);
  const Value scale = rows.Parameter("scale", scale_descriptor, 1);
  if (kind == NormKind::LAYER_BWD) {
    const Value dy = rows.Data("dy", dy_descriptor, 3);
    const Normalized forward = {
        .mean = rows.Statistic("expectation", expectation_descriptor, 4),
        .inv_std = rows.Statistic("norm_factor", norm_factor_descriptor, 5)};
    const NormGradients gradients =
        NormBackward(Norm::kLayer, dy, x, scale, forward);
    rows.GiveData("dx", gradients.dx, y_or_dx_descriptor, 2);
    rows.GiveParameter("dscale", gradients.dscale, dscale_descriptor, 6);
    rows.GiveParameter("dbias", gradients.dbias, dbias_descriptor, 7);
    return std::move(t).Finish();
  }
  const Normalized normalized =
      Normalize(Norm::kLayer, x, scale,
                rows.Parameter("bias", bias_descriptor, 3), {epsilon});
  rows.GiveData("y", normalized.y, y_or_dx_descriptor, 2);
  if (kind == NormKind::LAYER_FWD_TRAIN) {
    rows.GiveStatistic("expectation", normalized.mean, expectation_descriptor,
                       4);
    rows.GiveStatistic("norm_factor", normalized.inv_std,
                       norm_factor_descriptor, 5);
  }
  return std::move(t).Finish();
}

template <typename T>
absl::Status DnnSupport::DoBatchNormalizationForward(
    Stream* stream, const DeviceAddress<T>& x,
    const DeviceAddress<float>& scale, const DeviceAddress<float>& offset,
    const DeviceAddress<float>& estimated_mean,
    const DeviceAddress<float>& estimated_variance,
    const DeviceAddress<T>& side_input, const BatchDescriptor& x_desc,
    const BatchDescriptor& scale_offset_desc, double epsilon,
    double exponential_average_factor, ActivationMode activation_mode,
    DeviceAddress<T>* y, DeviceAddress<float>* batch_mean,
    DeviceAddress<float>* batch_var, DeviceAddress<float>* saved_mean,
    DeviceAddress<float>* saved_inv_var, bool is_training,
    ScratchAllocator* /*reserve_space_allocator*/,
    ScratchAllocator* workspace_allocator) const {
  // A scalar, since callers change it from step to step.
  auto factor = static_cast<float>(exponential_average_factor);
  const DeviceAddressBase mean =
      is_training ? AddressIn(batch_mean) : AddressIn(&estimated_mean);
  const DeviceAddressBase variance =
      is_training ? AddressIn(batch_var) : AddressIn(&estimated_variance);
  const ImmediateCalls::Call call = {
      stream,
      {x, scale, offset, mean, variance, HostScalar(factor), side_input,
       AddressIn(y), AddressIn(saved_mean), AddressIn(saved_inv_var)},
      workspace_allocator};
  if (mean.is_null() != variance.is_null())
    return Invalid("the mean and the variance must both be given, or neither");
  if (activation_mode == ActivationMode::kLeakyRelu)
    return Invalid("this call has no slope for kLeakyRelu");

  Translator t("batch norm");
  const Memory data(ToDataType<T>::value, x_desc);
  const Memory per_channel = Memory::PerChannel(
      DataType::kFloat, scale_offset_desc, x_desc.feature_map_count());
  const Value input = t.Input("x", data);
  const Value gamma = t.Input("scale", per_channel);
  const Value beta = t.Input("offset", per_channel);
  Normalized result;
  if (!is_training) {
    const Value given_mean = t.Input("estimated_mean", per_channel);
    result.y = Apply(BatchNormInferenceOp(),
                     {input, gamma, beta, given_mean,
                      t.Input("estimated_variance", per_channel), epsilon})[0];
  } else if (mean.is_null()) {
    result = BatchNorm(input, gamma, beta, {.epsilon = epsilon});
  } else if (factor == 1) {  // The old statistics may hold anything.
    const Value zeros = Constant(t.builder(), 0, kF32, per_channel.dims);
    result = BatchNorm(input, gamma, beta, {zeros, zeros, 1, epsilon});
    t.Output("batch_mean", result.next_mean, per_channel);
    t.Output("batch_var", result.next_variance, per_channel);
  } else {
    result = BatchNorm(
        input, gamma, beta,
        {t.Input("batch_mean", per_channel), t.Input("batch_var", per_channel),
         t.Scalar("factor"), epsilon});
    t.Update("batch_mean", result.next_mean);
    t.Update("batch_var", result.next_variance);
  }
  if (!side_input.is_null())
    result.y = result.y + t.Input("side_input", data, 6);
  t.Output("y", t.Activate(activation_mode, result.y, x_desc.value_max()), data,
           7);
  if (is_training && !call.operands[8].is_null())
    t.Output("saved_mean", result.mean, per_channel, 8);
  if (is_training && !call.operands[9].is_null())
    t.Output("saved_inv_var", result.inv_std, per_channel, 9);
  return immediate_calls_->Run(std::move(t).Finish(), call);
}

template <typename T>
absl::Status DnnSupport::DoBatchNormalizationBackward(
    Stream* stream, const DeviceAddress<T>& y_backprop,
    const DeviceAddress<T>& x, const DeviceAddress<float>& scale,
    const DeviceAddress<float>& /*offset*/, const DeviceAddress<float>& mean,
    const DeviceAddress<float>& inv_var, const DeviceAddress<T>& y,
    const BatchDescriptor& x_desc, const BatchDescriptor& scale_offset_desc,
    double /*epsilon*/, ActivationMode activation_mode,
    DeviceAddress<T>* x_backprop, DeviceAddress<float>* scale_backprop,
    DeviceAddress<float>* offset_backprop,
    std::type_identity_t<DeviceAddress<T>>* side_input_backprop,
    DeviceAddress<uint8_t>* /*reserve_space_data*/,
    ScratchAllocator* workspace_allocator) const {
  Translator t("batch norm backward");
  const Memory data(ToDataType<T>::value, x_desc);
  const Memory per_channel = Memory::PerChannel(
      DataType::kFloat, scale_offset_desc, x_desc.feature_map_count());
  Value dy = t.Input("y_backprop", data);
  if (activation_mode != ActivationMode::kNone)
    dy = ThroughActivation(t, activation_mode, dy, t.Input("y", data),
                           x_desc.value_max());
  const Value input = t.Input("x", data, 2);
  const Value gamma = t.Input("scale", per_channel);
  const NormGradients gradients =
      NormBackward(Norm::kBatch, dy, input, gamma,
                   {.mean = t.Input("mean", per_channel),
                    .inv_std = t.Input("inv_var", per_channel)});
  t.Output("x_backprop", gradients.dx, data);
  t.Output("scale_backprop", gradients.dscale, per_channel);
  t.Output("offset_backprop", gradients.dbias, per_channel);
  if (!AddressIn(side_input_backprop).is_null())
    t.Output("side_input_backprop", dy, data);
  return immediate_calls_->Run(
      std::move(t).Finish(),
      {stream,
       {y_backprop, y, x, scale, mean, inv_var, AddressIn(x_backprop),
        AddressIn(scale_backprop), AddressIn(offset_backprop),
        AddressIn(side_input_backprop)},
       workspace_allocator});
}

#define SEDNN_INSTANTIATE(T)                                                   \
  template absl::Status DnnSupport::DoBatchNormalizationForward(               \
      Stream*, const DeviceAddress<T>&, const Floats&, const Floats&,          \
      const Floats&, const Floats&, const DeviceAddress<T>&,                   \
      const BatchDescriptor&, const BatchDescriptor&, double, double,          \
      ActivationMode, DeviceAddress<T>*, Floats*, Floats*, Floats*, Floats*,   \
      bool, ScratchAllocator*, ScratchAllocator*) const;                       \
  template absl::Status DnnSupport::DoBatchNormalizationBackward(              \
      Stream*, const DeviceAddress<T>&, const DeviceAddress<T>&,               \
      const Floats&, const Floats&, const Floats&, const Floats&,              \
      const DeviceAddress<T>&, const BatchDescriptor&, const BatchDescriptor&, \
      double, ActivationMode, DeviceAddress<T>*, Floats*, Floats*,             \
      DeviceAddress<T>*, DeviceAddress<uint8_t>*, ScratchAllocator*) const
using Floats = DeviceAddress<float>;
SEDNN_INSTANTIATE(float);
SEDNN_INSTANTIATE(Eigen::half);
SEDNN_INSTANTIATE(Eigen::bfloat16);
#undef SEDNN_INSTANTIATE

absl::Status DnnSupport::DoNormalizeWithDimensions(
    Stream* stream, const NormalizeDescriptor& normalize_descriptor,
    const BatchDescriptor& dimensions, const DeviceAddress<float>& input_data,
    DeviceAddress<float>* output_data) const {
  return immediate_calls_->Run(
      LrnGraph(normalize_descriptor, dimensions, /*backward=*/false),
      {stream, {input_data, AddressIn(output_data)}});
}

absl::Status DnnSupport::DoNormalizeBackwardWithDimensions(
    Stream* stream, const NormalizeDescriptor& normalize_descriptor,
    const BatchDescriptor& dimensions, const DeviceAddress<float>& raw_data,
    const DeviceAddress<float>& /*normalized_data*/,
    const DeviceAddress<float>& normalized_variable_gradient,
    DeviceAddress<float>* raw_variable_gradient,
    ScratchAllocator* workspace_allocator) const {
  return immediate_calls_->Run(
      LrnGraph(normalize_descriptor, dimensions, /*backward=*/true),
      {stream,
       {normalized_variable_gradient, raw_data,
        AddressIn(raw_variable_gradient)},
       workspace_allocator});
}

}  // namespace sednn::dnn
