#include "cuda/jit/generated_step.h"

#include <algorithm>
#include <cstring>

#include "absl/container/inlined_vector.h"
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
