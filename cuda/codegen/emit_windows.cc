// The emitter's part for ops that slide a window.
#include <cmath>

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
    sizes.push_back(absl::StrFormat("Overlap<Int>(%s, %d, %d)", Text(start),
                                    op.window[i], x[i + 2]));
  }
  return absl::StrCat("(", absl::StrJoin(sizes, " * "), ")");
}

// Gives y, and remembers the indices.
Lanes Emitter::Pool(const Node& node, const PoolOp& op, const Index& index) {
  const TensorType& x = graph().type(node.operands[0]);
  const Lanes total =
      Accumulator(x.dtype, Varies(index), op.average ? 0 : -INFINITY);
  const Lanes chosen = {NewName("v"), total.varies};
  Line("Int ", chosen.name, chosen.varies ? "[kLanes];" : ";");
  Assign(chosen, "-1");
  const Affine tap = OpenLoop(Product(op.window));
  const auto [source, inside] =
      Tap(op.motion(), x.dims, index, Split(tap, op.window));
  const std::string term =
      EvaluateWhere(inside, node.operands[0], source).at_lane();
  if (op.average) {
    Assign(total,
           absl::StrCat(total.at_lane(), " + (", inside, " ? ", term, " : 0)"));
  } else {
    // y does not depend on the indices, which often have no use.
    const std::string wins = absl::StrFormat(
        "(%1$s) & (%2$s > %3$s | %2$s != %2$s)", inside, term, total.at_lane());
    Assign(chosen, absl::StrFormat("%1$s | (%2$s) & %3$s < 0 ? %4$s : %3$s",
                                   wins, inside, chosen.at_lane(), Text(tap)));
    Assign(total, absl::StrCat(wins, " ? ", term, " : ", total.at_lane()));
  }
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

// Visits only the windows that may reach the element, the earliest first.
Lanes Emitter::PoolBackward(const Node& node, const PoolBackwardOp& op,
                            const Index& index) {
  const TensorType& dy = graph().type(node.operands[0]);
  const Lanes total = Accumulator(dy.dtype, Varies(index), 0);
  Dims counts;
  for (size_t i = 0; i < op.window.size(); ++i)
    counts.push_back(CeilDiv(op.window[i], op.stride[i]));
  const Index turn = Split(OpenLoop(Product(counts)), counts);
  Index source = index;
  Affine tap;
  std::vector<std::string> conditions;
  for (size_t i = 0; i < counts.size(); ++i) {
    const auto [last, rest] =
        DivMod(index[i + 2] + op.padding[i], op.stride[i]);
    const Affine step = rest + Reversed(turn[i], counts[i]) * op.stride[i];
    source[i + 2] = last + turn[i] + (1 - counts[i]);
    conditions.push_back(Within(source[i + 2], 0, dy.dims[i + 2]));
    conditions.push_back(Within(step, 0, op.window[i]));
    tap = tap * op.window[i] + step;
  }
  source = Broadcasted(source, dy.dims);
  std::string counted = absl::StrJoin(conditions, " && ");
  std::string term = EvaluateWhere(counted, node.operands[0], source).at_lane();
  if (op.average) {
    absl::StrAppend(&term, " / ", Divisor(op, op.input, source));
  } else {
    const Lanes chosen = EvaluateWhere(counted, node.operands[1], source);
    counted =
        absl::StrCat("(", counted, ") & ", chosen.at_lane(), " == ", Text(tap));
  }
  Assign(total,
         absl::StrCat(total.at_lane(), " + (", counted, " ? ", term, " : 0)"));
  Close();
  return total;
}

}  // namespace sednn::gpu
