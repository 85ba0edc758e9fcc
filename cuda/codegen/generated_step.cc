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
  GeneratedStep(const Piece& piece, LaunchDimensions dimensions,
                std::string binary, std::shared_ptr<const Kernel> kernel)
      : dimensions_(dimensions),
        binary_(std::move(binary)),
        kernel_(std::move(kernel)) {
    for (const Port& port : piece.graph.ports()) {
      scalar_sizes_.push_back(port.role == Role::kScalar ? port.bytes() : 0);
    }
  }

  std::string binary() const override { return binary_; }

  absl::Status Enqueue(Stream& stream, absl::Span<void* const> operands,
                       void*) const override {
    KernelArgs args(operands.size());
    for (size_t i = 0; i < args.size(); ++i) {
      if (scalar_sizes_[i] > 0) {
        std::memcpy(&args[i], operands[i], scalar_sizes_[i]);
      } else {
        args[i] = reinterpret_cast<uintptr_t>(operands[i]);
      }
    }
    return stream.LaunchKernel(*kernel_, dimensions_, args);
  }

 private:
  LaunchDimensions dimensions_;
  std::string binary_;
  std::shared_ptr<const Kernel> kernel_;
  Dims scalar_sizes_;  // By operand; 0 for a pointer.
};

}  // namespace

std::unique_ptr<Step> MakeKernelStep(const Piece& piece,
                                     std::shared_ptr<const Kernel> kernel,
                                     LaunchDimensions dimensions,
                                     std::string binary) {
  return std::make_unique<GeneratedStep>(piece, dimensions, std::move(binary),
                                         std::move(kernel));
}

// A binary is the hash of the source, and then the cubin.
KernelBuilder NvrtcBuilder(const NvrtcApi& nvrtc, int compute_capability,
                           StreamExecutor* executor) {
  return [&nvrtc, compute_capability, executor](
             const Piece& piece, const KernelSource& source,
             std::string_view binary) -> absl::StatusOr<std::unique_ptr<Step>> {
    const std::string hash = StableHash(source.text);
    std::string cubin;
    if (binary.starts_with(hash)) {
      cubin = binary.substr(hash.size());
    } else {
      ASSIGN_OR_RETURN(cubin,
                       CompileToCubin(nvrtc, source.text, compute_capability));
    }
    std::shared_ptr<const Kernel> kernel;
    if (executor != nullptr) {
      ASSIGN_OR_RETURN(kernel,
                       executor->LoadKernel(DeviceCode{cubin, source.entry}));
    }
    return MakeKernelStep(piece, std::move(kernel), source.dimensions,
                          hash + cubin);
  };
}

}  // namespace sednn::gpu
