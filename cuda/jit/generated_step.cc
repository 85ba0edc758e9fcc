#include "cuda/jit/generated_step.h"

#include "cuda/jit/device_headers.h"
#include "cuda/jit/nvrtc.h"
#include "support/hash.h"
#include "support/lru_cache.h"
#include "support/status.h"

namespace sednn::gpu {
namespace {

constexpr size_t kRememberedCubins = 1024;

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
  const ArgumentWriter arguments =
      [scalar_sizes, encode, has_workspace = source.workspace_size > 0,
       sizes = source.sizes,
       maps = source.maps](absl::Span<void* const> operands,
                           void* workspace) -> absl::StatusOr<KernelArgs> {
    KernelArgs args;
    for (size_t i = 0; i < operands.size(); ++i) {
      if (scalar_sizes[i] > 0) {
        args.AddBytes(operands[i], scalar_sizes[i]);
      } else {
        args.push_back(operands[i]);
      }
    }
    if (has_workspace) args.push_back(workspace);
    for (const int64_t size : sizes) args.push_back(size);
    for (const auto& [operand, layout] : maps) {
      ASSIGN_OR_RETURN(const TensorMap map, encode(layout, operands[operand]));
      args.push_back(map);
    }
    return args;
  };
  return {source.dimensions, arguments, source.workspace_size, source.copies};
}

KernelBuilder NvrtcBuilder(const NvrtcApi& nvrtc, int compute_capability,
                           StreamExecutor* executor) {
  return [&nvrtc, compute_capability, executor,
          known = std::make_shared<LruCache<std::string>>(kRememberedCubins)](
             const Piece& piece, const KernelSource& source,
             std::string_view binary) -> absl::StatusOr<std::unique_ptr<Step>> {
    const std::string hash = StableHash(
        absl::StrCat(DeviceHeadersHash(), source.approximates, source.text));
    std::string cubin(FindEnclosed(binary, hash));
    if (cubin.empty()) cubin = known->Find(hash).value_or("");
    if (cubin.empty()) {
      ASSIGN_OR_RETURN(cubin,
                       CompileToCubin(nvrtc, source.text, compute_capability,
                                      source.approximates));
    }
    KernelCall call =
        CallOf(piece, source,
               [executor](const TensorMapLayout& layout, void* address) {
                 return EncodeTensorMap(*executor, layout, address);
               });
    call.static_shared_bytes = SharedMemoryOf(cubin);
    call.binary = Enclose(cubin, hash);
    ASSIGN_OR_RETURN(auto step,
                     MakeKernelStep(executor, DeviceCode{cubin, source.entry},
                                    std::move(call)));
    known->Insert(hash, cubin);
    return step;
  };
}

}  // namespace sednn::gpu
