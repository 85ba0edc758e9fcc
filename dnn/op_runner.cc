#include "dnn/op_runner.h"

#include "support/status.h"

namespace sednn::dnn {

absl::Status OpRunnerBase::Launch(Stream* stream, ProfileResult* profile,
                                  DeviceAddressBase scratch,
                                  Executable::Operands operands) const {
  if (stream == nullptr) return Invalid("the stream is null");
  if (profile == nullptr) return executable_.Run(*stream, operands, scratch);
  ASSIGN_OR_RETURN(const auto timer, stream->CreateEventBasedTimer(
                                         profile->warmup_run_executed()));
  RETURN_IF_ERROR(executable_.Run(*stream, operands, scratch));
  ASSIGN_OR_RETURN(const absl::Duration elapsed, timer->GetElapsedDuration());
  profile->set_algorithm(algorithm_);
  profile->set_elapsed_time_in_ms(
      static_cast<float>(absl::ToDoubleMilliseconds(elapsed)));
  profile->set_scratch_size(GetWorkspaceSize());
  return absl::OkStatus();
}

}  // namespace sednn::dnn
