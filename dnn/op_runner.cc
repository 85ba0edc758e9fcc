#include "dnn/op_runner.h"

#include <algorithm>

#include "support/status.h"

namespace sednn::dnn {

OpRunnerBase::OpRunnerBase(Executable executable, AlgorithmDesc algorithm)
    : executable_(std::move(executable)), algorithm_(std::move(algorithm)) {
  const Graph& graph = executable_.graph();
  for (const Port& port : graph.ports())
    positions_.push_back(
        (port.aliases == kNone ? port : graph.inputs()[port.aliases]).uid - 1);
}

int64_t OpRunnerBase::operand_count() const {
  return std::ranges::max(positions_) + 1;
}

absl::StatusOr<std::vector<DeviceAddressBase>> OpRunnerBase::ByPort(
    Executable::Operands operands) const {
  if (const int64_t count = operand_count(); std::ssize(operands) != count)
    return Invalid("the runner takes %d operands, got %d", count,
                   operands.size());
  std::vector<DeviceAddressBase> by_port;
  by_port.reserve(positions_.size());
  for (const int64_t position : positions_)
    by_port.push_back(operands[position]);
  return by_port;
}

absl::StatusOr<StreamWork> OpRunnerBase::WorkFor(
    Stream& stream, absl::Span<const DeviceAddressBase> operands) const {
  if (operands.empty())
    return Invalid(
        "the runner takes its operands and its scratch memory, got nothing");
  ASSIGN_OR_RETURN(const auto by_port,
                   ByPort(operands.first(operands.size() - 1)));
  return executable_.WorkFor(stream.parent(), by_port, operands.back());
}

absl::Status OpRunnerBase::Launch(Stream* stream, ProfileResult* profile,
                                  DeviceAddressBase scratch,
                                  Executable::Operands operands) const {
  if (stream == nullptr) return Invalid("the stream is null");
  ASSIGN_OR_RETURN(const auto by_port, ByPort(operands));
  if (profile == nullptr) return executable_.Run(*stream, by_port, scratch);
  ASSIGN_OR_RETURN(const auto timer, stream->CreateEventBasedTimer(
                                         profile->warmup_run_executed()));
  RETURN_IF_ERROR(executable_.Run(*stream, by_port, scratch));
  ASSIGN_OR_RETURN(const absl::Duration elapsed, timer->GetElapsedDuration());
  profile->set_algorithm(algorithm_);
  profile->set_elapsed_time_in_ms(
      static_cast<float>(absl::ToDoubleMilliseconds(elapsed)));
  profile->set_scratch_size(GetWorkspaceSize());
  return absl::OkStatus();
}

}  // namespace sednn::dnn
