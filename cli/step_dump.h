// What `run` can show of the steps inside an executable.
#pragma once

#include <optional>
#include <string>

#include "cli/job.h"
#include "dnn/compiler/tuning/replay.h"

namespace sednn::cli {

// The timed pieces, end to end, in the trace event format that Perfetto opens.
Json ToTrace(const std::vector<PieceReport>& pieces);

struct FirstNan {
  int piece;
  bool inherited;  // Whether an input held one already.
};

// Runs once, and writes what each step read and wrote to a file in `folder`.
// It writes none if `guard` refuses one.
absl::StatusOr<std::optional<FirstNan>> DumpSteps(const Replay& replay,
                                                  const std::string& folder,
                                                  OverwriteGuard& guard);

}  // namespace sednn::cli
