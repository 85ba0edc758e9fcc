// A recurrent network, unrolled, in the accumulator type.
#include <ranges>

#include "dnn/ops/matmul.h"
#include "dnn/ops/pointwise.h"
#include "dnn/ops/reduce.h"
#include "dnn/ops/sequence/rnn.h"
#include "dnn/ops/sequence/unroll.h"
#include "dnn/ops/shape.h"

namespace sednn {
namespace {

Value Sigmoid(Value x) { return Pointwise("sigmoid", {x}); }
Value Tanh(Value x) { return Pointwise("tanh", {x}); }
Value Transposed(Value matrix) { return Transpose(matrix, {1, 0}); }

// [T, N, size] as [T N, size].
Value Tokens(Value x) {
  return x.dims().empty()
             ? x
             : Reshape(x, {x.dims()[0] * x.dims()[1], x.dims()[2]});
}

struct State {
  Value h;
  Value c;  // Of an LSTM.
};

// One direction of one layer. Its forward pass keeps what the backward needs.
class Pass {
 public:
  // `within` is unset if every sample has every step.
  Pass(const RnnOp& op, const RnnLayout& layout, int64_t index, Value params,
       Value within)
      : op_(op),
        place_(layout.layers[index]),
        gates_(layout.gates),
        width_(layout.width),
        reversed_(index % op.directions() == 1),
        skips_input_(op.skip_input && index < op.directions()),
        params_(params),
        within_(within) {}

  // Gives y, and leaves the last state in `state`.
  Value Forward(Value x, State& state) {
    x_ = x;
    const Value inputs = (skips_input_ ? Concatenate(std::vector(gates_, x), 2)
                                       : Matmul(x, Transposed(W()))) +
                         Columns(params_, place_.w_bias, rows());
    const Value r = Transposed(R());
    const Value r_bias = Columns(params_, place_.r_bias, rows());
    steps_.resize(x.dims().empty() ? 0 : x.dims()[0]);
    std::vector<Value> y(steps_.size());
    for (const int64_t t : Order()) {
      Step& step = steps_[t];
      step.before = state;
      Advance(AtTime(inputs, t), Matmul(state.h, r) + r_bias, step);
      y[t] = Where(t, step.after.h, 0);
      state = {Where(t, step.after.h, state.h),
               Where(t, step.after.c, state.c)};
    }
    return StackOverTime(y, state.h);
  }

  struct Gradients {
    Value x;
    std::vector<Value> matrices;  // Flat, in the order of the parameters.
    std::vector<Value> biases;
  };

  // Takes the gradient of the last state in `d`, and leaves that of the first.
  Gradients Backward(Value dy, State& d) const {
    std::vector<Value> of_inputs(steps_.size());
    std::vector<Value> of_recurrent(steps_.size());
    std::vector<Value> of_h(steps_.size());
    const Value r = R();
    const Dims order = Order();
    for (const int64_t t : std::views::reverse(order)) {
      of_h[t] = Where(t, d.h + AtTime(dy, t), 0);
      const Slopes slopes = Retreat(steps_[t], {of_h[t], d.c});
      of_inputs[t] = Where(t, slopes.inputs, 0);
      of_recurrent[t] = Where(t, slopes.recurrent, 0);
      const Value dh = Matmul(of_recurrent[t], r);
      d = {Where(t, slopes.before.h ? dh + slopes.before.h : dh, d.h),
           Where(t, slopes.before.c, d.c)};
    }

    const auto wide = [&](int64_t size) {
      return Constant(*dy.builder(), 0, dy.dtype(),
                      {d.h.dims().empty() ? 0 : d.h.dims()[0], size});
    };
    const auto kept = [&](auto member, int64_t size) {
      std::vector<Value> parts;
      parts.reserve(steps_.size());
      for (int64_t t = 0; t < std::ssize(steps_); ++t)
        parts.push_back(Where(t, member(steps_[t]), 0));
      return StackOverTime(parts, wide(size));
    };
    const auto outer = [](Value left, Value right) {
      const Value sum = Matmul(Transposed(Tokens(left)), Tokens(right));
      return Reshape(sum, {sum.type().elements()});
    };
    const Value inputs = StackOverTime(of_inputs, wide(rows()));
    const Value recurrent = StackOverTime(of_recurrent, wide(rows()));
    Gradients gradients = {.biases = {ReduceSum(inputs, {{0, 1}}),
                                      ReduceSum(recurrent, {{0, 1}})}};
    if (skips_input_) {
      gradients.x = Gate(inputs, 0);
      for (int64_t gate = 1; gate < gates_; ++gate)
        gradients.x = gradients.x + Gate(inputs, gate);
    } else {
      gradients.x = Matmul(inputs, W());
      gradients.matrices.push_back(outer(inputs, x_));
    }
    gradients.matrices.push_back(outer(
        recurrent,
        kept([](const Step& step) { return step.before.h; }, op_.hidden)));
    if (op_.cell > 0)
      gradients.matrices.push_back(outer(
          StackOverTime(of_h, d.h),
          kept([](const Step& step) { return step.unprojected; }, width_)));
    return gradients;
  }

