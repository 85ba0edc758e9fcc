#include "dnn/compiler/program/timing.h"

#include <algorithm>

#include "support/status.h"

namespace sednn {

absl::StatusOr<double> TimeMicroseconds(Stream& stream,
                                        const StreamWork& work) {
  ASSIGN_OR_RETURN(const auto timer,
                   stream.CreateEventBasedTimer(/*use_delay_kernel=*/true));
  RETURN_IF_ERROR(work(stream));
  ASSIGN_OR_RETURN(const absl::Duration elapsed, timer->GetElapsedDuration());
  return absl::ToDoubleMicroseconds(elapsed);
}

double Median(std::vector<double> samples) {
  std::ranges::sort(samples);
  return (samples[(samples.size() - 1) / 2] + samples[samples.size() / 2]) / 2;
}

}  // namespace sednn
