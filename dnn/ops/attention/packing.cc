#include "dnn/ops/attention/packing.h"

#include "dnn/graph/builder.h"
#include "dnn/ops/pointwise.h"
#include "dnn/ops/reduce.h"
#include "dnn/ops/shape.h"
#include "support/status.h"

namespace sednn {
namespace {

Value Column(Value x) { return Reshape(x, {x.type().elements(), 1}); }
Value Less(const Operand& a, const Operand& b) {
  return Pointwise("cmp_lt", {a, b});
}
Value AtMost(const Operand& a, const Operand& b) {
  return Pointwise("cmp_le", {a, b});
}

// Fails the builder if not.
bool HasFourAxes(Value rows) {
  if (rows.type().rank() == 4) return true;
  rows.builder()->Fail(Invalid(
      "rows must be [batch, heads, length, size], got %v", rows.type()));
  return false;
}

}  // namespace

Value TokensOfSamples(Value starts, Value lengths, int64_t longest) {
  const Value row = Iota(*starts.builder(), {{1, longest}, 1, starts.dtype()});
  return Select(Less(row, Column(lengths)), Column(starts) + row, -1);
}

Value GatherSamples(Value packed, Value tokens) {
  if (!HasFourAxes(packed)) return packed;
  const Dims& d = packed.dims();
  return Transpose(Gather(Reshape(packed, {d[1], d[2], d[3]}), tokens, 1),
                   {1, 0, 2, 3});
}

Value SampleOf(Value starts, Value tokens) {
  const Value begun =
      AtMost(Reshape(starts, {1, starts.type().elements()}), Column(tokens));
  return Convert(ReduceSum(Convert(begun, kF32), {{1}}), kI32) - 1;
}

Value UnpackRows(Value packed, Value offsets, std::optional<Value> lengths,
                 int64_t longest, double padding) {
  const int64_t batch = offsets.type().elements() - 1;
  const Value starts = Slice(offsets, {.end = {batch}});
  Value rows = Slice(offsets, {.start = {1}}) - starts;
  if (lengths) rows = Pointwise("min", {rows, Reshape(*lengths, {batch})});
  const Value tokens = TokensOfSamples(starts, rows, longest);
  const Value padded = GatherSamples(packed, tokens);
  if (padding == 0) return padded;
  return Select(Less(Reshape(tokens, {batch, 1, longest, 1}), 0), padding,
                padded);
}

Value PackRows(Value padded, Value offsets, int64_t tokens) {
  if (!HasFourAxes(padded)) return padded;
  const Dims& d = padded.dims();
  const Value token = Iota(*padded.builder(), {{tokens}});
  const Value sample = SampleOf(offsets, token);
  const Value row = token - Gather(offsets, sample);
  const Value exists =
      Pointwise("logical_and", {Less(row, d[2]), AtMost(0, sample)});
  return Gather(
      Reshape(Transpose(padded, {1, 0, 2, 3}), {1, d[1], d[0] * d[2], d[3]}),
      Select(exists, sample * d[2] + row, -1), 2);
}

}  // namespace sednn