 private:
  struct Step {
    State before;
    State after;
    std::vector<Value> gates;   // After their activations.
    Value unprojected;          // Of an LSTM.
    Value recurrent_candidate;  // Of a GRU.
  };
  struct Slopes {
    Value inputs;
    Value recurrent;
    State before;  // Apart from what passes through R.
  };

  int64_t rows() const { return gates_ * width_; }
  Value Matrix(int64_t start, int64_t height, int64_t width) const {
    return Reshape(Columns(params_, start, height * width), {height, width});
  }
  Value W() const { return Matrix(place_.w, rows(), place_.input_size); }
  Value R() const { return Matrix(place_.r, rows(), op_.hidden); }
  Value Projection() const {
    return Matrix(place_.projection, op_.hidden, width_);
  }
  Value Gate(Value all, int64_t gate) const {
    return Columns(all, gate * width_, width_);
  }

  Dims Order() const {
    Dims order(steps_.size());
    for (int64_t t = 0; t < std::ssize(order); ++t)
      order[reversed_ ? order.size() - 1 - t : t] = t;
    return order;
  }

  Value Where(int64_t t, Value inside, const Operand& outside) const {
    return within_ && inside ? Select(AtTime(within_, t), inside, outside)
                             : inside;
  }

  void Advance(Value inputs, Value recurrent, Step& step) const {
    const auto sum = [&](int64_t gate) {
      return Gate(inputs, gate) + Gate(recurrent, gate);
    };
    if (op_.mode == "lstm") {
      const auto& g = step.gates = {Sigmoid(sum(0)), Sigmoid(sum(1)),
                                    Tanh(sum(2)), Sigmoid(sum(3))};
      step.after.c = g[1] * step.before.c + g[0] * g[2];
      step.unprojected = g[3] * Tanh(step.after.c);
      step.after.h = op_.cell > 0
                         ? Matmul(step.unprojected, Transposed(Projection()))
                         : step.unprojected;
    } else if (op_.mode == "gru") {
      step.gates = {Sigmoid(sum(0)), Sigmoid(sum(1))};
      step.recurrent_candidate = Gate(recurrent, 2);
      step.gates.push_back(
          Tanh(Gate(inputs, 2) + step.gates[0] * step.recurrent_candidate));
      step.after.h =
          (1 - step.gates[1]) * step.gates[2] + step.gates[1] * step.before.h;
    } else {
      step.after.h = Pointwise(op_.mode, {inputs + recurrent});
    }
  }

  Slopes Retreat(const Step& step, const State& d) const {
    const auto through_sigmoid = [](Value dy, Value y) {
      return dy * y * (1 - y);
    };
    const auto through_tanh = [](Value dy, Value y) {
      return dy * (1 - y * y);
    };
    const std::vector<Value>& g = step.gates;
    if (op_.mode == "lstm") {
      const Value dh = op_.cell > 0 ? Matmul(d.h, Projection()) : d.h;
      const Value squashed = Tanh(step.after.c);
      const Value dc = d.c + through_tanh(dh * g[3], squashed);
      const Value all = Concatenate(
          {through_sigmoid(dc * g[2], g[0]),
           through_sigmoid(dc * step.before.c, g[1]),
           through_tanh(dc * g[0], g[2]), through_sigmoid(dh * squashed, g[3])},
          1);
      return {all, all, {.c = dc * g[1]}};
    }
    if (op_.mode == "gru") {
      const Value candidate = through_tanh(d.h * (1 - g[1]), g[2]);
      const Value reset =
          through_sigmoid(candidate * step.recurrent_candidate, g[0]);
      const Value update = through_sigmoid(d.h * (step.before.h - g[2]), g[1]);
      return {Concatenate({reset, update, candidate}, 1),
              Concatenate({reset, update, candidate * g[0]}, 1),
              {.h = d.h * g[1]}};
    }
    const Value all = op_.mode == "relu"
                          ? Pointwise("relu_backward", {d.h, step.after.h})
                          : through_tanh(d.h, step.after.h);
    return {all, all};
  }

