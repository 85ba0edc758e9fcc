// What the code that cuda/codegen/emitter.h writes may use. That code defines
// `kLanes`, the number of neighbouring elements that a thread takes.
#pragma once

#include "cuda/device/formulas.cuh"
#include "cuda/device/isa/launch.cuh"
#include "cuda/device/vectors.cuh"

#define EACH_LANE \
  UNROLL          \
  for (int l = 0; l < kLanes; ++l)
