#include "tests/harness/late_inputs.h"

#include "absl/strings/str_cat.h"
#include "cuda/codegen/generated_step.h"
#include "support/status.h"

namespace sednn {
namespace {

constexpr int kThreads = 1024;
constexpr int64_t kSpoiledBytes = 1 << 16;

constexpr std::string_view kLoops = R"cuda(
#define EACH(bytes) __syncthreads(); for (long i = threadIdx.x; i < bytes; i += blockDim.x)
)cuda";

constexpr std::string_view kReleaseAndWait = R"cuda(
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
  for (const long start = clock64(); clock64() - start < 200000;) {}
)cuda";

// Two kernels: one moves the inputs behind the step's own workspace, and the
// other brings them back.
std::vector<gpu::KernelSource> HideAndRestore(const Piece& piece,
                                              int64_t own_bytes) {
  std::string parameters;
  std::string save;
  std::string poison;
  std::string restore =
      absl::StrCat(kReleaseAndWait, "EACH(", std::min(own_bytes, kSpoiledBytes),
                   ") scratch[i] = -1;\n");
  int64_t end = own_bytes;
  for (int i = 0; i < piece.port_count(); ++i) {
    const Port& port = piece.port(i);
    absl::StrAppend(&parameters, "char* p", i, ", ");
    if (port.role != Role::kInput) continue;
    const std::string each = absl::StrCat("EACH(", port.bytes(), ") ");
    absl::StrAppend(&save, each, "scratch[", end, " + i] = p", i, "[i];\n");
    absl::StrAppend(&poison, each, "p", i, "[i] = -1;\n");
    absl::StrAppend(&restore, each, "p", i, "[i] = scratch[", end, " + i];\n");
    end += port.bytes();
  }
  const auto kernel = [&](const std::string& body) {
    const std::string text = absl::StrCat(
        kLoops, "extern \"C\" __global__ void __launch_bounds__(", kThreads,
        ") late(", parameters, "char* scratch) {\n", body, "}\n");
    return gpu::KernelSource{"late", text, {1, kThreads}, end};
  };
  return {kernel(save + poison), kernel(restore)};
}

class LateInputs final : public Engine {
 public:
  LateInputs(const Engine& engine, StreamExecutor& executor)
      : engine_(engine),
        build_(gpu::NvrtcBuilder(
            **gpu::Import<gpu::NvrtcApi>(),
            executor.GetDeviceDescription().compute_capability, &executor)) {}

  std::string_view name() const override { return engine_.name(); }
  absl::Span<const Pattern> patterns() const override {
    return engine_.patterns();
  }

  absl::StatusOr<std::vector<Plan>> Propose(
      const Piece& piece, const CompileOptions& options) const override {
    return engine_.Propose(piece, options);
  }

  absl::StatusOr<std::unique_ptr<Step>> Build(const Piece& piece,
                                              const Plan& plan,
                                              std::string_view) const override {
    ASSIGN_OR_RETURN(auto step, engine_.Build(piece, plan, ""));
    if (name() != "cudnn" && name() != "cublas") return step;
    std::vector<std::unique_ptr<Step>> steps;
    for (const gpu::KernelSource& source :
         HideAndRestore(piece, step->workspace_size())) {
      ASSIGN_OR_RETURN(steps.emplace_back(), build_(piece, source, ""));
    }
    steps.push_back(std::move(step));
    return gpu::MakeSequence(std::move(steps));
  }

 private:
  const Engine& engine_;
  gpu::KernelBuilder build_;
};

}  // namespace

std::unique_ptr<Engine> WithLateInputs(const Engine& engine,
                                       StreamExecutor& executor) {
  return std::make_unique<LateInputs>(engine, executor);
}

}  // namespace sednn
