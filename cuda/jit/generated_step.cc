#include "cuda/jit/generated_step.h"

#include <algorithm>
#include <cstring>
#include <mutex>

#include "absl/container/inlined_vector.h"
#include "cuda/jit/device_headers.h"
#include "cuda/jit/nvrtc.h"
#include "support/hash.h"
#include "support/lru_cache.h"
#include "support/status.h"

namespace sednn::gpu {
namespace {

constexpr size_t kRememberedCubins = 1024;

// A compiled kernel. The steps that use it at one time share one loaded copy.
// Thread-safe.
class Cubin {
 public:
  Cubin(const std::string& image, std::string hash)
      : hash_(std::move(hash)),
        binary_(std::make_shared<std::string>(Enclose(image, hash_))),
        shared_bytes_(SharedMemoryOf(image)) {}

  absl::StatusOr<std::unique_ptr<Step>> MakeStep(StreamExecutor* executor,
                                                 const std::string& entry,
                                                 KernelCall call) {
    call.static_shared_bytes = shared_bytes_;
    call.binary = binary_;
    const std::scoped_lock lock(mutex_);
    std::shared_ptr<const Kernel> kernel = loaded_.lock();
    if (kernel == nullptr && executor != nullptr) {
      const std::string image(FindEnclosed(*binary_, hash_));
      ASSIGN_OR_RETURN(kernel, executor->LoadKernel(DeviceCode{image, entry}));
      loaded_ = kernel;
    }
    return MakeKernelStep(std::move(kernel), std::move(call));
  }

 private:
  std::string hash_;
  std::shared_ptr<const std::string> binary_;
  std::optional<int64_t> shared_bytes_;
  std::mutex mutex_;
  std::weak_ptr<const Kernel> loaded_;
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

KernelCall CallOf(const Piece& piece, const KernelSource& source,
                  const TensorMapEncoder& encode) {
  Dims scalar_sizes;  // By operand; 0 for a pointer.
  for (const Port& port : piece.graph.ports())
    scalar_sizes.push_back(port.role == Role::kScalar ? port.bytes() : 0);
  const size_t table_size =
      piece.batched ? source.batch_capacity * scalar_sizes.size() : 0;
  const ArgumentWriter arguments =
      [scalar_sizes, table_size, encode,
       has_workspace = source.workspace_size > 0, sizes = source.sizes,
       maps = source.maps](absl::Span<void* const> operands,
                           void* workspace) -> absl::StatusOr<KernelArgs> {
    absl::InlinedVector<uint64_t, 16> words(
        std::max(table_size, operands.size()));
    for (size_t i = 0; i < operands.size(); ++i) {
      const int64_t bytes = scalar_sizes[i % scalar_sizes.size()];
      words[i] = bytes > 0 ? 0 : reinterpret_cast<uintptr_t>(operands[i]);
      std::memcpy(&words[i], operands[i], bytes);
    }
    KernelArgs args;
    if (table_size > 0) {
      args.AddBytes(words.data(), table_size * sizeof(uint64_t));
    } else {
      for (const uint64_t word : words) args.push_back(word);
    }
    if (has_workspace) args.push_back(workspace);
    for (const int64_t size : sizes) args.push_back(size);
    for (const auto& [operand, layout] : maps) {
      ASSIGN_OR_RETURN(const TensorMap map, encode(layout, operands[operand]));
      args.push_back(map);
    }
    return args;
  };
  return {.dimensions = source.dimensions,
          .arguments = arguments,
          .workspace_size = source.workspace_size,
          .copies = source.copies,
          .batch_capacity = source.copies == kNone ? source.batch_capacity : 1,
          .operands_per_row = piece.batched ? piece.port_count() : 0};
}

KernelBuilder NvrtcBuilder(const NvrtcApi& nvrtc, int compute_capability,
                           StreamExecutor* executor) {
  return [&nvrtc, compute_capability, executor,
          known = std::make_shared<LruCache<std::shared_ptr<Cubin>>>(
              kRememberedCubins)](
             const Piece& piece, const KernelSource& source,
             std::string_view binary) -> absl::StatusOr<std::unique_ptr<Step>> {
    const std::string hash = StableHash(
        absl::StrCat(DeviceHeadersHash(), source.approximates, source.text));
    KernelCall call =
        CallOf(piece, source,
               [executor](const TensorMapLayout& layout, void* address) {
                 return EncodeTensorMap(*executor, layout, address);
               });
    std::shared_ptr<Cubin> cubin = known->Find(hash).value_or(nullptr);
    if (cubin == nullptr) {
      std::string image(FindEnclosed(binary, hash));
      call.was_compiled = image.empty();
      if (image.empty()) {
        ASSIGN_OR_RETURN(image,
                         CompileToCubin(nvrtc, source.text, compute_capability,
                                        source.approximates));
      }
      cubin = std::make_shared<Cubin>(image, hash);
    }
    ASSIGN_OR_RETURN(auto step,
                     cubin->MakeStep(executor, source.entry, std::move(call)));
    known->Insert(hash, cubin);
    return step;
  };
}

}  // namespace sednn::gpu
