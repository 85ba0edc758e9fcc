// Recurrent networks. docs/sequences.md gives the mathematics.
#pragma once

#include <string>

#include "absl/strings/match.h"
#include "dnn/ops/constant.h"

namespace sednn {

// Where each matrix and bias lies among a network's parameters, in elements.
struct RnnLayout {
  // One direction of one layer. Each part holds all its gates.
  struct Layer {
    int64_t input_size = 0;  // 0 if it has no W.
    int64_t w = 0;
    int64_t r = 0;
    int64_t projection = 0;
    int64_t w_bias = 0;
    int64_t r_bias = 0;
  };

  int64_t gates = 0;
  int64_t width = 0;  // Of a gate.
  std::vector<Layer> layers;
  int64_t size = 0;
};

struct RnnAttributes {
  std::string mode = "lstm";
  int64_t hidden = 0;
  int64_t cell = 0;  // Above `hidden`, an LSTM projects its h. Else 0.
  int64_t layers = 1;
  bool bidirectional = false;
  bool skip_input = false;
  double dropout = 0;
  // In place of the operand `lengths`: cuDNN needs them when it is built.
  Dims fixed_lengths;
  // The size of what a forward leaves for its backward, in cuDNN's format.
  int64_t reserve_bytes = 0;

  int64_t directions() const { return bidirectional ? 2 : 1; }
  bool has_cell() const { return absl::EqualsIgnoreCase(mode, "lstm"); }
  // Checks the attributes.
  absl::StatusOr<RnnLayout> Layout(int64_t input_size) const;
};

struct RnnOp : RnnAttributes {
  // A backward's operands start with dy, and end with dh, dc, y and the
  // reserve.
  enum Slot : uint8_t {
    kX,
    kParams,
    kH0,
    kC0,
    kLengths,
    kState,
    kDh,
    kDc,
    kY,
    kReserve
  };

  bool backward = false;

  const OpInfo& Info() const;
  std::vector<Field> Fields();
  absl::StatusOr<Types> Infer(const OperandTypes& in);
  bool IsPrimitive() const { return reserve_bytes > 0; }
  std::vector<Value> Decompose(const std::vector<Value>& in) const;
  double Flops(const OperandTypes& in, const Types& out) const;
  std::optional<Range> ValidRange(int slot, const OperandTypes& in) const;
};

// What is unset is zeros, or for `lengths`, every step.
struct RnnOperands {
  Value h0;
  Value c0;
  Value lengths;
  Value state;
};

// A result that does not apply is unset.
struct RnnResults {
  Value y;
  Value h;
  Value c;
  Value next_state;
  Value reserve;
};
struct RnnGradients {
  Value dx;
  Value dparams;
  Value dh0;
  Value dc0;
};

// A network with dropout as networks of one layer without it, which cuDNN
// takes.
std::vector<Value> LayerByLayer(const RnnOp& op,
                                const std::vector<Value>& operands);

std::vector<Op> RnnOps();

RnnResults Rnn(Value x, Value params, const RnnAttributes& attributes,
               const RnnOperands& operands = {});
// `d` holds the gradients of y and, optionally, of h and c. With
// `reserve_bytes`, `forward` holds y and the reserve.
RnnGradients RnnBackward(const RnnResults& d, Value x, Value params,
                         const RnnAttributes& attributes,
                         const RnnOperands& operands = {},
                         const RnnResults& forward = {});

}  // namespace sednn
