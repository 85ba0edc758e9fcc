#pragma once

#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "dnn/compiler/executable.h"
#include "dnn/compiler/tuning/operand_buffers.h"

namespace sednn {

// An executable, bound and recorded over buffers of its own, for tools and
// tests. Outputs, gaps and the workspace start as NaN.
struct Replay {
  // Takes a tensor per input, weights included. Operands get exactly
  // `alignment`.
  static absl::StatusOr<Replay> Create(const Executable& executable,
                                       Stream& stream,
                                       const std::vector<Tensor>& inputs,
                                       int alignment = 256);

  // Each runs once and returns the outputs. `DataLoss` if anything was written
  // outside its buffer.
  absl::StatusOr<std::vector<Tensor>> Submit() const;
  absl::StatusOr<std::vector<Tensor>> RunDirectly() const;

  // The median time of a submission, from a second's worth at most.
  absl::StatusOr<double> Microseconds() const;

  Stream* stream;
  OperandBuffers buffers;
  GuardedBuffer workspace;
  Executable bound;
  std::unique_ptr<CommandBuffer> commands;
};

}  // namespace sednn
