#pragma once

#include "dnn/calls/translator.h"
#include "dnn/ops/conv.h"

namespace sednn::dnn {

// The forward convolution of the operands at positions 0 and 1. With `exact`,
// its type is that of the accumulator.
Value Convolve(Translator& t, DataType input_type, const BatchDescriptor& input,
               const FilterDescriptor& filter,
               const ConvolutionDescriptor& conv, bool exact);

absl::Status WrongKind(ConvolutionKind kind);

}  // namespace sednn::dnn
