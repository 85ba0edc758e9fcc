

#include "dnn/ops/pointwise.h"
#include "dnn/ops/random.h"
#include "dnn/ops/sequence/rnn.h"
#include "dnn/ops/sequence/unroll.h"
#include "dnn/ops/shape.h"

namespace sednn {
namespace {

struct Layer {
  RnnAttributes attributes;
  int64_t matrix_size;  // Of its parameters, which then have the biases.
  Value x;
  Value params;
  RnnOperands operands;
  Value kept;  // Of x.
};

}  // namespace

std::vector<Value> LayerByLayer(const RnnOp& op,
                                const std::vector<Value>& operands) {
  const std::vector<Value> in(operands.begin() + op.backward, operands.end());
  const RnnLayout layout = *op.Layout(in[RnnOp::kX].dims()[2]);
  const int64_t directions = op.directions();
  const auto states = [&](RnnOp::Slot slot, int64_t layer) {
    if (!in[slot]) return Value();
    const Dims& dims = in[slot].dims();
    return Slice(in[slot], {{layer * directions, 0, 0},
                            {(layer + 1) * directions, dims[1], dims[2]}});
  };
  const auto dropped = [&](Value x, Value kept) {
    return kept ? Convert(Select(kept, Widen(x) / (1 - op.dropout), 0),
                          x.dtype())
                : x;
  };

  std::vector<Layer> layers;
  std::vector<Value> h(op.layers);
  std::vector<Value> c(op.layers);
  Value x = in[RnnOp::kX];
  Value state = in[RnnOp::kState];
  for (int64_t i = 0; i < op.layers; ++i) {
    const RnnLayout::Layer& first = layout.layers[i * directions];
    const RnnLayout::Layer& last = layout.layers[(i + 1) * directions - 1];
    Layer& layer = layers.emplace_back(
        Layer{op, last.projection + op.hidden * op.cell - first.w});
    layer.attributes.layers = 1;
    layer.attributes.dropout = 0;
    layer.attributes.skip_input &= i == 0;
    if (i > 0) {
      const auto drawn = Apply(RandomOp{RandomOp::kBernoulli, x.dims()},
                               {state, 1 - op.dropout});
      layer.kept = drawn[0];
      state = drawn[1];
    }
    layer.x = dropped(x, layer.kept);
    layer.params =
        Concatenate({Columns(in[RnnOp::kParams], first.w, layer.matrix_size),
                     Columns(in[RnnOp::kParams], first.w_bias,
                             2 * directions * layout.gates * layout.width)},
                    0);
    layer.operands = {states(RnnOp::kH0, i), states(RnnOp::kC0, i),
                      in[RnnOp::kLengths]};
    const RnnResults results =
        Rnn(layer.x, layer.params, layer.attributes, layer.operands);
    x = results.y;
    h[i] = results.h;
    c[i] = results.c;
  }

  std::vector<Value> results = {x};
  if (op.backward) {
    std::vector<Value> parts(2 * op.layers);
    Value dy = operands[0];
    for (int64_t i = op.layers - 1; i >= 0; --i) {
      const Layer& layer = layers[i];
      const auto [dx, dparams, dh0, dc0] =
          RnnBackward({dy, states(RnnOp::kDh, i), states(RnnOp::kDc, i)},
                      layer.x, layer.params, layer.attributes, layer.operands);
      dy = dropped(dx, layer.kept);
      parts[i] = Columns(dparams, 0, layer.matrix_size);
      parts[op.layers + i] =
          Columns(dparams, layer.matrix_size,
                  dparams.type().elements() - layer.matrix_size);
      h[i] = dh0;
      c[i] = dc0;
    }
    results = {dy, Concatenate(parts, 0)};
  }
  results.push_back(Concatenate(h, 0));
  if (op.has_cell()) results.push_back(Concatenate(c, 0));
  if (!op.backward) results.push_back(state);
  return results;
}

}  // namespace sednn
