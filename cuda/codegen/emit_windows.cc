// The emitter's part for ops that slide a window.
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "cuda/codegen/emitter.h"
#include "support/math.h"

namespace sednn::gpu {

Emitter::Reached Emitter::Tap(const Window& window, const Dims& x, Index output,
                              const Index& tap) {
  std::vector<std::string> inside;
  for (size_t i = 0; i < tap.size(); ++i) {
    const Affine step = window.flip ? Reversed(tap[i], window.taps[i]) : tap[i];
    Affine& at = output[i + 2];
    at = at * window.stride[i] + step * window.dilation[i] + -window.padding[i];
    inside.push_back(Within(at, 0, x[i + 2]));
  }
  return {Broadcasted(output, x), absl::StrJoin(inside, " && ")};
}

// Solves input = output * stride + step * dilation - padding. Steps count from
// the window's end, and whole strides are added, to keep all terms positive.
Emitter::Reached Emitter::TapBack(const Window& window, const Dims& y,
                                  Index input, const Index& tap) {
  std::vector<std::string> inside;
  for (size_t i = 0; i < tap.size(); ++i) {
    const Affine step = window.flip ? tap[i] : Reversed(tap[i], window.taps[i]);
    const int64_t reach = (window.taps[i] - 1) * window.dilation[i];
    const int64_t added = CeilDiv(reach, window.stride[i]);
    Affine& at = input[i + 2];
    const auto [quotient, rest] =
        DivMod(at + step * window.dilation[i] +
                   (window.padding[i] - reach + added * window.stride[i]),
               window.stride[i]);
    at = quotient + -added;
    inside.push_back(Within(rest, 0, 1));
    inside.push_back(Within(at, 0, y[i + 2]));
  }
  return {input, absl::StrJoin(inside, " && ")};
}

std::string Emitter::Divisor(const Pooling& op, const Dims& x,
                             const Index& output) {
  if (op.include_padding) return absl::StrCat(Product(op.window));
  std::vector<std::string> sizes;
  for (size_t i = 0; i < op.window.size(); ++i) {
    const Affine start = output[i + 2] * op.stride[i] + -op.padding[i];
    sizes.push_back(absl::StrFormat("Overlap(%s, %d, %d)", Text(start),
                                    op.window[i], x[i + 2]));
  }
  return absl::StrCat("(", absl::StrJoin(sizes, " * "), ")");
}

// Gives y, and remembers the indices.
Lanes Emitter::Pool(const Node& node, const PoolOp& op, const Index& index) {
  const TensorType& x = graph().type(node.operands[0]);
  const Lanes total = Accumulator(x.dtype, Varies(index), 0);
  const Lanes chosen = {NewName("v"), total.varies};
  Line("Int ", chosen.name, chosen.varies ? "[kLanes];" : ";");
  Assign(chosen, "-1");
  const Affine tap = OpenLoop(Product(op.window));
  const auto [source, inside] =
      Tap(op.motion(), x.dims, index, Split(tap, op.window));
  Open(absl::StrCat("if (", inside, ")"));
  const std::string term = Evaluate(node.operands[0], source).at_lane();
  if (op.average) {
    Assign(total, absl::StrCat(total.at_lane(), " + ", term));
  } else {
    Line(total.varies ? "EACH_LANE " : "",
         absl::StrFormat("if (%3$s < 0 || !(%1$s <= %2$s || %2$s != %2$s)) "
                         "%2$s = %1$s, %3$s = %4$s;",
                         term, total.at_lane(), chosen.at_lane(), Text(tap)));
  }
  Close();
  Close();
  if (op.average) {
    Assign(total,
           absl::StrCat(total.at_lane(), " / ", Divisor(op, x.dims, index)));
  } else {
    Remember(node.results[1], index,
             Define(kI64, chosen.varies, chosen.at_lane()));
    Remember(node.results[0], index, total);
  }
  return total;
}

Lanes Emitter::PoolBackward(const Node& node, const PoolBackwardOp& op,
                            const Index& index) {
  const TensorType& dy = graph().type(node.operands[0]);
  const Lanes total = Accumulator(dy.dtype, Varies(index), 0);
  const Affine tap = OpenLoop(Product(op.window));
  const auto [window, inside] =
      TapBack(op.motion(), dy.dims, index, Split(tap, op.window));
  Open(absl::StrCat("if (", inside, ")"));
  const Index source = Broadcasted(window, dy.dims);
  std::string term = Evaluate(node.operands[0], source).at_lane();
  term = op.average
             ? absl::StrCat(term, " / ", Divisor(op, op.input, source))
             : absl::StrCat("(", Evaluate(node.operands[1], source).at_lane(),
                            " == ", Text(tap), " ? ", term, " : 0)");
  Assign(total, absl::StrCat(total.at_lane(), " + ", term));
  Close();
  Close();
  return total;
}

}  // namespace sednn::gpu
