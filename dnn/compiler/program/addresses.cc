#include "dnn/compiler/program/addresses.h"

#include <cstring>

#include "dnn/graph/builder.h"
#include "support/status.h"

namespace sednn {

absl::Status Addresses::Enqueue(absl::Span<const Instruction> batch,
                                Stream& stream) const {
  Pointers operands;
  for (const Instruction& member : batch) {
    for (const Location& operand : member.operands)
      operands.push_back(Locate(operand));
  }
  const Instruction& instruction = batch.front();
  stream.PushRange(instruction.name);
  absl::Status status = instruction.built->step->Enqueue(
      stream, operands,
      Locate({Location::kWorkspace, 0, instruction.workspace_offset}));
  stream.PopRange();
  if (status.ok()) return status;
  return WithContext(Describe("piece", instruction.name), status);
}

absl::Status Addresses::EnqueueLaunches(
    const Program& program, int first, absl::Span<const std::vector<int>> after,
    Stream& stream) const {
  const auto enqueue = [&](int i) {
    const Launch& launch = program.run[first + i];
    return Enqueue(absl::MakeSpan(program.instructions)
                       .subspan(launch.first, launch.count),
                   stream);
  };
  return after.size() == 1 ? enqueue(0)
                           : stream.EnqueueInBranches(after, enqueue);
}

std::shared_ptr<const void> Addresses::CopyScalars(const Program& program) {
  const auto copies = std::make_shared<std::vector<int64_t>>(ports.size());
  for (size_t i = 0; i < ports.size(); ++i) {
    const Port& port = program.ports[i];
    if (port.role == Role::kScalar)
      ports[i] = std::memcpy(&(*copies)[i], ports[i], port.bytes());
  }
  return copies;
}

}  // namespace sednn
