// What the values of ragged offsets say. `operands` are those of the translated
// graph, in host memory. One that is null or too short is not read.
#pragma once

#include "dnn/compiler/executable.h"
#include "frontend/core/translation.h"

namespace sednn::frontend {

// Whether these functions read that operand.
bool PlacesSamples(const Translated& translated, const Spec& spec);

// Refuses offsets that misplace a sample.
absl::Status CheckOffsets(const Translated& translated,
                          Executable::Operands operands);

// The tokens up to the end of the last sample of a ragged tensor.
absl::StatusOr<int64_t> TokensInUse(const Translated& translated,
                                    const Spec& tensor,
                                    Executable::Operands operands);

}  // namespace sednn::frontend
