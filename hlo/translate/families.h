// The parts of `Translate`. Each may assume that the instruction is a tensor
// and has the count of operands that its opcode needs. `Translate` tries each
// result on a builder, so they check only what they need to read safely.
#pragma once

#include <string_view>

#include "hlo/translate/translation.h"

namespace sednn::hlo {

inline absl::Status Leave(std::string_view reason) {
  return absl::UnimplementedError(reason);
}

// Whether it lists each axis below its size once.
bool IsPermutation(const Dims& order);

// Checks that there are `axes` entries, with numbers of a sensible size.
absl::Status CheckWindow(const WindowProto& window, int axes);

// The padding after an axis of size x with which a window that spans `reach`
// takes y steps. Of several, the nearest to `before`, since vendors have more
// kernels for equal padding. It is negative if x would have to be cropped.
int64_t PaddingAfter(int64_t x, int64_t y, int64_t before, int64_t reach,
                     int64_t stride);

// The type in which a dot or a convolution multiplies, and its precision.
struct Multiplication {
  static absl::StatusOr<Multiplication> Of(const Instruction& instruction);

  DType operands = kF32;
  DType result = kF32;
  bool bars_tf32 = false;
};

using Translated = absl::StatusOr<Translation>;

// Of any opcode, and with any count of operands.
Translated TranslateElementwise(const Instruction& instruction);

Translated TranslateConstant(const Instruction& constant);
Translated TranslateIota(const Instruction& iota);
Translated TranslateBroadcast(const Instruction& broadcast);
Translated TranslateReshape(const Instruction& reshape);
Translated TranslateTranspose(const Instruction& transpose);
Translated TranslateSlice(const Instruction& slice);
Translated TranslatePad(const Instruction& pad);
Translated TranslateConcatenate(const Instruction& concatenate);
Translated TranslateReduce(const Instruction& reduce);
Translated TranslateReduceWindow(const Instruction& reduce);
// Only the gradient of max pooling.
Translated TranslateScatter(const Instruction& scatter);
Translated TranslateDot(const Instruction& dot);
Translated TranslateConvolution(const Instruction& convolution);
// Only a result of one of XLA's attention calls.
Translated TranslateTupleElement(const Instruction& element);

}  // namespace sednn::hlo
