#pragma once

#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "dnn/compiler/executable.h"
#include "dnn/compiler/target.h"
#include "dnn/compiler/tuning/l2_state.h"
#include "dnn/compiler/tuning/operand_buffers.h"
#include "dnn/reference/compare.h"

namespace sednn {

// Times and checks steps of one piece, on random data in buffers of its own.
class Trial {
 public:
  static absl::StatusOr<Trial> Create(const Target& target, Stream& stream,
                                      const Allocator& allocate,
                                      const Piece& piece,
                                      int64_t workspace_size);

  // For timing so many repeats. `cold_inputs` has an entry per input.
  absl::StatusOr<L2State> MakeL2State(const std::vector<bool>& cold_inputs,
                                      int repeats) const;

  // A finalized command buffer that runs `step` on each list of operands.
  absl::StatusOr<std::unique_ptr<CommandBuffer>> Record(
      const Step& step, const std::vector<std::vector<void*>>& repeats) const;

  // Replays `step` and compares its outputs with those of `trusted`. `DataLoss`
  // if they differ, or if it writes outside its memory.
  absl::Status Check(const Step& step, bool tf32, const Executable& trusted);

 private:
  Trial(const Target& target, Stream& stream, const Allocator& allocate,
        const Piece& piece, OperandBuffers operands, GuardedBuffer workspace)
      : target_(&target),
        stream_(&stream),
        allocate_(&allocate),
        piece_(&piece),
        operands_(std::move(operands)),
        workspace_(std::move(workspace)) {}

  std::vector<void*> Pointers() const;
  absl::Status FillInputs();
  absl::Status ComputeExpected(const Executable& trusted);
  absl::Status Compare(size_t output, Tolerance tolerance) const;

  const Target* target_;
  Stream* stream_;
  const Allocator* allocate_;
  const Piece* piece_;
  OperandBuffers operands_;
  GuardedBuffer workspace_;
  std::vector<GuardedBuffer> expected_;  // By output, once computed.
};

}  // namespace sednn
