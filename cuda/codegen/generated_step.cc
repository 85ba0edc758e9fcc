#include "cuda/codegen/generated_step.h"

#include <cstring>

#include "absl/cleanup/cleanup.h"
#include "support/hash.h"
#include "support/status.h"

namespace sednn::gpu {
namespace {

absl::StatusOr<std::string> CompileToCubin(const NvrtcApi& nvrtc,
                                           const std::string& source,
                                           int compute_capability) {
  nvrtcProgram program = nullptr;
  nvrtcResult result = nvrtc.nvrtcCreateProgram(
      &program, source.c_str(), "sednn.cu", 0, nullptr, nullptr);
  if (result != NVRTC_SUCCESS) {
    return absl::InternalError(nvrtc.nvrtcGetErrorString(result));
  }
  const absl::Cleanup destroy = [&] { nvrtc.nvrtcDestroyProgram(&program); };
  const std::string architecture =
      absl::StrCat("-arch=sm_", compute_capability);
  const char* const options[] = {architecture.c_str(), "-std=c++17", "-minimal",
                                 "-default-device", "-w"};
  result = nvrtc.nvrtcCompileProgram(program, std::size(options), options);

  const bool compiled = result == NVRTC_SUCCESS;
  size_t size = 0;
  (compiled ? nvrtc.nvrtcGetCUBINSize : nvrtc.nvrtcGetProgramLogSize)(program,
                                                                      &size);
  std::string bytes(size, '\0');
  (compiled ? nvrtc.nvrtcGetCUBIN : nvrtc.nvrtcGetProgramLog)(program,
                                                              bytes.data());
  if (compiled) return bytes;
  return absl::InternalError(
      absl::StrCat(nvrtc.nvrtcGetErrorString(result), ": ", bytes.c_str()));
}

class GeneratedStep final : public Step {
 public:
  GeneratedStep(const Piece& piece, const KernelSource& source,
                std::string binary, std::shared_ptr<const Kernel> kernel)
      : dimensions_(source.dimensions),
        workspace_size_(source.workspace_size),
        copies_(source.copies),
        binary_(std::move(binary)),
        kernel_(std::move(kernel)) {
    for (const Port& port : piece.graph.ports()) {
      scalar_sizes_.push_back(port.role == Role::kScalar ? port.bytes() : 0);
    }
  }

  int64_t workspace_size() const override { return workspace_size_; }
  std::string binary() const override { return binary_; }

  absl::Status Enqueue(Stream& stream, absl::Span<void* const> operands,
                       void* workspace) const override {
    if (copies_ != kNone && operands[copies_] == operands.back())
      return absl::OkStatus();
    KernelArgs args(operands.size());
    for (size_t i = 0; i < args.size(); ++i) {
      if (scalar_sizes_[i] > 0) {
        std::memcpy(&args[i], operands[i], scalar_sizes_[i]);
      } else {
        args[i] = reinterpret_cast<uintptr_t>(operands[i]);
      }
    }
    if (workspace_size_ > 0)
      args.push_back(reinterpret_cast<uintptr_t>(workspace));
    return stream.LaunchKernel(*kernel_, dimensions_, args);
  }

 private:
  LaunchDimensions dimensions_;
  int64_t workspace_size_;
  int copies_;
  std::string binary_;
  std::shared_ptr<const Kernel> kernel_;
  Dims scalar_sizes_;  // By operand; 0 for a pointer.
};

class Sequence final : public Step {
 public:
  explicit Sequence(std::vector<std::unique_ptr<Step>> steps)
      : steps_(std::move(steps)) {}

  int64_t workspace_size() const override {
    int64_t size = 0;
    for (const auto& step : steps_)
      size = std::max(size, step->workspace_size());
    return size;
  }

  std::string binary() const override {
    std::string all;
    for (const auto& step : steps_) all += step->binary();
    return all;
  }

  absl::Status Enqueue(Stream& stream, absl::Span<void* const> operands,
                       void* workspace) const override {
    for (const auto& step : steps_)
      RETURN_IF_ERROR(step->Enqueue(stream, operands, workspace));
    return absl::OkStatus();
  }

 private:
  std::vector<std::unique_ptr<Step>> steps_;
};

// A binary holds, for each kernel, the hash of its source, its cubin, and that
// hash again.
std::string_view FindCubin(std::string_view binary, const std::string& hash) {
  const size_t first = binary.find(hash);
  const size_t last = binary.rfind(hash);
  if (first == last) return "";
  return binary.substr(first + hash.size(), last - first - hash.size());
}

}  // namespace

std::unique_ptr<Step> MakeKernelStep(const Piece& piece,
                                     const KernelSource& source,
                                     std::shared_ptr<const Kernel> kernel,
                                     std::string binary) {
  return std::make_unique<GeneratedStep>(piece, source, std::move(binary),
                                         std::move(kernel));
}

std::unique_ptr<Step> MakeSequence(std::vector<std::unique_ptr<Step>> steps) {
  if (steps.size() == 1) return std::move(steps[0]);
  return std::make_unique<Sequence>(std::move(steps));
}

KernelBuilder NvrtcBuilder(const NvrtcApi& nvrtc, int compute_capability,
                           StreamExecutor* executor) {
  return [&nvrtc, compute_capability, executor](
             const Piece& piece, const KernelSource& source,
             std::string_view binary) -> absl::StatusOr<std::unique_ptr<Step>> {
    const std::string hash = StableHash(source.text);
    std::string cubin(FindCubin(binary, hash));
    if (cubin.empty()) {
      ASSIGN_OR_RETURN(cubin,
                       CompileToCubin(nvrtc, source.text, compute_capability));
    }
    std::shared_ptr<const Kernel> kernel;
    if (executor != nullptr) {
      ASSIGN_OR_RETURN(kernel,
                       executor->LoadKernel(DeviceCode{cubin, source.entry}));
    }
    return MakeKernelStep(piece, source, std::move(kernel),
                          absl::StrCat(hash, cubin, hash));
  };
}

}  // namespace sednn::gpu
