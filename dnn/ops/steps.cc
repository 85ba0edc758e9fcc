#include "dnn/ops/steps.h"

#include "dnn/ops/pointwise.h"
#include "dnn/ops/shape.h"
#include "support/status.h"

namespace sednn {
namespace {

constexpr int kMaxSteps = 8192;
// A kernel takes each part as a parameter.
constexpr int64_t kMaxParts = 16;

Dims WithFirst(int64_t size, Dims dims) {
  dims.insert(dims.begin(), size);
  return dims;
}

Value Join(absl::Span<const Value> parts) {
  if (parts.size() == 1)
    return Reshape(parts[0], WithFirst(1, parts[0].dims()));
  size_t group = 1;
  while (group * kMaxParts < parts.size()) group *= kMaxParts;
  std::vector<Value> groups;
  for (size_t i = 0; i < parts.size(); i += group)
    groups.push_back(Join(parts.subspan(i, group)));
  return Concatenate(groups, 0);
}

Value Part(Value x, size_t axis, int64_t start, int64_t count) {
  if (x.dims().empty()) return x;  // The builder has failed.
  SliceOp slice = {Dims(x.dims().size()), x.dims()};
  slice.start[axis] = start;
  slice.end[axis] = start + count;
  return Slice(x, slice);
}

}  // namespace

absl::Status CheckUnrolledSteps(double steps) {
  return steps <= kMaxSteps ? absl::OkStatus()
                            : Invalid("its %.0f steps are past the limit of %d",
                                      steps, kMaxSteps);
}

Value StepOf(Value x, int64_t t) {
  if (x.dims().empty()) return x;
  return Reshape(Part(x, 0, t, 1), {x.dims().begin() + 1, x.dims().end()});
}

Value StackSteps(const std::vector<Value>& parts, Value like) {
  return parts.empty() ? Constant(*like.builder(), 0, like.dtype(),
                                  WithFirst(0, like.dims()))
                       : Join(parts);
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
