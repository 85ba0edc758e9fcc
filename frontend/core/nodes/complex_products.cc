#include "frontend/core/nodes/complex_products.h"

#include "dnn/compiler/piece/decline.h"
#include "dnn/ops/matmul.h"
#include "dnn/ops/pointwise.h"
#include "dnn/ops/shape.h"
#include "support/status.h"

namespace sednn::frontend {
namespace {

// A last axis holds the real and the imaginary part.
Storage PairsOf(DType part, Dims dims, Dims strides) {
  dims.push_back(2);
  for (int64_t& stride : strides) stride *= 2;
  strides.push_back(1);
  return {part, std::move(dims), std::move(strides)};
}

std::pair<Value, Value> ReadParts(Translation& t, const Spec& spec,
                                  DType part) {
  const Storage storage = PairsOf(part, spec.dim, spec.stride);
  const Value pairs = t.Read(spec, storage);
  const auto part_at = [&](int64_t place) {
    SliceOp op = {.start = Dims(storage.dims.size()), .end = storage.dims};
    op.start.back() = place;
    op.end.back() = place + 1;
    return Reshaped(Slice(pairs, op), spec.dim);
  };
  return {part_at(0), part_at(1)};
}

}  // namespace

absl::Status TranslateComplexMatmul(Translation& t, const NodeSpec& node,
                                    DataType type) {
  const Spec& a = t.Input(node, "A");
  const Spec& b = t.Input(node, "B");
  const Spec& c = node.output();
  for (const Spec* spec : {&a, &b, &c}) {
    if (t.DeclaredType(*spec) == type && !spec->is_virtual &&
        !spec->is_pass_by_value && spec->ragged_offset == nullptr &&
        spec->reordering_type == fe::TensorReordering_t::NONE) {
      continue;
    }
    return Decline("in a complex product, %s must be a plain buffer of %s",
                   Mention(*spec), EnumName(type));
  }
  const DType part = type == DataType::COMPLEX_FP64 ? kF64 : kF32;
  const auto [a_real, a_imaginary] = ReadParts(t, a, part);
  const auto [b_real, b_imaginary] = ReadParts(t, b, part);
  const Value real = Matmul(a_real, b_real) - Matmul(a_imaginary, b_imaginary);
  const Value imaginary =
      Matmul(a_real, b_imaginary) + Matmul(a_imaginary, b_real);
  Dims dims = real.dims();
  if (!c.dim.empty() && c.dim != dims) {
    return Invalid("%s has dims %s, not %s", Mention(c), ToString(c.dim),
                   ToString(dims));
  }
  const Dims strides = c.stride.empty() ? RowMajor(dims) : c.stride;
  t.Note(c, part, dims, strides);
  const Storage storage = PairsOf(part, dims, strides);
  dims.push_back(1);
  const Value pairs =
      Concatenate({Reshaped(real, dims), Reshaped(imaginary, dims)}, -1);
  t.Write(c, pairs, storage.dims, storage.strides);
  return absl::OkStatus();
}

}  // namespace sednn::frontend
