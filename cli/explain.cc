// The commands that compile a graph and run nothing: explain and compile.
#include <iostream>

#include "cli/job.h"
#include "support/file.h"
#include "support/status.h"

namespace sednn::cli {

absl::Status Explain(const Flags& flags) {
  ASSIGN_OR_RETURN(Job job, Job::Open(flags, Tuning::kOff));
  ASSIGN_OR_RETURN(const Executable executable, job.Compile());
  if (flags.json) {
    Json json = job.Summary(executable);
    json["pieces"] = ToJson(executable.pieces());
    Print(json);
  } else if (flags.dot) {
    std::cout << ToDot(executable.pieces());
  } else {
    std::cout << executable.Explain() << "\n" << job.SummaryText(executable);
  }
  return absl::OkStatus();
}

absl::Status Compile(const Flags& flags) {
  ASSIGN_OR_RETURN(Job job, Job::Open(flags, Tuning::kDefault));
  RETURN_IF_ERROR(job.guard().Claim(flags.output));
  ASSIGN_OR_RETURN(const Executable executable, job.Compile());
  RETURN_IF_ERROR(AsBadInput(WriteFile(flags.output, executable.Serialize())));
  std::cout << job.SummaryText(executable);
  return absl::OkStatus();
}

}  // namespace sednn::cli
