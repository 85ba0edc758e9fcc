// A plugin for the host platform that runs the generating engines' CUDA source
// on the CPU (see machine.h). It finds few races, and is no GPU test.
//
// This folder comes first in the compiler's path, so its cuda/device/isa stands
// in for the library's.
#include <dlfcn.h>

#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <mutex>
#include <set>

#include "absl/strings/str_join.h"
#include "cuda/codegen/engines.h"
#include "cuda/runtime/gpu_descriptions.h"
#include "dnn/compiler/rewrites.h"
#include "dnn/register_plugin.h"
#include "stream_executor/host/host_platform.h"
#include "support/file.h"
#include "support/hash.h"
#include "tests/cuda/emulator/machine.h"
#include "tests/harness/harness.h"
#include "tests/harness/kernel_cache.h"

namespace sednn::gpu {
namespace {

// Gives the emulator a way to call the kernel, and to find its static
// variables.
std::string ToHostSource(const Piece& piece, const KernelSource& source) {
  const size_t parameters = (piece.batched ? 1 : piece.port_count()) +
                            (source.workspace_size > 0) + source.sizes.size() +
                            source.maps.size();
  std::vector<std::string> arguments;
  arguments.reserve(parameters);
  for (size_t i = 0; i < parameters; ++i)
    arguments.push_back(absl::StrCat("emulator::Argument{", i, "}"));
  return absl::StrFormat(
      "#include \"builtins.cuh\"\n"
      "%s"
      "namespace sednn::gpu::device {\n"
      "alignas(128) char dynamic_shared[%d];\n"
      "extern \"C\" char __bss_start[], _end[];\n"
      "extern \"C\" void Describe(emulator::Grid& grid) {\n"
      "  grid.kernel = [] { %s(%s); };\n"
      "  grid.shared = __bss_start;\n"
      "  grid.shared_size = _end - __bss_start;\n"
      "}}\n",
      source.text, source.dimensions.shared_bytes, source.entry,
      absl::StrJoin(arguments, ", "));
}

constexpr std::string_view kFlags =
    "-w -std=c++20 -Itests/cuda/emulator -I. -shared -fPIC -pipe "
    "-fno-gnu-unique -fno-strict-aliasing -fno-exceptions -Wl,-Bsymbolic "
    "-nostdlib -fno-use-linker-plugin -O1 -fsanitize=alignment "
    "-fsanitize-undefined-trap-on-error";

// Of all that a kernel can include.
std::string HashOfHeaders() {
  std::set<std::string> paths;
  for (const char* folder : {"cuda/device", "tests/cuda/emulator"}) {
    for (const auto& file :
         std::filesystem::recursive_directory_iterator(folder)) {
      if (file.is_regular_file()) paths.insert(file.path());
    }
  }
  std::string all;
  for (const std::string& path : paths)
    absl::StrAppend(&all, path, ReadFile(path).value());
  return StableHash(all);
}

absl::StatusOr<std::string> CompileToLibrary(const std::string& text) {
  const std::string path = FreshDirectory() + "/kernel";
  RETURN_IF_ERROR(WriteFile(path + ".cc", text));
  const std::string command =
      absl::StrFormat("\"$CC\" %1$s '%2$s.cc' -o '%2$s' -lgcc", kFlags, path);
  // NOLINTNEXTLINE(bugprone-command-processor): all of it is our own.
  if (std::system(command.c_str()) != 0) return absl::InternalError(command);
  return ReadFile(path);
}

absl::StatusOr<TensorMap> EncodeRowMap(const TensorMapLayout& layout,
                                       void* address) {
  if (layout.dims.size() != 2 || layout.box[1] != 1 ||
      layout.swizzle_bytes != 0)
    return absl::InternalError(
        "the emulator has only boxes in one row of a matrix");
  if ((reinterpret_cast<uintptr_t>(address) | layout.strides[0]) % 16 != 0)
    return absl::InternalError("the tensor map is misaligned");
  const emulator::RowMap rows = {
      static_cast<const char*>(address),
      static_cast<int64_t>(layout.dims[0]) * layout.element_bytes,
      static_cast<int64_t>(layout.dims[1]),
      static_cast<int64_t>(layout.strides[0]),
      layout.element_bytes,
      static_cast<int>(layout.box[0]) * layout.element_bytes};
  TensorMap map = {};
  std::memcpy(&map, &rows, sizeof(rows));
  return map;
}

class EmulatedDnn final : public dnn::DnnSupport {
 public:
  explicit EmulatedDnn(StreamExecutor* parent) : parent_(parent) {}

  absl::Status Init() override {
    const KernelBuilder build =
        [this](const Piece& piece, const KernelSource& source,
               std::string_view) { return Build(piece, source); };
    Target target = {parent_->GetDeviceDescription(), parent_, "emulator"};
    const DeviceDescription gpu = FindKnownGpu("h200")->description;
    target.engines.push_back(MakeDirectEngine(gpu, build));
    target.engines.push_back(MakeFusionEngine(gpu, build));
    target.engines.push_back(MakePlainEngine(build));
    AddGpuRewrites(target);
    set_target(std::move(target));
    return absl::OkStatus();
  }

  absl::StatusOr<dnn::VersionInfo> GetVersion() override {
    return dnn::VersionInfo();
  }

 private:
  // Gives a grid that has the kernel and its shared memory.
  absl::StatusOr<emulator::Grid> CompileAndLoad(const std::string& text) {
    static const auto& headers = *new std::string(HashOfHeaders());
    ASSIGN_OR_RETURN(
        const std::string path,
        CachedKernel(absl::StrCat(std::getenv("CC"), kFlags, headers, text),
                     [&] { return CompileToLibrary(text); }));
    const std::scoped_lock lock(mutex_);
    void* const library = dlopen(path.c_str(), RTLD_NOW);
    if (library == nullptr) return absl::InternalError(dlerror());
    emulator::Grid grid = {};
    reinterpret_cast<void (*)(emulator::Grid&)>(dlsym(library, "Describe"))(
        grid);
    return grid;
  }

  absl::StatusOr<std::unique_ptr<Step>> Build(const Piece& piece,
                                              const KernelSource& source) {
    const LaunchDimensions& dimensions = source.dimensions;
    ASSIGN_OR_RETURN(emulator::Grid grid,
                     CompileAndLoad(ToHostSource(piece, source)));
    grid.blocks = dimensions.blocks;
    grid.threads = dimensions.threads_per_block;
    grid.cluster = dimensions.cluster;
    const HostCode row_of_blocks =
        [this, grid](int64_t row, const KernelArgs& args) mutable {
          std::vector<const void*> arguments(args.size());
          for (size_t i = 0; i < args.size(); ++i)
            arguments[i] = args.address(i);
          grid.arguments = arguments.data();
          const std::scoped_lock lock(mutex_);
          emulator::block_index.y = row;
          emulator::Run(grid);
        };
    KernelCall call = CallOf(piece, source, EncodeRowMap);
    call.dimensions = {};
    return MakeKernelStep(parent_, row_of_blocks, std::move(call));
  }

  StreamExecutor* parent_;
  std::mutex mutex_;
};

[[maybe_unused]] const bool kRegistered =
    dnn::RegisterPlugin<EmulatedDnn>(host::GetHostPlatform, "emulator");

}  // namespace
}  // namespace sednn::gpu
