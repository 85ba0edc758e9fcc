#pragma once

#include <vector>

#include "absl/status/statusor.h"
#include "stream_executor/stream_executor.h"

namespace sednn {

// The time that the device takes for what `work` queues.
absl::StatusOr<double> TimeMicroseconds(Stream& stream, const StreamWork& work);

double Median(std::vector<double> samples);

}  // namespace sednn
