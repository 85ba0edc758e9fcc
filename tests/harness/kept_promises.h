#pragma once

#include "dnn/compiler/target.h"

namespace sednn {

// Borrows `target`. The compiler passes over a plan that does not build. Here
// that fails the running test, unless the engine is a vendor's.
Target WithKeptPromises(const Target& target);

}  // namespace sednn
