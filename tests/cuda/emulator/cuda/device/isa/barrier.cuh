// Stands in for the file of this path in the library.
#pragma once

#include "cuda/device/types.cuh"

namespace sednn::gpu::device {

using emulator::ArriveExpecting;
using emulator::AwaitPhase;
using emulator::InitBarrier;

}  // namespace sednn::gpu::device
