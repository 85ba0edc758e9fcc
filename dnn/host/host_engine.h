#pragma once

#include <memory>

#include "dnn/compiler/engine.h"

namespace sednn::host {

// Runs one op at a time on `pool`. It leaves norms and softmax to their
// decompositions.
std::unique_ptr<Engine> MakeHostEngine(std::shared_ptr<const ThreadPool> pool);

// The CPU, with that engine.
Target MakeHostTarget(StreamExecutor& executor);

}  // namespace sednn::host