  const RnnOp& op_;
  RnnLayout::Layer place_;
  int64_t gates_;
  int64_t width_;
  bool reversed_;
  bool skips_input_;
  Value params_;
  Value within_;
  Value x_;
  std::vector<Step> steps_;
};

class Network {
 public:
  // `in` goes by `RnnOp::Slot`.
  Network(const RnnOp& op, std::vector<Value> in)
      : op_(op),
        in_(std::move(in)),
        x_(in_[RnnOp::kX].type()),
        layout_(*op.Layout(x_.dims[2])) {}

  std::vector<Value> Forward() {
    const Value lengths = Lengths();
    const Value within = lengths ? WithinLengths(lengths, x_.dims[0]) : Value();
    const Value params = Widen(in_[RnnOp::kParams]);
    Value x = Widen(in_[RnnOp::kX]);
    if (within) x = Select(within, x, 0);
    std::vector<State> last;
    for (int64_t layer = 0; layer < op_.layers; ++layer) {
      std::vector<Value> halves;
      for (int64_t direction = 0; direction < op_.directions(); ++direction) {
        const int64_t index = std::ssize(passes_);
        last.push_back(Given(RnnOp::kH0, RnnOp::kC0, index));
        halves.push_back(
            passes_.emplace_back(op_, layout_, index, params, within)
                .Forward(x, last.back()));
      }
      x = Concatenate(halves, 2);
    }
    return WithStates({x}, last);
  }

  // After `Forward`.
  std::vector<Value> Backward(Value dy) const {
    dy = Widen(dy);
    std::vector<State> first(passes_.size());
    std::vector<Pass::Gradients> all(passes_.size());
    for (int64_t layer = op_.layers - 1; layer >= 0; --layer) {
      const int64_t index = layer * op_.directions();
      for (int64_t i = index; i < index + op_.directions(); ++i) {
        first[i] = Given(RnnOp::kDh, RnnOp::kDc, i);
        all[i] = passes_[i].Backward(
            Columns(dy, (i - index) * op_.hidden, op_.hidden), first[i]);
      }
      dy = op_.bidirectional ? all[index].x + all[index + 1].x : all[index].x;
    }
    std::vector<Value> matrices;
    std::vector<Value> biases;
    for (const Pass::Gradients& gradients : all) {
      matrices.push_back(Concatenate(gradients.matrices, 0));
      biases.push_back(Concatenate(gradients.biases, 0));
    }
    return WithStates(
        {dy,
         Concatenate({Concatenate(matrices, 0), Concatenate(biases, 0)}, 0)},
        first);
  }

 private:
  State Given(RnnOp::Slot h, RnnOp::Slot c, int64_t index) const {
    const auto part = [&](Value all, int64_t size) {
      return all ? Widen(AtTime(all, index))
                 : Constant(*in_[0].builder(), 0, AccumulatorType(x_.dtype),
                            {x_.dims[1], size});
    };
    return {part(in_[h], op_.hidden),
            op_.has_cell() ? part(in_[c], layout_.width) : Value()};
  }

  std::vector<Value> WithStates(std::vector<Value> results,
                                const std::vector<State>& states) const {
    for (const auto member : {&State::h, &State::c}) {
      std::vector<Value> parts;
      parts.reserve(states.size());
      for (const State& state : states) parts.push_back(state.*member);
      if (parts[0]) results.push_back(StackOverTime(parts, parts[0]));
    }
    for (Value& result : results) result = Convert(result, x_.dtype);
    return results;
  }

  Value Lengths() const {
    std::vector<Value> parts;
    parts.reserve(op_.fixed_lengths.size());
    for (const int64_t length : op_.fixed_lengths)
      parts.push_back(
          Constant(*in_[0].builder(), static_cast<double>(length), kI32, {1}));
    return parts.empty() ? in_[RnnOp::kLengths] : Concatenate(parts, 0);
  }

  const RnnOp& op_;
  std::vector<Value> in_;
  TensorType x_;
  RnnLayout layout_;

  std::vector<Pass> passes_;
};

}  // namespace

std::vector<Value> RnnOp::Decompose(const std::vector<Value>& in) const {
  if (dropout > 0) return LayerByLayer(*this, in);
  Network network(*this, {in.begin() + backward, in.end()});
  std::vector<Value> results = network.Forward();
  return backward ? network.Backward(in[0]) : results;
}

}  // namespace sednn
