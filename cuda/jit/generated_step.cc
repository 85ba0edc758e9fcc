#include "cuda/jit/generated_step.h"

#include <cstring>

#include "cuda/jit/nvrtc.h"
#include "support/hash.h"
#include "support/lru_cache.h"
#include "support/status.h"

namespace sednn::gpu {
namespace {

constexpr size_t kRememberedCubins = 1024;

class GeneratedStep final : public Step {
 public:
  GeneratedStep(const Piece& piece, const KernelSource& source,
                std::string binary, std::shared_ptr<const Kernel> kernel)
      : dimensions_(source.dimensions),
        workspace_size_(source.workspace_size),
        copies_(source.copies),
        sizes_(source.sizes),
        binary_(std::move(binary)),
        kernel_(std::move(kernel)) {
    for (const Port& port : piece.graph.ports()) {
      scalar_sizes_.push_back(port.role == Role::kScalar ? port.bytes() : 0);
    }
  }

  int64_t workspace_size() const override { return workspace_size_; }
  std::string binary() const override { return binary_; }
  std::optional<int64_t> shared_memory_size() const override {
    return SharedMemoryOf(absl::ClippedSubstr(binary_, kHashSize));
  }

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
    args.insert(args.end(), sizes_.begin(), sizes_.end());
    return stream.LaunchKernel(*kernel_, dimensions_, args);
  }

 private:
  LaunchDimensions dimensions_;
  int64_t workspace_size_;
  int copies_;
  Dims sizes_;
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

  std::optional<int64_t> shared_memory_size() const override {
    int64_t size = 0;
    for (const auto& step : steps_) {
      const std::optional<int64_t> own = step->shared_memory_size();
      if (!own) return std::nullopt;
      size = std::max(size, *own);
    }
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

}  // namespace

std::string Enclose(std::string_view bytes, std::string_view hash) {
  return absl::StrCat(hash, bytes, hash);
}

std::string_view FindEnclosed(std::string_view binary, std::string_view hash) {
  const size_t first = binary.find(hash);
  const size_t last = binary.rfind(hash);
  if (first == last) return "";
  return binary.substr(first + hash.size(), last - first - hash.size());
}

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
  return [&nvrtc, compute_capability, executor,
          known = std::make_shared<LruCache<std::string>>(kRememberedCubins)](
             const Piece& piece, const KernelSource& source,
             std::string_view binary) -> absl::StatusOr<std::unique_ptr<Step>> {
    const std::string hash = StableHash(source.text);
    std::string cubin(FindEnclosed(binary, hash));
    if (cubin.empty()) cubin = known->Find(hash).value_or("");
    if (cubin.empty()) {
      ASSIGN_OR_RETURN(cubin,
                       CompileToCubin(nvrtc, source.text, compute_capability));
    }
    std::shared_ptr<const Kernel> kernel;
    if (executor != nullptr) {
      ASSIGN_OR_RETURN(kernel,
                       executor->LoadKernel(DeviceCode{cubin, source.entry}));
    }
    known->Insert(hash, cubin);
    return MakeKernelStep(piece, source, std::move(kernel),
                          Enclose(cubin, hash));
  };
}

}  // namespace sednn::gpu
