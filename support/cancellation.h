// Lets long work be cancelled without a callback in every signature.
#pragma once

#include <chrono>
#include <functional>

#include "absl/status/status.h"

namespace sednn {

// `Cancelled` once the innermost scope of this thread has been, and OK without
// a scope. It is cheap enough for each node of a graph: any loop whose length
// the user decides calls it.
absl::Status CheckCancelled();

// While this lives, `CheckCancelled` on its thread asks `cancelled`, at most
// every 20 ms. `cancelled` may be empty.
class CancellationScope {
 public:
  explicit CancellationScope(std::function<bool()> cancelled);
  ~CancellationScope();
  CancellationScope(const CancellationScope&) = delete;
  CancellationScope& operator=(const CancellationScope&) = delete;

 private:
  friend absl::Status CheckCancelled();

  std::function<bool()> ask_;
  CancellationScope* outer_;
  std::chrono::steady_clock::time_point next_question_;
  bool cancelled_ = false;
};

}  // namespace sednn
