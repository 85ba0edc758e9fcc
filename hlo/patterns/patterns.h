// Finds the ops that a computation spells out in many instructions.
//
// Each finder gives some instructions a better translation, which reads earlier
// values directly. The instructions in between then lose their users. Since
// every result is still an instruction, a forward and its gradient need not be
// in one region, and either may stay with XLA.
#pragma once

#include "hlo/dataflow.h"

namespace sednn::hlo {

// Layer, RMS and batch norms, with their statistics and gradients.
Shortcuts FindNorms(const Dataflow& flow);

// GELU and swish with their gradients, and the masks of ReLU's gradient.
Shortcuts FindActivations(const Dataflow& flow);

// XLA joins products that share an operand, and slices the result. Apart, they
// need no copy of their other operands, and each can have its own epilogue.
Shortcuts SplitJoinedProducts(const Dataflow& flow);

// JAX moves what does not change out of a scan, such as a causal mask that is
// broadcast to all scores. This computes such values in the body again. No
// other instruction than `loop` may call the body.
Shortcuts FindLoopConstants(const Dataflow& body, const Instruction& loop);

}  // namespace sednn::hlo
