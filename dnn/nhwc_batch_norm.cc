#include "dnn/nhwc_batch_norm.h"

#include <cmath>

#include "dnn/calls/immediate_calls.h"
#include "dnn/calls/translator.h"
#include "dnn/ops/norm/group_mail.h"
#include "dnn/ops/ops.h"
#include "support/status.h"

namespace sednn::dnn {
namespace {

// What follows the norm.
struct Tail {
  bool relu = false;
  std::optional<DeviceAddressBase> z;  // Or dz.
  std::optional<DeviceAddressBase> bitmask;
};

}  // namespace

// One graph of a call. Around an exchange there are two.
class NhwcBatchNorm::Translation {
 public:
  Translation(NhwcBatchNorm& layer, const Call& call, DeviceAddressBase x)
      : layer_(layer),
        options_(layer.options_),
        call_(call),
        address_of_x_(x),
        image_(options_.type, Dims{call.pixels, options_.channels}),
        channels_(DataType::kFloat, Dims{options_.channels}),
        x_(t_.Input("x", image_, x)) {}

  absl::Status Evaluate(const Parameters& p, const Tail& tail,
                        DeviceAddressBase y) && {
    const Value scale = Channels("scale", p.scale);
    const Value bias = Channels("bias", p.bias);
    const Value mean = Channels("running_mean", p.running_mean);
    const Value variance = Channels("running_variance", p.running_variance);
    Activate(
        BatchNormInference(x_, scale, bias, mean, variance, {options_.epsilon}),
        tail, y);
    return std::move(*this).Run({});
  }

  absl::Status Forward(const Parameters& p, const Tail& tail,
                       DeviceAddressBase y) && {
    const auto sums_of = [](Translation& t) {
      return Apply(BatchNormSumsOp{}, {t.x_})[0];
    };
    std::vector<Operand> operands = {
        x_,
        Totals(sums_of),
        Channels("scale", p.scale),
        Channels("bias", p.bias),
        Channels("running_mean", p.running_mean),
        Channels("running_variance", p.running_variance),
        options_.momentum,
        options_.epsilon};
    if (IsAlone()) operands.erase(operands.begin() + 1);
    std::vector<Value> results =
        Apply(IsAlone() ? Op(sednn::NormOp{Norm::kBatch}) : GroupBatchNormOp{},
              operands);
    results.resize(5);
    t_.Output("minibatch_mean", results[1], channels_, p.minibatch_mean);
    t_.Output("minibatch_inv_std", results[2], channels_, p.minibatch_inv_std);
    t_.Update("running_mean", results[3]);
    t_.Update("running_variance", results[4]);
    Activate(results[0], tail, y);
    return std::move(*this).RunAfterExchange(sums_of);
  }

  absl::Status Backward(DeviceAddressBase dy, const Parameters& p,
                        const Tail& tail, const Gradients& out) && {
    const auto sums_of = [&](Translation& t) {
      const Gate& gate = t.ReadGate(dy, p, tail);
      return Apply(BatchNormSumsOp{.backward = true},
                   {gate.dz, t.x_, gate.mean})[0];
    };
    const auto [dz, scale, mean, inv_std] = ReadGate(dy, p, tail);
    const int ranks = options_.peers      ? options_.peers->ranks()
                      : options_.exchange ? options_.exchange->ranks()
                                          : 1;
    const std::vector<Value> results =
        IsAlone() ? Apply(NormBackwardOp{Norm::kBatch},
                          {dz, x_, scale, mean, inv_std})
                  : Apply(GroupBatchNormBackwardOp{ranks},
                          {dz, x_, Totals(sums_of), scale, mean, inv_std});
    t_.Output("dx", results[0], image_, out.dx);
    t_.Output("dscale", results[1], channels_, out.dscale);
    t_.Output("dbias", results[2], channels_, out.dbias);
    if (tail.z) t_.Output("dz", dz, image_, *tail.z);
    return std::move(*this).RunAfterExchange(sums_of);
  }

 private:
  using SumsOf = absl::FunctionRef<Value(Translation&)>;

  struct Gate {
    Value dz;
    Value scale;
    Value mean;
    Value inv_std;
  };

  bool IsAlone() const { return !options_.peers && !options_.exchange; }
  Value Channels(const std::string& name, DeviceAddressBase address) {
    return t_.Input(name, channels_, address);
  }
  Memory Bits() const {
    Memory bits = image_;
    bits.dtype = kB1;
    return bits;
  }
  Memory Sums() const {
    return {DataType::kDouble, Dims{2 * options_.channels + 1}};
  }

  void Activate(Value x, const Tail& tail, DeviceAddressBase y) {
    if (tail.z) x = x + t_.Input("z", image_, *tail.z);
    if (tail.relu) x = Relu(x);
    t_.Output("y", x, image_, y);
    if (tail.bitmask)
      t_.Output("bitmask", Pointwise("cmp_gt", {x, 0.0}), Bits(),
                *tail.bitmask);
  }

  const Gate& ReadGate(DeviceAddressBase dy, const Parameters& p,
                       const Tail& tail) {
    if (gate_.dz) return gate_;
    auto& [dz, scale, mean, inv_std] = gate_;
    gate_ = {t_.Input("dy", image_, dy), Channels("scale", p.scale),
             Channels("minibatch_mean", p.minibatch_mean),
             Channels("minibatch_inv_std", p.minibatch_inv_std)};
    if (tail.bitmask) {
      dz = Select(t_.Input("bitmask", Bits(), *tail.bitmask), dz, 0.0);
    } else if (tail.relu) {
      dz = Pointwise(
          "relu_backward",
          {dz, Apply(BatchNormApplyOp{},
                     {x_, scale, Channels("bias", p.bias), mean, inv_std})[0]});
    }
    return gate_;
  }

