#pragma once

#include <vector>

#include "dnn/compiler/match.h"
#include "dnn/compiler/program/program.h"

namespace sednn {

// Turns a built cover into the program's instructions, and plans its memory: a
// value's place in the workspace is reused once its last reader has run, and an
// output's memory serves as workspace until it is written. If the compilation
// is cancelled meanwhile, it leaves the program unfinished.
void Schedule(const Layout& layout, const Matches& matches,
              const std::vector<const Match*>& cover, Program& program);

}  // namespace sednn
