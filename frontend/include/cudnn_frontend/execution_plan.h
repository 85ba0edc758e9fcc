#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "enums.h"

namespace cudnn_frontend {

namespace graph {
class Graph;
}  // namespace graph

// A copy of what is known of a built plan, from `Graph::get_execution_plan`.
// The graph runs the plan.
class ExecutionPlan {
 public:
  // As `Graph::get_plan_name` gives it.
  const std::string& getTag() const { return tag_; }
  int64_t getWorkspaceSize() const { return workspace_size_; }
  const std::vector<NumericalNote_t>& getAllNumericNotes() const {
    return numeric_notes_;
  }
  const std::vector<BehaviorNote_t>& getAllBehaviorNotes() const {
    return behavior_notes_;
  }
  // In milliseconds. 0 unless `Graph::autotune` has timed it, or it is set.
  float getExecutionTime() const { return milliseconds_; }
  void setExecutionTime(float milliseconds) { milliseconds_ = milliseconds; }
  // Its engine and knobs, which `Graph::create_execution_plan` takes. It has no
  // kernels.
  std::string getJsonRepresentation() const { return json_; }
  // One line, with the tag, the notes and the workspace.
  std::string describe() const;

 private:
  friend class graph::Graph;

  std::string tag_;
  int64_t workspace_size_ = 0;
  std::vector<NumericalNote_t> numeric_notes_;
  std::vector<BehaviorNote_t> behavior_notes_;
  float milliseconds_ = 0;
  std::string json_;
};

}  // namespace cudnn_frontend
