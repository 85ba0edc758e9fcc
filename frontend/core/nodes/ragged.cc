#include "frontend/core/nodes/ragged.h"

#include <cmath>

#include "dnn/ops/attention/packing.h"
#include "dnn/ops/pointwise.h"
#include "dnn/ops/reduce.h"
#include "dnn/ops/shape.h"
#include "support/status.h"

namespace sednn::frontend {
namespace {

// A graph is built before its buffers are seen, for at most this many tokens.
constexpr int64_t kMostPlannedTokens = 1 << 16;

Value FitTokens(Value rows, int64_t tokens) {
  Dims dims = rows.dims();
  if (dims.size() != 4 || dims[2] == tokens) return rows;
  if (dims[2] < tokens)
    return Pad(rows, {.after = {0, 0, tokens - dims[2], 0}});
  dims[2] = tokens;
  return Slice(rows, {.end = dims});
}

Value BothOf(Value a, Value b) { return Pointwise("logical_and", {a, b}); }

// Either may be null.
Value EitherOf(Value a, Value b) {
  if (!a || !b) return a ? a : b;
  return Pointwise("logical_or", {a, b});
}

Value AnyAlong(Value flags, ReduceOptions options) {
  return Pointwise("cmp_gt",
                   {ReduceMax(Converted(flags, kF32), std::move(options)), 0});
}

}  // namespace

int64_t TokenStride(const Shape& shape) {
  // That of an axis of size 1 may be anything.
  return std::max<int64_t>(shape.stride[shape.dim[2] > 1 ? 2 : 0], 1);
}

int64_t TokensIn(const Shape& shape, int64_t elements) {
  const auto& [type, dims, strides] = shape;
  const int64_t first =
      dims[1] == 0 || dims[3] == 0
          ? 0
          : 1 + (dims[1] - 1) * strides[1] + (dims[3] - 1) * strides[3];
  return elements < first ? 0 : (elements - first) / TokenStride(shape) + 1;
}

absl::StatusOr<RaggedRows> RaggedRows::Create(Translation& t, const Spec& spec,
                                              const Dims& dims,
                                              std::optional<int64_t> tokens) {
  if (dims.size() != 4) {
    return Invalid("%s is ragged, so it needs 4 dims, got %s", Mention(spec),
                   ToString(dims));
  }
  Dims strides =
      spec.stride.empty() ? StridesInOrder(dims, {0, 2, 1, 3}) : spec.stride;
  if (strides.size() == 3)  // Those of its array: [tokens, heads, size].
    strides = {dims[2] * strides[0], strides[1], strides[0], strides[2]};
  const DType dtype = t.TypeOf(spec);
  t.Note(spec, dtype, dims, strides);
  RaggedRows rows;
  rows.elements_ =
      Converted(Reshaped(t.ValueOf(*spec.ragged_offset), {-1}), kI64);
  RETURN_IF_ERROR(t.status());
  if (rows.elements_.dims() != Dims{dims[0] + 1}) {
    return Invalid("%s needs %d offsets", Mention(*spec.ragged_offset),
                   dims[0] + 1);
  }
  rows.t_ = &t;
  rows.spec_ = &spec;
  rows.batch_ = dims[0];
  rows.longest_ = dims[2];
  rows.stride_ = TokenStride({.dim = dims, .stride = strides});
  rows.offsets_ = Converted(rows.elements_ / rows.stride_, kI32);
  int64_t room = tokens.value_or(0);
  if (room == 0) room = std::min(dims[0] * dims[2], kMostPlannedTokens);
  if (dims[1] > 1 && strides[1] > rows.stride_)  // A head has a row of tokens.
    room = std::min(room, strides[1] / rows.stride_);
  room = spec.tokens.value_or(room);
  t.NoteTokens(spec, room);
  rows.storage_ = {dtype,
                   {1, dims[1], room, dims[3]},
                   Dims{0, strides[1], rows.stride_, strides[3]}};
  RETURN_IF_ERROR(TensorType{dtype, rows.storage_.dims}.Validate());
  return rows;
}

Value RaggedRows::Misplaces(const RaggedRows& leader, Value lengths) const {
  const Value starts = Converted(leader.offsets_, kI64);
  const Value start = Slice(starts, {.end = {batch_}});
  const Value room = Slice(starts, {.start = {1}});
  const Value end =
      start + Converted(Pointwise("min", {lengths, longest_}), kI64);
  const Value agrees = Pointwise(
      "cmp_eq", {Slice(elements_, {.end = {batch_}}), start * stride_});
  const Value begins = BothOf(agrees, Pointwise("cmp_ge", {start, 0}));
  const Value fits = BothOf(
      begins, Pointwise("cmp_le", {end, Pointwise("min", {room, tokens()})}));
  const Value has_tokens = Pointwise("cmp_gt", {lengths, 0});
  return BothOf(has_tokens, Pointwise("logical_not", {fits}));
}

void RaggedRows::Write(Value rows, Value offsets, Value lengths,
                       Value faulty) const {
  rows = Converted(FitTokens(rows, tokens()), storage_.dtype);
  if (rows.dims() != storage_.dims) {
    t_->Fail(Invalid("%s must have the heads and the head size of %s",
                     Mention(*spec_), ToString(rows.dims())));
    return;
  }
  const Value token = Iota(t_->builder(), {.dims = {tokens(), 1}});
  const Value place = token - Slice(offsets, {.end = {batch_}});
  const Value begun = Pointwise("cmp_ge", {place, 0});
  const Value inside = BothOf(begun, Pointwise("cmp_lt", {place, lengths}));
  const Value used = AnyAlong(inside, {.axes = {1}, .keep_dims = true});
  t_->Write(*spec_, Spoiled(Select(used, rows, Read()), faulty), storage_.dims,
            storage_.strides);
}

Value RaggedRows::Unpack(Value rows, std::optional<Value> lengths) const {
  if (!t_->status().ok() || rows.type().rank() != 4)
    return t_->Fail(Invalid("rows need 4 dims"));
  return UnpackRows(rows, offsets_, lengths, longest_);
}

Value RaggedRows::Pack(Value dense, int64_t count) const {
  if (!t_->status().ok() || dense.type().rank() != 4)
    return t_->Fail(Invalid("rows need 4 dims"));
  return PackRows(dense, offsets_, count);
}

absl::StatusOr<RaggedSide> RaggedSide::Create(Translation& t,
                                              const Members& tensors,
                                              const Spec* lengths,
                                              std::optional<int64_t> tokens) {
  RaggedSide side;
  side.t_ = &t;
  for (const auto& [spec, dims] : tensors) {
    if (spec->ragged_offset == nullptr || side.Find(*spec)) continue;
    ASSIGN_OR_RETURN(side.rows_.emplace_back(),
                     RaggedRows::Create(t, *spec, dims, tokens));
  }
  side.is_packed_ = !tensors.empty() && tensors[0].first->ragged_offset;
  if (lengths == nullptr) {
    if (side.rows_.empty()) return side;
    return Invalid("ragged tensors need use_padding_mask and both lengths");
  }
  side.lengths_ = Converted(Reshaped(t.ValueOf(*lengths), {-1}), kI32);
  for (const RaggedRows& rows : side.rows_) {
    // The op takes one list of offsets for all that are packed.
    const RaggedRows& leader = side.is_packed_ ? side.rows_[0] : rows;
    t.NotePlacement({&rows.spec(), lengths, &leader.spec()});
    side.faults_ =
        EitherOf(side.faults_, rows.Misplaces(leader, side.lengths_));
  }
  if (side.faults_)  // So that none is read.
    side.lengths_ = Select(side.faults_, 0, side.lengths_);
  return side;
}

const RaggedRows* RaggedSide::Find(const Spec& spec) const {
  for (const RaggedRows& rows : rows_) {
    if (&rows.spec() == &spec) return &rows;
  }
  return nullptr;
}

int64_t RaggedSide::PackedTokens() const {
  return std::max(rows_[0].tokens(), rows_[0].longest());
}

Value RaggedSide::Read(const Spec& spec) const {
  if (const RaggedRows* rows = Find(spec)) {
    return is_packed_ ? FitTokens(rows->Read(), PackedTokens())
                      : rows->Unpack(rows->Read(), lengths_);
  }
  const Value value = t_->ValueOf(spec);
  return is_packed_ ? rows_[0].Pack(value, PackedTokens()) : value;
}

void RaggedSide::Write(const Spec& spec, Value value, Value faulty) const {
  const RaggedRows* rows = Find(spec);
  if (rows == nullptr) {
    const Value dense = is_packed_ ? rows_[0].Unpack(value, lengths_) : value;
    t_->Define(spec, Spoiled(dense, faulty), RowMajor);
  } else if (!spec.is_virtual) {
    rows->Write(is_packed_ ? value : rows->Pack(value, rows->tokens()),
                (is_packed_ ? rows_[0] : *rows).offsets(), lengths_, faulty);
  }
}

Value AnyFault(const RaggedSide& queries, const RaggedSide& keys) {
  const Value faults = EitherOf(queries.faults(), keys.faults());
  return faults ? AnyAlong(faults, {.axes = {0}}) : faults;
}

Value Spoiled(Value value, Value faulty) {
  return faulty ? Select(faulty, double{NAN}, value) : value;
}

}  // namespace sednn::frontend
