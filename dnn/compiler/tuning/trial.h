#pragma once

#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "dnn/compiler/engine.h"
#include "dnn/compiler/executable.h"
#include "dnn/compiler/tuning/operand_buffers.h"
#include "dnn/reference/compare.h"

namespace sednn {

// Times and checks steps of one piece, on random data in buffers of its own.
class TestBench {
 public:
  static absl::StatusOr<TestBench> Create(const Target& target, Stream& stream,
                                          const Allocator& allocate,
                                          const Piece& piece,
                                          int64_t workspace_size);

  // A finalized command buffer that runs `step` so many times.
  absl::StatusOr<std::unique_ptr<CommandBuffer>> Record(const Step& step,
                                                        int repeats) const;

  // Replays `step` and compares its outputs with those of `trusted`. `DataLoss`
  // if they differ, or if it writes outside its memory.
  absl::Status Check(const Step& step, bool tf32, const Executable& trusted);

 private:
  TestBench(const Target& target, Stream& stream, const Allocator& allocate,
            const Piece& piece, OperandBuffers operands,
            GuardedBuffer workspace)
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

// The time that the device takes for what `work` queues.
absl::StatusOr<double> TimeMicroseconds(Stream& stream, const StreamWork& work);

double Median(std::vector<double> samples);

}  // namespace sednn
