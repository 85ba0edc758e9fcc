#pragma once

#include "absl/container/inlined_vector.h"
#include "dnn/compiler/program/program.h"

namespace sednn {

// A launch of a few operands allocates nothing.
using Pointers = absl::InlinedVector<void*, 16>;

// Where each space of `Location` lies, in one run of a program.
struct Addresses {
  void* Locate(const Location& location) const {
    void* const bases[] = {ports[location.port], workspace, folded};
    return static_cast<char*>(bases[location.space]) + location.offset;
  }

  // These share a launch.
  absl::Status Enqueue(absl::Span<const Instruction> batch,
                       Stream& stream) const;
  absl::Status Enqueue(const Instruction& instruction, Stream& stream) const {
    return Enqueue({&instruction, 1}, stream);
  }

  // The launches of `program.run` from `first` on. `after` has an entry for
  // each, which counts from there too.
  absl::Status EnqueueLaunches(const Program& program, int first,
                               absl::Span<const std::vector<int>> after,
                               Stream& stream) const;
  absl::Status EnqueueRun(const Program& program, Stream& stream) const {
    return EnqueueLaunches(program, 0, program.after, stream);
  }

  // Points the scalars at copies, which last as long as the result.
  std::shared_ptr<const void> CopyScalars(const Program& program);

  Pointers ports;
  void* workspace = nullptr;
  void* folded = nullptr;
};

}  // namespace sednn
