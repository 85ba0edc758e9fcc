#include "tests/harness/late_inputs.h"

#include "absl/log/check.h"
#include "support/math.h"
#include "support/status.h"
#include "tests/harness/forwarding_engine.h"
#include "tests/harness/late_copy.h"

namespace sednn {
namespace {

constexpr int64_t kSpoiledBytes = 1 << 16;
constexpr int64_t kGapBytes = 1 << 12;

// Runs a step on copies of its inputs, behind its own workspace. One kernel
// poisons them, and the next is slow to fill them. A last one passes on to the
// inputs whatever the step changed in the copies, so that a test can see it.
class OnLateCopies final : public Step {
 public:
  OnLateCopies(std::unique_ptr<Step> step, const Piece& piece,
               std::shared_ptr<const Kernel> kernel)
      : step_(std::move(step)),
        kernel_(std::move(kernel)),
        end_(step_->workspace_size()) {
    for (int i = 0; i < piece.port_count(); ++i) {
      const Port& port = piece.port(i);
      if (port.role != Role::kInput) continue;
      // No more aligned than was promised.
      const int64_t start = RoundUp(end_, 256) + piece.alignments[i];
      // The input itself cannot tell what changed: an output may overwrite it.
      // The gap lets a read past the copy still meet poison.
      const int64_t spare = start + port.bytes() + kGapBytes;
      copies_.push_back({i, start, spare, port.bytes()});
      end_ = spare + port.bytes();
    }
    CHECK_LE(copies_.size(), LateCopies::kMost);
  }

  int64_t workspace_size() const override { return end_; }

  absl::Status Enqueue(Stream& stream, absl::Span<void* const> operands,
                       void* workspace) const override {
    char* const scratch = static_cast<char*>(workspace);
    LateCopies late = {
        .workspace = scratch,
        .spoiled_bytes = std::min(step_->workspace_size(), kSpoiledBytes)};
    std::vector<void*> moved(operands.begin(), operands.end());
    for (const auto& [port, start, spare, bytes] : copies_) {
      moved[port] = scratch + start;
      late.inputs[late.count++] = {static_cast<char*>(operands[port]),
                                   scratch + start, scratch + spare, bytes};
    }
    const auto launch = [&](LateCopies::Phase phase) {
      return stream.LaunchKernel(*kernel_, {1, LateCopies::kThreads},
                                 KernelArgs::Of(late, phase));
    };
    RETURN_IF_ERROR(launch(LateCopies::kPoison));
    RETURN_IF_ERROR(launch(LateCopies::kFill));
    RETURN_IF_ERROR(step_->Enqueue(stream, moved, workspace));
    return launch(LateCopies::kPassOn);
  }

 private:
  struct Copy {
    int port;
    int64_t start;
    int64_t spare;
    int64_t bytes;
  };

  std::unique_ptr<Step> step_;
  std::shared_ptr<const Kernel> kernel_;
  std::vector<Copy> copies_;
  int64_t end_;
};

class LateInputs final : public ForwardingEngine {
 public:
  LateInputs(const Engine& engine, StreamExecutor& executor)
      : ForwardingEngine(engine),
        kernel_(executor.LoadKernel(LinkedCode{LateCopyKernel()}).value()) {}

  absl::StatusOr<std::unique_ptr<Step>> Build(const Piece& piece,
                                              const Plan& plan,
                                              std::string_view) const override {
    ASSIGN_OR_RETURN(auto step, engine_.Build(piece, plan, ""));
    if (!is_vendors()) return step;
    return std::make_unique<OnLateCopies>(std::move(step), piece, kernel_);
  }

 private:
  std::shared_ptr<const Kernel> kernel_;
};

}  // namespace

std::unique_ptr<Engine> WithLateInputs(const Engine& engine,
                                       StreamExecutor& executor) {
  return std::make_unique<LateInputs>(engine, executor);
}

}  // namespace sednn
