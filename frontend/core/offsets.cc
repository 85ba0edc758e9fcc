#include "frontend/core/offsets.h"

#include "dnn/compiler/piece/decline.h"
#include "dnn/graph/elements.h"
#include "frontend/core/nodes/ragged.h"
#include "support/status.h"

namespace sednn::frontend {
namespace {

// Empty if they cannot be read, as when a node computes them.
Dims ReadIntegers(const Translated& translated, const Spec* spec,
                  Executable::Operands operands) {
  const auto& inputs = translated.graph.inputs();
  const size_t position = std::ranges::find(translated.operands, spec) -
                          translated.operands.begin();
  if (position >= inputs.size()) return {};
  const Port& port = inputs[position];
  const auto& [dtype, dims] = port.type;
  const DeviceAddressBase memory = operands[position];
  if ((dtype != kI32 && dtype != kI64) || memory.opaque() == nullptr ||
      memory.size() < port.bytes() ||
      reinterpret_cast<uintptr_t>(memory.opaque()) % ByteWidth(dtype) != 0) {
    return {};
  }
  Dims numbers(port.type.elements());
  for (int64_t i = 0; i < std::ssize(numbers); ++i) {
    int64_t place = 0;
    for (int64_t axis = std::ssize(dims) - 1, rest = i; axis >= 0; --axis) {
      place += rest % dims[axis] * port.strides[axis];
      rest /= dims[axis];
    }
    ReadRow(dtype, memory.opaque(), place, 1, 1, &numbers[i]);
  }
  return numbers;
}

absl::Status CheckPlacement(const Translated& translated, const Placement& p,
                            Executable::Operands operands) {
  const auto read = [&](const Spec* spec) {
    return ReadIntegers(translated, spec, operands);
  };
  const Shape& shape = translated.shapes.at(p.tensor);
  const int64_t stride = TokenStride(shape);
  const int64_t room = translated.tokens.at(p.tensor);
  const Dims offsets = read(p.tensor->ragged_offset.get());
  const Dims lengths = read(p.lengths);
  Dims starts = read(p.leader->ragged_offset.get());
  for (int64_t& start : starts) {
    start = std::clamp(start / TokenStride(translated.shapes.at(p.leader)),
                       -kMaxElements, kMaxElements);
  }
  for (size_t i = 0;
       i < offsets.size() && i < lengths.size() && i + 1 < starts.size(); ++i) {
    if (lengths[i] <= 0) continue;
    const int64_t end = starts[i] + std::min(lengths[i], shape.dim[2]);
    std::string fault;
    if (offsets[i] < 0 || offsets[i] % stride != 0) {
      fault = absl::StrCat("is negative, or no multiple of a token's ", stride);
    } else if (offsets[i] / stride != starts[i]) {
      fault = absl::StrFormat("is token %d, but %s has %d", offsets[i] / stride,
                              Mention(*p.leader), starts[i]);
    } else if (end > starts[i + 1]) {
      fault = absl::StrFormat("leaves %d tokens for a length of %d",
                              starts[i + 1] - starts[i], lengths[i]);
    } else if (end > room) {
      fault = absl::StrFormat("puts its end past the array's %d tokens", room);
    } else {
      continue;
    }
    return Invalid("%s: the ragged offset %d of sample %d %s",
                   Mention(*p.tensor), offsets[i], i, fault);
  }
  return absl::OkStatus();
}

}  // namespace

bool PlacesSamples(const Translated& translated, const Spec& spec) {
  for (const auto& [tensor, tokens] : translated.tokens) {
    if (tensor->ragged_offset.get() == &spec) return true;
  }
  return std::ranges::count(translated.placements, &spec, &Placement::lengths) >
         0;
}

absl::Status CheckOffsets(const Translated& translated,
                          Executable::Operands operands) {
  for (const Placement& placement : translated.placements)
    RETURN_IF_ERROR(CheckPlacement(translated, placement, operands));
  return absl::OkStatus();
}

absl::StatusOr<int64_t> TokensInUse(const Translated& translated,
                                    const Spec& tensor,
                                    Executable::Operands operands) {
  const Shape& shape = translated.shapes.at(&tensor);
  const auto token = [&](int64_t offset) {
    return std::clamp<int64_t>(offset / TokenStride(shape), 0, kMaxElements);
  };
  const Dims offsets =
      ReadIntegers(translated, tensor.ragged_offset.get(), operands);
  const auto placement =
      std::ranges::find(translated.placements, &tensor, &Placement::tensor);
  const bool has_lengths = placement != translated.placements.end();
  const Dims lengths =
      has_lengths ? ReadIntegers(translated, placement->lengths, operands)
                  : Dims();
  if (offsets.empty() ||
      (has_lengths && lengths.size() + 1 != offsets.size())) {
    return Decline(
        "%s is ragged, so its offsets and lengths must be inputs of INT32 or "
        "INT64: they tell how many tokens its address has",
        Mention(tensor));
  }
  if (!has_lengths) return token(offsets.back());  // A table of pages.
  int64_t tokens = 0;
  for (size_t i = 0; i < lengths.size(); ++i) {
    if (lengths[i] <= 0) continue;
    tokens = std::max(tokens,
                      token(offsets[i]) + std::min(lengths[i], shape.dim[2]));
  }
  return tokens;
}

}  // namespace sednn::frontend