  Value Totals(SumsOf sums_of) {
    if (options_.exchange)
      return t_.Input("sums", Sums(), layer_.sums_.address());
    if (!options_.peers) return {};
    const Value own = sums_of(*this);
    const Value state =
        t_.Input("state", {DataType::kInt64, Dims{GroupState::kWords}},
                 options_.peers->state());
    const std::vector<Value> results = Apply(GroupSumOp{}, {own, state});
    t_.Update("state", results[1]);
    return results[0];
  }

  absl::Status RunAfterExchange(SumsOf sums_of) && {
    if (options_.exchange) {
      RETURN_IF_ERROR(t_.status());
      Translation first(layer_, call_, address_of_x_);
      first.t_.Output("sums", sums_of(first), Sums(), layer_.sums_.address());
      RETURN_IF_ERROR(std::move(first).Run(layer_.compile_options_));
      RETURN_IF_ERROR(options_.exchange->AllReduce(
          *call_.stream, DeviceAddress<double>(layer_.sums_.address())));
    }
    return std::move(*this).Run(layer_.compile_options_);
  }

  absl::Status Run(const CompileOptions& options) && {
    ImmediateCalls::Call call = {call_.stream, t_.addresses(), call_.allocator,
                                 options};
    return layer_.immediate_calls_->Run(std::move(t_).Finish(),
                                        std::move(call));
  }

  NhwcBatchNorm& layer_;
  const Options& options_;
  Call call_;
  DeviceAddressBase address_of_x_;
  Memory image_;
  Memory channels_;
  Translator t_{"batch_norm"};
  Value x_;
  Gate gate_;  // Once it is read.
};

NhwcBatchNorm::NhwcBatchNorm(const DnnSupport& dnn, const Options& options)
    : options_(options),
      immediate_calls_(std::make_unique<ImmediateCalls>(dnn.target())) {}

NhwcBatchNorm::~NhwcBatchNorm() = default;

absl::StatusOr<std::unique_ptr<NhwcBatchNorm>> NhwcBatchNorm::Create(
    const DnnSupport& dnn, const Options& options) {
  const Target& target = dnn.target();
  RETURN_IF_ERROR(Memory(options.type, Dims{options.channels}).status);
  if (target.executor == nullptr) return Invalid("a layer needs a real device");
  if (options.peers && options.exchange)
    return Invalid("give peers or an exchange, not both");
  if (options.channels < 1 ||
      (options.peers && 2 * options.channels >= GroupState::kCapacity)) {
    return Invalid(
        "channels must be at least 1, and among peers at most %d; got %d",
        GroupState::kCapacity / 2, options.channels);
  }
  const int cores =
      target.device.compute_capability > 0 ? target.device.core_count : 1;
  if (options.cta_launch_margin < 0 || options.cta_launch_margin >= cores) {
    return Invalid("cta_launch_margin must lie in [0, %d] on %s, got %d",
                   cores - 1, target.device.name, options.cta_launch_margin);
  }
  std::unique_ptr<NhwcBatchNorm> layer(new NhwcBatchNorm(dnn, options));
  layer->compile_options_.deterministic = true;
  if (options.cta_launch_margin > 0)
    layer->compile_options_.sm_count = cores - options.cta_launch_margin;
  if (options.exchange) {
    ASSIGN_OR_RETURN(layer->sums_,
                     ExecutorAllocator(*target.executor)(
                         (2 * options.channels + 1) * sizeof(double)));
  }
  return layer;
}

absl::Status NhwcBatchNorm::BnFwdNhwc(const Call& call, DeviceAddressBase x,
                                      const Parameters& parameters,
                                      bool fuse_relu, DeviceAddressBase y) {
  return Translation(*this, call, x).Forward(parameters, {fuse_relu}, y);
}

absl::Status NhwcBatchNorm::BnFwdEvalNhwc(const Call& call, DeviceAddressBase x,
                                          const Parameters& parameters,
                                          bool fuse_relu, DeviceAddressBase y) {
  return Translation(*this, call, x).Evaluate(parameters, {fuse_relu}, y);
}

absl::Status NhwcBatchNorm::BnBwdNhwc(const Call& call, DeviceAddressBase x,
                                      DeviceAddressBase dy,
                                      const Parameters& parameters,
                                      bool fuse_relu,
                                      const Gradients& gradients) {
  return Translation(*this, call, x)
      .Backward(dy, parameters, {fuse_relu}, gradients);
}

absl::Status NhwcBatchNorm::BnAddReluFwdNhwc(const Call& call,
                                             DeviceAddressBase x,
                                             DeviceAddressBase z,
                                             const Parameters& parameters,
                                             DeviceAddressBase bitmask,
                                             DeviceAddressBase y) {
  return Translation(*this, call, x).Forward(parameters, {true, z, bitmask}, y);
}

absl::Status NhwcBatchNorm::BnAddReluFwdEvalNhwc(const Call& call,
                                                 DeviceAddressBase x,
                                                 DeviceAddressBase z,
                                                 const Parameters& parameters,
                                                 DeviceAddressBase y) {
  return Translation(*this, call, x).Evaluate(parameters, {true, z}, y);
}

absl::Status NhwcBatchNorm::BnAddReluBwdNhwc(
    const Call& call, DeviceAddressBase x, DeviceAddressBase dy,
    const Parameters& parameters, DeviceAddressBase bitmask,
    const Gradients& gradients, DeviceAddressBase dz) {
  return Translation(*this, call, x)
      .Backward(dy, parameters, {true, dz, bitmask}, gradients);
}

}  // namespace sednn::dnn
