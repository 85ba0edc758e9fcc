#pragma once

#include <memory>

#include "dnn/compiler/engine.h"

namespace sednn {

// From sm_90 on, a vendor's kernel may start while the one before it still
// runs, and must wait before it touches memory. One that does not is right
// alone, and wrong in a model. Under this wrapper, the kernel before each step
// lets it start at once, and only later writes its inputs and spoils its
// workspace.
std::unique_ptr<Engine> WithLateInputs(const Engine& engine,
                                       StreamExecutor& executor);

}  // namespace sednn
