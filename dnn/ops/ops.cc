#include "dnn/ops/ops.h"

#include "absl/strings/match.h"
#include "support/spelling.h"
#include "support/status.h"

namespace sednn {

absl::Span<const OpFamily> OpFamilies() {
  static const auto* const families = new std::vector<OpFamily>{
      {"Constants", "", ConstantOps()},
      {"Pointwise",
       "Operands broadcast as in NumPy. They are floats of 16 bits or more, "
       "except where noted; comparisons take any type. Integers are computed "
       "exactly in 64 bits, which wrap, and a narrower type then saturates.",
       PointwiseOps()},
      {"Shapes", "Of any type. A list has an entry per axis, or one for all.",
       ShapeOps()},
      {"Updates",
       "What falls outside x is dropped. Where y aliases x, only the updated "
       "elements are touched. On a GPU, a scatter takes fewer than 2^31 "
       "indices.",
       UpdateOps()},
      {"Reductions",
       "Of floats and, except for the softmaxes and where noted, of integers. "
       "These are reduced in 64 bits, which wrap, and a narrower type then "
       "saturates.",
       ReduceOps()},
      {"Running sums and counts", "", TallyOps()},
      {"Order",
       "Of floats, and of integers of 8 bits or more. Indices are i64. A sort "
       "takes NaN for the greatest number, and -0 for 0.",
       OrderOps()},
      {"Products", "", MatmulOps()},
      {"Convolutions",
       "A list has an entry per spatial axis, or one for all. Attributes "
       "always describe the forward pass. An axis that is shorter than the "
       "window, even with its padding, has size 0 in y, and the gradients are "
       "then zeros.",
       ConvOps()},
      {"Pooling", "Lists, attributes and short axes are as for convolutions.",
       PoolOps()},
      {"Resizing", "", ResizeOps()},
      {"Norms",
       "Parameters and statistics may be floats of any type. Statistics are "
       "given as f32, or f64 for f64.",
       NormOps()},
      {"Batch norm in parts", "x is [N, C, ...], and all else is [C].",
       SplitBatchNormOps()},
      {"Batch norm over a group",
       "[Kernels](kernels.md#groups) explains these.", GroupBatchNormOps()},
      {"Local response normalization", "", LrnOps()},
      {"Attention", "[Attention](attention.md) explains the options.",
       AttentionOps()},
      {"Recurrent networks",
       "[Sequences](sequences.md) explains these and CTC.", RnnOps()},
      {"Connectionist temporal classification", "", {CtcLossOp{}}},
      {"Block scaling", "", QuantizeOps()},
      {"Random numbers",
       "`state` is i64[2] on the device: a seed and an offset. The next state "
       "has the offset plus 1; alias it to `state`, and each replay draws "
       "anew. Every device draws the same bits.",
       RandomOps()},
  };
  return *families;
}

std::vector<Op> AllOps() {
  std::vector<Op> ops;
  for (const OpFamily& family : OpFamilies()) {
    ops.insert(ops.end(), family.ops.begin(), family.ops.end());
  }
  return ops;
}

absl::StatusOr<Op> FindOp(std::string_view name) {
  static const auto* const ops = new std::vector(AllOps());
  std::vector<std::string_view> known;
  for (const Op& op : *ops) {
    if (absl::EqualsIgnoreCase(op.name(), name)) return op;
    known.push_back(op.name());
  }
  return Invalid("unknown op \"%s\"%s", name, DidYouMean(name, known));
}

}  // namespace sednn
