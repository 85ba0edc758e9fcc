#include "dnn/ops/tally.h"

#include "dnn/ops/checks.h"
#include "dnn/ops/pointwise.h"
#include "dnn/ops/reduce.h"
#include "dnn/ops/shape.h"
#include "dnn/ops/update.h"
#include "support/status.h"

namespace sednn {
namespace {

// Up to this many comparisons of a bin with an index, one kernel that makes
// them all is quicker than the several of a scatter.
constexpr int64_t kMostComparisons = 1 << 23;

}  // namespace

const OpInfo& CumsumOp::Info() {
  static const OpInfo info = {
      "cumsum",
      OpKind::kAnchor,
      {{"x"}},
      "Each element plus all before it on `axis`. Floats are added in f64, and "
      "integers as in `reduce_sum`."};
  return info;
}

absl::StatusOr<Types> CumsumOp::Infer(const OperandTypes& in) {
  RETURN_IF_ERROR(CheckNumbers("x", in[0]));
  RETURN_IF_ERROR(NormalizeAxis(axis, in[0]));
  return Types{in[0]};
}

const OpInfo& BincountOp::Info() {
  static const OpInfo info = {
      "bincount",
      OpKind::kShorthand,
      {{"indices", OperandSpec::kControl}},
      "i64[size]: how often each index occurs. Those outside [0, size) do not "
      "count."};
  return info;
}

absl::StatusOr<Types> BincountOp::Infer(const OperandTypes& in) {
  RETURN_IF_ERROR(CheckInteger("indices", in[0]));
  if (size < 0) return Invalid("size must not be negative, got %d", size);
  return Types{{kI64, {size}}};
}

std::vector<Value> BincountOp::Decompose(const std::vector<Value>& in) const {
  GraphBuilder& b = *in[0].builder();
  const int64_t count = in[0].type().elements();
  if (size > kMostComparisons / (count + 1)) {
    return {ScatterAdd(Constant(b, 0, kI64, {size}), in[0],
                       Constant(b, 1, kI64, in[0].dims()))};
  }
  const Value hit = Pointwise("cmp_eq", {Convert(Reshape(in[0], {count}), kI64),
                                         Iota(b, {{size, 1}, 0, kI64})});
  return {ReduceSum(Convert(hit, kI64), {{1}})};
}

std::optional<Range> BincountOp::ValidRange(int, const OperandTypes&) const {
  return Range{0, static_cast<double>(size - 1)};
}

std::vector<Op> TallyOps() { return {CumsumOp{}, BincountOp{}}; }

Value Cumsum(Value x, int64_t axis) { return Apply(CumsumOp{axis}, {x})[0]; }

Value Bincount(Value indices, int64_t size) {
  return Apply(BincountOp{size}, {indices})[0];
}

}  // namespace sednn
