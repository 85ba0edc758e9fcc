#include <algorithm>

#include "hlo/patterns/patterns.h"
#include "hlo/patterns/probe.h"

namespace sednn::hlo {
namespace {

// The slices of x, if nothing else uses it. They may follow a reshape.
Instructions SlicesOf(const Dataflow& flow, const Instruction* x) {
  Instructions slices;
  for (const Instruction* user : x->users) {
    const bool reshapes = user->Is("reshape") && flow.translation(user);
    for (const Instruction* slice :
         reshapes ? user->users : Instructions{user}) {
      if (!slice->Is("slice") || !flow.translation(slice)) return {};
      slices.push_back(slice);
    }
  }
  return slices;
}

// The operand of `joined` whose product is the slice. Its axis of joining is
// the columns of `frame` in the whole product.
const Instruction* PartBehind(const Instruction* slice,
                              const Instruction* joined, const Frame& frame) {
  const Dims& dims = slice->operands[0]->dims();
  const auto& bounds = slice->proto->slice_dimensions();
  if (bounds.size() != std::ssize(dims)) return nullptr;
  Dims cut;
  for (int axis = 0; axis < bounds.size(); ++axis) {
    if (slice->dims()[axis] != dims[axis]) cut.push_back(axis);
  }
  const std::optional<Frame> own = FrameAround(dims, cut);
  if (cut.size() != 1 || !own || own->outer != frame.outer ||
      own->columns != frame.columns ||
      bounds[static_cast<int>(cut[0])].stride() != 1) {
    return nullptr;
  }
  const int64_t joining = joined->proto->dimensions(0);
  int64_t start = 0;
  for (const Instruction* part : joined->operands) {
    if (start == bounds[static_cast<int>(cut[0])].start() &&
        part->dims()[joining] == slice->dims()[cut[0]]) {
      return part;
    }
    start += part->dims()[joining];
  }
  return nullptr;
}

// The axis of the product that comes from that of an operand, if one does.
std::optional<int64_t> ResultAxis(const Instruction& dot, int side,
                                  int64_t axis) {
  const auto& numbers = dot.proto->dot_dimension_numbers();
  const auto free_axes = [&](int own) {
    Dims used = ToDims(own == 0 ? numbers.lhs_batch_dimensions()
                                : numbers.rhs_batch_dimensions());
    const auto& summed = own == 0 ? numbers.lhs_contracting_dimensions()
                                  : numbers.rhs_contracting_dimensions();
    used.insert(used.end(), summed.begin(), summed.end());
    return OtherAxes(dot.operands[own]->type.rank(), used);
  };
  const Dims own = free_axes(side);
  const auto found = std::ranges::find(own, axis);
  if (found == own.end()) return std::nullopt;
  return numbers.lhs_batch_dimensions_size() +
         (side == 0 ? 0 : std::ssize(free_axes(0))) + (found - own.begin());
}

// Nothing unless every use of the product is the product of one part.
Shortcuts Split(const Dataflow& flow, const Instruction* dot, int side) {
  const Instruction* joined = dot->OperandThatIs(side, "concatenate");
  if (joined == nullptr || !flow.translation(joined)) return {};
  const auto axis = ResultAxis(*dot, side, joined->proto->dimensions(0));
  if (!axis || *axis >= dot->type.rank()) return {};
  const Frame frame = FrameAround(dot->dims(), {*axis}).value_or(Frame());
  Shortcuts shortcuts;
  for (const Instruction* slice : SlicesOf(flow, dot)) {
    const Instruction* part = PartBehind(slice, joined, frame);
    if (part == nullptr) return {};
    Instruction own = *dot;
    own.operands[side] = part;
    own.type = slice->type;
    absl::StatusOr<Translation> translation = Translate(own);
    if (!translation.ok()) return {};
    shortcuts.push_back({slice, *std::move(translation)});
  }
  return shortcuts;
}

}  // namespace

Shortcuts SplitJoinedProducts(const Dataflow& flow) {
  Shortcuts shortcuts;
  for (const Instruction* x : flow.live()) {
    if (!x->Is("dot") || !flow.translation(x)) continue;
    for (const int side : {0, 1})
      std::ranges::move(Split(flow, x, side), std::back_inserter(shortcuts));
  }
  return shortcuts;
}

}  // namespace sednn::hlo
