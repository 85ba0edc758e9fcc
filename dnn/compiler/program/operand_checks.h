// What an executable demands of the caller's memory, checked before any launch.
#pragma once

#include "absl/status/status.h"
#include "absl/types/span.h"
#include "dnn/compiler/program/program.h"

namespace sednn {

absl::Status CheckExecutor(const Program& program,
                           const StreamExecutor* executor);

// Its size and alignment.
absl::Status CheckOperand(const Program& program, const Port& port,
                          DeviceAddressBase address);

absl::Status CheckWorkspace(const Program& program,
                            DeviceAddressBase workspace);

// Checks aliases, and that nothing else that is written overlaps anything.
absl::Status CheckOverlaps(const Program& program,
                           absl::Span<void* const> ports, void* workspace);

}  // namespace sednn
