#include "tests/harness/late_inputs.h"

#include "absl/strings/str_cat.h"
#include "cuda/jit/generated_step.h"
#include "support/math.h"
#include "support/status.h"
#include "tests/harness/forwarding_engine.h"

namespace sednn {
namespace {

constexpr int kThreads = 1024;
constexpr int64_t kSpoiledBytes = 1 << 16;
constexpr int64_t kGapBytes = 1 << 12;

constexpr std::string_view kLoops = R"cuda(
#define EACH(bytes) __syncthreads(); for (long i = threadIdx.x; i < bytes; i += blockDim.x)
)cuda";

constexpr std::string_view kReleaseAndWait = R"cuda(
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
  for (const long start = clock64(); clock64() - start < 200000;) {}
)cuda";

// Runs a step on copies of its inputs, behind its own workspace. One kernel
// poisons them, and the next is slow to fill them. A last one passes on to the
// inputs whatever the step changed in the copies, so that a test can see it.
class OnLateCopies final : public Step {
 public:
  static absl::StatusOr<std::unique_ptr<Step>> Create(
      std::unique_ptr<Step> step, const Piece& piece,
      const gpu::KernelBuilder& build) {
    auto late = std::make_unique<OnLateCopies>();
    std::string parameters;
    std::string poison;
    std::string pass_on;
    std::string fill =
        absl::StrCat(kReleaseAndWait, "EACH(",
                     std::min(step->workspace_size(), kSpoiledBytes),
                     ") scratch[i] = -1;\n");
    int64_t end = step->workspace_size();
    for (int i = 0; i < piece.port_count(); ++i) {
      const Port& port = piece.port(i);
      absl::StrAppend(&parameters, "char* p", i, ", ");
      if (port.role != Role::kInput) continue;
      // No more aligned than was promised.
      const int64_t start = late->copies_[i] =
          RoundUp(end, 256) + piece.alignments[i];
      // The input itself cannot tell what changed: an output may overwrite it.
      // The gap lets a read past the copy still meet poison.
      const int64_t spare_start = start + port.bytes() + kGapBytes;
      const std::string each = absl::StrCat("EACH(", port.bytes(), ") ");
      const std::string input = absl::StrCat("p", i, "[i]");
      const std::string copy = absl::StrCat("scratch[", start, " + i]");
      const std::string spare = absl::StrCat("scratch[", spare_start, " + i]");
      absl::StrAppend(&poison, each, copy, " = -1;\n");
      absl::StrAppend(&fill, each, copy, " = ", spare, " = ", input, ";\n");
      absl::StrAppend(&pass_on, each, "if (", copy, " != ", spare, ") ", input,
                      " = ", copy, ";\n");
      end = spare_start + port.bytes();
    }
    std::vector<std::unique_ptr<Step>> kernels;
    for (const std::string& body : {poison, fill, pass_on}) {
      const std::string text = absl::StrCat(
          kLoops, "extern \"C\" __global__ void __launch_bounds__(", kThreads,
          ") late(", parameters, "char* scratch) {\n", body, "}\n");
      ASSIGN_OR_RETURN(kernels.emplace_back(),
                       build(piece, {"late", text, {1, kThreads}, end}, ""));
    }
    late->pass_on_ = std::move(kernels.back());
    kernels.pop_back();
    late->copy_ = gpu::MakeSequence(std::move(kernels));
    late->step_ = std::move(step);
    return late;
  }

  int64_t workspace_size() const override { return copy_->workspace_size(); }

  absl::Status Enqueue(Stream& stream, absl::Span<void* const> operands,
                       void* workspace) const override {
    RETURN_IF_ERROR(copy_->Enqueue(stream, operands, workspace));
    std::vector<void*> moved(operands.begin(), operands.end());
    for (const auto& [port, start] : copies_)
      moved[port] = static_cast<char*>(workspace) + start;
    RETURN_IF_ERROR(step_->Enqueue(stream, moved, workspace));
    return pass_on_->Enqueue(stream, operands, workspace);
  }

 private:
  std::map<int, int64_t> copies_;  // By port.
  std::unique_ptr<Step> copy_;
  std::unique_ptr<Step> step_;
  std::unique_ptr<Step> pass_on_;
};

class LateInputs final : public ForwardingEngine {
 public:
  LateInputs(const Engine& engine, StreamExecutor& executor)
      : ForwardingEngine(engine),
        build_(gpu::NvrtcBuilder(
            **gpu::Import<gpu::NvrtcApi>(),
            executor.GetDeviceDescription().compute_capability, &executor)) {}

  absl::StatusOr<std::unique_ptr<Step>> Build(const Piece& piece,
                                              const Plan& plan,
                                              std::string_view) const override {
    ASSIGN_OR_RETURN(auto step, engine_.Build(piece, plan, ""));
    if (!is_vendors()) return step;
    return OnLateCopies::Create(std::move(step), piece, build_);
  }

 private:
  gpu::KernelBuilder build_;
};

}  // namespace

std::unique_ptr<Engine> WithLateInputs(const Engine& engine,
                                       StreamExecutor& executor) {
  return std::make_unique<LateInputs>(engine, executor);
}

}  // namespace sednn
