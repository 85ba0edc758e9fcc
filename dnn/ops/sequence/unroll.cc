#include "dnn/ops/sequence/unroll.h"

#include "dnn/ops/pointwise.h"
#include "dnn/ops/shape.h"
#include "support/cancellation.h"
#include "support/status.h"

namespace sednn {
namespace {

constexpr int kMaxSteps = 8192;
// A kernel takes each part as a parameter.
constexpr size_t kMaxParts = 16;

Dims WithFirst(int64_t size, Dims dims) {
  dims.insert(dims.begin(), size);
  return dims;
}

Value Part(Value x, size_t axis, int64_t start, int64_t count) {
  if (x.dims().empty()) return x;  // The builder has failed.
  SliceOp slice = {Dims(x.dims().size()), x.dims()};
  slice.start[axis] = start;
  slice.end[axis] = start + count;
  return Slice(x, slice);
}

}  // namespace

absl::Status CheckUnrollable(double steps) {
  return steps <= kMaxSteps ? absl::OkStatus()
                            : Invalid("its %.0f steps are past the limit of %d",
                                      steps, kMaxSteps);
}

Value AtTime(Value x, int64_t t) {
  if (x.dims().empty()) return x;
  x.builder()->Fail(CheckCancelled());  // Unrolling can take seconds.
  return Reshape(Part(x, 0, t, 1), {x.dims().begin() + 1, x.dims().end()});
}

Value StackOverTime(const std::vector<Value>& parts, Value like) {
  if (parts.empty())
    return Constant(*like.builder(), 0, like.dtype(),
                    WithFirst(0, like.dims()));
  std::vector<Value> steps;
  steps.reserve(parts.size());
  for (const Value part : parts)
    steps.push_back(Reshape(part, WithFirst(1, part.dims())));
  return ConcatenateInGroups(steps, 0, kMaxParts);
}

Value WithinLengths(Value lengths, int64_t steps) {
  const Value step = Iota(*lengths.builder(), {{steps, 1, 1}, 0, kI64});
  return Pointwise("cmp_lt", {step, Reshape(Convert(lengths, kI64),
                                            {lengths.type().elements(), 1})});
}

Value Columns(Value x, int64_t start, int64_t count) {
  return Part(x, x.dims().size() - 1, start, count);
}

}  // namespace sednn
