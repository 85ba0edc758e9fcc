#include "dnn/ops/matmul.h"

#include <algorithm>

#include "dnn/ops/attention/packing.h"
#include "dnn/ops/checks.h"
#include "dnn/ops/pointwise.h"
#include "dnn/ops/shape.h"
#include "dnn/ops/update.h"
#include "support/math.h"
#include "support/status.h"

namespace sednn {
namespace {

constexpr auto kOptional = OperandSpec::kOptional;

enum MatmulSlot : uint8_t { kA, kB, kRows, kColumns, kDepth };
enum GroupedSlot : uint8_t { kTokens, kWeights, kOffsets, kIndices, kSlots };

OpInfo AsShorthand(OpInfo info) {
  info.kind = OpKind::kShorthand;
  return info;
}

absl::Status CheckDepth(const TensorType& a, const TensorType& b) {
  if (a.dims.back() == b.dims.end()[-2]) return absl::OkStatus();
  return Invalid("a has %d columns but b has %d rows; a is %v and b is %v",
                 a.dims.back(), b.dims.end()[-2], a, b);
}

// x, with `fill` from each matrix's `size` on along `axis`, which is -1 or -2.
Value Truncate(Value x, int64_t axis, Value size, double fill) {
  if (!size) return x;
  if (x.dims().empty()) return x;  // The builder has failed.
  Dims places = {1, 1};
  places.end()[axis] = x.dims().end()[axis];
  Dims per_matrix = size.dims();
  per_matrix.insert(per_matrix.end(), {1, 1});
  const Value place = Iota(*x.builder(), {places, axis, kI64});
  const Value end = Reshape(Convert(size, kI64), per_matrix);
  return Select(Pointwise("cmp_lt", {place, end}), x, fill);
}

}  // namespace

const OpInfo& MatmulOp::Info() const {
  static const OpInfo plain = {
      "matmul",
      OpKind::kAnchor,
      {{"a"},
       {"b"},
       {"rows", kOptional},
       {"columns", kOptional},
       {"depth", kOptional}},
      "[..., M, K] times [..., K, N]; batch axes broadcast. The operands share "
      "a type, or are both FP8. `type` is the result's: their own by default, "
      "or f32 for f16 and bf16; i32 for i8; and for FP8, f32 by default, f16 "
      "or bf16. For a mixed product, `convert` an operand. `rows`, `columns` "
      "and `depth` are integers that broadcast to the batch, and shrink each "
      "matrix's M, N and K: what lies beyond is not used, and the result holds "
      "`padding` there."};
  static const OpInfo shorthand = AsShorthand(plain);
  return sized ? shorthand : plain;
}

absl::StatusOr<Types> MatmulOp::Infer(const OperandTypes& in) {
  const TensorType& a = in[kA];
  const TensorType& b = in[kB];
  RETURN_IF_ERROR(ResolveProductType(a, b, type));
  if (a.rank() < 2 || b.rank() < 2) {
    return Invalid("operands need rank 2 or more, got %v and %v", a, b);
  }
  RETURN_IF_ERROR(CheckDepth(a, b));
  TensorType result = {type.value_or(kF32)};
  ASSIGN_OR_RETURN(
      result.dims,
      WithContext("batch axes",
                  BroadcastDims({a.dims.begin(), a.dims.end() - 2},
                                {b.dims.begin(), b.dims.end() - 2})));
  sized = false;
  for (const int slot : {kRows, kColumns, kDepth}) {
    if (!in.has(slot)) continue;
    sized = true;
    const std::string_view name = Info().operands[slot].name;
    RETURN_IF_ERROR(CheckInteger(name, in[slot]));
    if (BroadcastDims(in[slot].dims, result.dims).value_or(Dims{-1}) !=
        result.dims) {
      return Invalid("%s %v must broadcast to the batch %s", name, in[slot],
                     ToString(result.dims));
    }
  }
  if (padding != 0 && !in.has(kRows) && !in.has(kColumns)) {
    return Invalid("padding needs rows or columns");
  }
  RETURN_IF_ERROR(ConstantOp{padding, result.dtype}.Infer({}).status());
  result.dims.insert(result.dims.end(), {a.dims.end()[-2], b.dims.back()});
  return Types{result};
}

std::vector<Value> MatmulOp::Decompose(const std::vector<Value>& in) const {
  const Value a = Truncate(in[kA], -1, in[kDepth], 0);
  const Value b = Truncate(in[kB], -2, in[kDepth], 0);
  const Value rows = Truncate(Matmul(a, b, {type}), -2, in[kRows], padding);
  return {Truncate(rows, -1, in[kColumns], padding)};
}

double MatmulOp::Flops(const OperandTypes& in, const Types& out) const {
  return 2 * static_cast<double>(out[0].elements()) *
         static_cast<double>(in[0].dims.back());
}

std::optional<Range> MatmulOp::ValidRange(int operand,
                                          const OperandTypes& in) const {
  const int64_t depth = in[kA].dims.back();
  if (operand == kA) return std::nullopt;
  if (operand == kB) return WeightRange(in[kB].dtype, depth);
  const int64_t sizes[] = {in[kA].dims.end()[-2], in[kB].dims.back(), depth};
  return Range{0, static_cast<double>(sizes[operand - kRows])};
}

const OpInfo& GroupedMatmulOp::Info() const {
  static const OpInfo plain = {
      "grouped_matmul",
      OpKind::kAnchor,
      {{"tokens"},
       {"weights"},
       {"offsets", OperandSpec::kControl},
       {"indices", kOptional},
       {"slots", kOptional}},
      "The product of a mixture of experts: tokens [T, K] by weights [E, K, "
      "N]. `offsets` [G] ascend from 0 and give each group's first row; the "
      "last group runs to the end. Group g uses expert g mod E. With `indices` "
      "[rows], row i reads token indices[i]. With `slots` too, both [T], row i "
      "reads token i and is written to row indices[i] top_k + slots[i]; rows "
      "that get nothing are 0."};
  static const OpInfo shorthand = AsShorthand(plain);
  return indexed ? shorthand : plain;
}

absl::StatusOr<Types> GroupedMatmulOp::Infer(const OperandTypes& in) {
  const TensorType& tokens = in[kTokens];
  const TensorType& weights = in[kWeights];
  RETURN_IF_ERROR(ResolveProductType(tokens, weights, type));
  if (tokens.rank() != 2 || weights.rank() != 3 || weights.dims[0] == 0) {
    return Invalid(
        "needs tokens [T, K] and weights [E, K, N] with E > 0, got %v and %v",
        tokens, weights);
  }
  RETURN_IF_ERROR(CheckDepth(tokens, weights));
  indexed = in.has(kIndices);
  for (const int slot : {kOffsets, kIndices, kSlots}) {
    if (!in.has(slot)) continue;
    const std::string_view name = Info().operands[slot].name;
    const bool per_token = slot != kOffsets && in.has(kSlots);
    RETURN_IF_ERROR(CheckInteger(name, in[slot]));
    RETURN_IF_ERROR(CheckDims(
        name, in[slot], {per_token ? tokens.dims[0] : in[slot].elements()}));
  }
  if (in.has(kSlots) ? !indexed || top_k < 1 || top_k > kMaxElements
                     : top_k != 1) {
    return Invalid(
        "slots need indices, and top_k, which is in [1, 2^48], needs slots");
  }
  const int64_t rows = in[indexed ? kIndices : kTokens].dims[0];
  return Types{{type.value_or(kF32), {rows, weights.dims[2]}}};
}

std::vector<Value> GroupedMatmulOp::Decompose(
    const std::vector<Value>& in) const {
  const Value tokens =
      in[kSlots] ? in[kTokens] : Gather(in[kTokens], in[kIndices]);
  const Value y = GroupedMatmul(tokens, in[kWeights], in[kOffsets], {type});
  if (!in[kSlots]) return {y};
  const Value first = Convert(in[kIndices], kI64) * static_cast<double>(top_k);
  const Value zeros = Constant(*y.builder(), 0, y.dtype(), y.dims());
  return {Scatter(zeros, first + Convert(in[kSlots], kI64), y)};
}

std::optional<Range> GroupedMatmulOp::ValidRange(int operand,
                                                 const OperandTypes& in) const {
  const auto below = [](int64_t n) {
    return Range{0, static_cast<double>(n - 1)};
  };
  const Dims& tokens = in[kTokens].dims;
  if (operand == kWeights) return WeightRange(in[kWeights].dtype, tokens[1]);
  if (operand == kIndices) return below(tokens[0] / top_k);
  if (operand == kSlots) return below(top_k);
  if (operand != kOffsets) return std::nullopt;
  return Range{0, static_cast<double>(in[indexed ? kIndices : kTokens].dims[0]),
               /*ascending=*/true};
}

const OpInfo& GroupedMatmulWgradOp::Info() {
  static const OpInfo info = {
      "grouped_matmul_wgrad",
      OpKind::kAnchor,
      {{"tokens"}, {"dy"}, {"offsets", OperandSpec::kControl}},
      "Its gradient in the weights, [G, K, N]: each group's tokensᵀ dy. The "
      "gradient in the tokens is a `grouped_matmul` by the transposed weights. "
      "With `has_end`, one more offset ends the last group, and later tokens "
      "are not used.",
      {"dweights"}};
  return info;
}

absl::StatusOr<Types> GroupedMatmulWgradOp::Infer(const OperandTypes& in) {
  const TensorType& tokens = in[0];
  const TensorType& dy = in[1];
  RETURN_IF_ERROR(ResolveProductType(tokens, dy, type));
  if (tokens.rank() != 2 || dy.rank() != 2 || tokens.dims[0] != dy.dims[0] ||
      tokens.dims[0] > INT32_MAX / 4) {
    return Invalid(
        "needs tokens [T, K] and dy [T, N] with T below 2^29, got %v and %v",
        tokens, dy);
  }
  const int64_t offsets = in[kOffsets].elements();
  RETURN_IF_ERROR(CheckInteger("offsets", in[kOffsets]));
  RETURN_IF_ERROR(CheckDims("offsets", in[kOffsets], {offsets}));
  const int64_t groups = offsets - has_end;
  if (groups < 1) return Invalid("needs an offset for one group or more");
  return Types{{type.value_or(kF32), {groups, tokens.dims[1], dy.dims[1]}}};
}

// Cuts the tokens at each group's start, and into as many chunks as there are
// groups. Every part then fits in a chunk, so two batched products do it all,
// with twice the least work.
std::vector<Value> GroupedMatmulWgradOp::Decompose(
    const std::vector<Value>& in) const {
  GraphBuilder& b = *in[0].builder();
  const int64_t count = in[0].dims()[0];
  const int64_t groups = in[kOffsets].dims()[0];
  const int64_t chunk = std::max<int64_t>(CeilDiv(count, groups), 1);
  const DType result = type.value_or(kF32);
  // From each start to its end, or to that of its chunk.
  const auto products = [&](Value starts, Value ends) {
    const Value start = Reshape(starts, {groups, 1});
    const Value end = Pointwise(
        "min", {Reshape(ends, {groups, 1}), (start / chunk + 1) * chunk});
    const Value row = start + Iota(b, {{1, chunk}, 1});
    const Value rows = Select(Pointwise("cmp_lt", {row, end}), row, -1);
    return Matmul(Transpose(Gather(in[0], rows), {0, 2, 1}),
                  Gather(in[1], rows),
                  {IsFloat(result) ? AccumulatorType(result) : result});
  };
  const Value starts =
      Pointwise("min", {Relu(Convert(in[kOffsets], kI32)), count});
  const Value ends =
      Pad(Slice(starts, {.start = {1}}), {.after = {1}, .value = count});
  const Value cuts = Iota(b, {{groups}}) * chunk;
  const Value owners = SampleOf(starts, cuts - 1);
  const Value heads = products(starts, ends);
  const Value tails = products(cuts, Gather(ends, owners));
  const Value all = Convert(ScatterAdd(heads, owners, tails), result);
  if (!has_end) return {all};
  Dims end = all.dims();
  --end[0];
  return {Slice(all, {.end = end})};
}

double GroupedMatmulWgradOp::Flops(const OperandTypes& in, const Types&) const {
  return 2 * static_cast<double>(in[0].elements()) *
         static_cast<double>(in[1].dims[1]);
}

std::optional<Range> GroupedMatmulWgradOp::ValidRange(
    int operand, const OperandTypes& in) const {
  if (operand != kOffsets) return std::nullopt;
  return Range{0, static_cast<double>(in[0].dims[0]), /*ascending=*/true};
}

std::vector<Op> MatmulOps() {
  return {MatmulOp{}, GroupedMatmulOp{}, GroupedMatmulWgradOp{}};
}

Value Matmul(Value a, Value b, const MatmulOptions& options) {
  return Apply(MatmulOp{options.type, options.padding},
               {a, b, options.rows, options.columns, options.depth})[0];
}

Value GroupedMatmul(Value tokens, Value weights, Value offsets,
                    const GroupedMatmulOptions& options) {
  return Apply(GroupedMatmulOp{options.type, options.top_k},
               {tokens, weights, offsets, options.indices, options.slots})[0];
}

Value GroupedMatmulWgrad(Value tokens, Value dy, Value offsets,
                         std::optional<DType> type) {
  return Apply(GroupedMatmulWgradOp{type}, {tokens, dy, offsets})[0];
}

}  // namespace sednn
