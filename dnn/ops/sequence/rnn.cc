#include "dnn/ops/sequence/rnn.h"

#include <algorithm>
#include <utility>

#include "absl/strings/ascii.h"
#include "dnn/ops/checks.h"
#include "dnn/ops/sequence/unroll.h"
#include "support/status.h"

namespace sednn {
namespace {

constexpr int64_t kMaxWidth = 1 << 20;
constexpr int64_t kMaxLayers = 1024;

OpInfo RnnInfo(bool backward) {
  std::vector<OperandSpec> operands = {{"x"}, {"params"}};
  for (const std::string_view name : {"h0", "c0", "lengths", "state"})
    operands.push_back({name, OperandSpec::kOptional});
  if (!backward) {
    return {"rnn",
            OpKind::kAnchor,
            operands,
            "Runs x [T, N, I] through `layers` of `mode`, which is relu, tanh, "
            "lstm or gru. c is given only for an LSTM, and next_state only "
            "with `state`. With `reserve_bytes`, the reserve takes its place.",
            {"y", "h", "c", "next_state"}};
  }
  operands.insert(operands.begin(), {"dy"});
  for (const std::string_view name : {"dh", "dc", "y", "reserve"})
    operands.push_back({name, OperandSpec::kOptional});
  return {"rnn_backward",
          OpKind::kAnchor,
          operands,
          "The gradients, from the forward's operands and attributes. It runs "
          "the forward pass again, unless it has y and the reserve.",
          {"dx", "dparams", "dh0", "dc0"}};
}

}  // namespace

absl::StatusOr<RnnLayout> RnnAttributes::Layout(int64_t input_size) const {
  RnnLayout layout = {.gates = mode == "lstm"  ? 4
                               : mode == "gru" ? 3
                                               : 1,
                      .width = std::max(hidden, cell)};
  if (layout.gates == 1 && mode != "relu" && mode != "tanh")
    return Invalid("mode must be relu, tanh, lstm or gru, got %s", mode);
  if (hidden < 1 || input_size < 0 ||
      std::max(layout.width, input_size) > kMaxWidth || layers < 1 ||
      layers > kMaxLayers) {
    return Invalid(
        "hidden must be 1 or more, no width above %d, and layers in [1, %d]; "
        "got hidden=%d, cell=%d, layers=%d and %d inputs",
        kMaxWidth, kMaxLayers, hidden, cell, layers, input_size);
  }
  if (cell != 0 && (cell <= hidden || !has_cell()))
    return Invalid("cell must be 0, or in an LSTM above hidden=%d, got %d",
                   hidden, cell);
  if (skip_input && input_size != layout.width)
    return Invalid("skip_input needs %d inputs, got %d", layout.width,
                   input_size);
  if (!(dropout >= 0 && dropout < 1))
    return Invalid("dropout must lie in [0, 1), got %g", dropout);

  const auto take = [&](int64_t count) {
    return std::exchange(layout.size, layout.size + count);
  };
  const int64_t rows = layout.gates * layout.width;
  for (int64_t i = 0; i < layers * directions(); ++i) {
    const int64_t columns = i >= directions() ? hidden * directions()
                            : skip_input      ? 0
                                              : input_size;
    layout.layers.push_back({columns, take(rows * columns), take(rows * hidden),
                             take(hidden * cell)});
  }
  for (RnnLayout::Layer& layer : layout.layers) {
    layer.w_bias = take(rows);
    layer.r_bias = take(rows);
  }
  return layout;
}

const OpInfo& RnnOp::Info() const {
  static const OpInfo infos[] = {RnnInfo(false), RnnInfo(true)};
  return infos[backward];
}

std::vector<Field> RnnOp::Fields() {
  return {{"hidden", &hidden, Field::kRequired},
          {"mode", &mode},
          {"cell", &cell},
          {"layers", &layers},
          {"bidirectional", &bidirectional},
          {"skip_input", &skip_input},
          {"dropout", &dropout},
          {"fixed_lengths", &fixed_lengths, "none"},
          {"reserve_bytes", &reserve_bytes}};
}

absl::StatusOr<Types> RnnOp::Infer(const OperandTypes& in) {
  const auto has = [&](Slot slot) {
    return (backward || slot < kDh) && in.has(slot + backward);
  };
  const auto type = [&](Slot slot) { return in[slot + backward]; };
  const TensorType x = type(kX);
  RETURN_IF_ERROR(CheckFloat("x", x));
  if (x.rank() != 3)
    return Invalid("x must be [steps, batch, inputs], got %v", x);
  absl::AsciiStrToLower(&mode);
  ASSIGN_OR_RETURN(const RnnLayout layout, Layout(x.dims[2]));
  RETURN_IF_ERROR(CheckUnrollable(static_cast<double>(x.dims[0]) *
                                  static_cast<double>(layout.layers.size())));

  const int64_t batch = x.dims[1];
  const TensorType y = {x.dtype, {x.dims[0], batch, hidden * directions()}};
  const TensorType h = {x.dtype, {layers * directions(), batch, hidden}};
  const TensorType c = {x.dtype, {layers * directions(), batch, layout.width}};
  const TensorType params = {x.dtype, {layout.size}};
  const TensorType state = {kI64, {2}};
  const TensorType reserve = {kU8, {reserve_bytes}};
  if (backward && in[0] != y) return Invalid("dy must be %v, got %v", y, in[0]);
  for (const auto& [slot, wanted] : {std::pair(kParams, params),
                                     {kH0, h},
                                     {kC0, c},
                                     {kState, state},
                                     {kDh, h},
                                     {kDc, c},
                                     {kY, y},
                                     {kReserve, reserve}}) {
    if (has(slot) && type(slot) != wanted)
      return Invalid("%s must be %v, got %v",
                     Info().operands[slot + backward].name, wanted, type(slot));
  }
  if (!has_cell() && (has(kC0) || has(kDc)))
    return Invalid("only an LSTM has a cell state");
  if (has(kLengths)) {
    RETURN_IF_ERROR(CheckInteger("lengths", type(kLengths)));
    RETURN_IF_ERROR(CheckDims("lengths", type(kLengths), {batch}));
  }
  if ((dropout > 0) != has(kState))
    return Invalid("dropout and state need each other");

  if (!fixed_lengths.empty()) {
    if (has(kLengths))
      return Invalid("give lengths or fixed_lengths, not both");
    if (std::ssize(fixed_lengths) != batch ||
        std::ranges::min(fixed_lengths) < 0 ||
        std::ranges::max(fixed_lengths) > x.dims[0])
      return Invalid("fixed_lengths must be %d sizes in [0, %d]", batch,
                     x.dims[0]);
  }
  if (reserve_bytes < 0 ||
      (reserve_bytes > 0 && (has(kState) || x.elements() == 0)))
    return Invalid(
        "reserve_bytes must be 0, or positive for a network with elements and "
        "no dropout");
  if (backward && (has(kY) != IsPrimitive() || has(kReserve) != IsPrimitive()))
    return Invalid("y, reserve and reserve_bytes come together");

  Types results = backward ? Types{x, params, h} : Types{y, h};
  if (has_cell()) results.push_back(c);
  if (!backward && has(kState)) results.push_back(state);
  if (!backward && IsPrimitive()) results.push_back(reserve);
  return results;
}

double RnnOp::Flops(const OperandTypes& in, const Types&) const {
  const Dims& x = in[kX + backward].dims;
  return (!backward       ? 2
          : IsPrimitive() ? 4
                          : 6) *
         static_cast<double>(x[0] * x[1]) *
         static_cast<double>(in[kParams + backward].elements());
}

std::optional<Range> RnnOp::ValidRange(int slot, const OperandTypes& in) const {
  const TensorType& x = in[kX + backward];
  if (slot == kLengths + backward)
    return Range{0, static_cast<double>(x.dims[0])};
  if (slot == kParams + backward)
    return WeightRange(x.dtype, x.dims[2] + 2 * std::max(hidden, cell));
  return std::nullopt;
}

std::vector<Op> RnnOps() { return {RnnOp{}, RnnOp{{}, /*backward=*/true}}; }

RnnResults Rnn(Value x, Value params, const RnnAttributes& attributes,
               const RnnOperands& operands) {
  const auto& [h0, c0, lengths, state] = operands;
  const std::vector<Value> all =
      Apply(RnnOp{attributes}, {x, params, h0, c0, lengths, state});
  return {all[0], all[1], attributes.has_cell() ? all[2] : Value(),
          state ? all.back() : Value(),
          attributes.reserve_bytes > 0 ? all.back() : Value()};
}

RnnGradients RnnBackward(const RnnResults& d, Value x, Value params,
                         const RnnAttributes& attributes,
                         const RnnOperands& operands,
                         const RnnResults& forward) {
  const auto& [h0, c0, lengths, state] = operands;
  const std::vector<Value> all = Apply(RnnOp{attributes, /*backward=*/true},
                                       {d.y, x, params, h0, c0, lengths, state,
                                        d.h, d.c, forward.y, forward.reserve});
  return {all[0], all[1], all[2], attributes.has_cell() ? all[3] : Value()};
}

}  // namespace sednn
