// A plugin for the host platform that runs the generating engines' CUDA source
// on the CPU (see emulated_device.inc). It finds wrong indices and misaligned
// accesses where there is no GPU. It finds few races, and is no GPU test.
#include <dlfcn.h>

#include <cstdlib>
#include <filesystem>
#include <mutex>

#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "cuda/codegen/engines.h"
#include "cuda/codegen/tensor_cores.h"
#include "dnn/compiler/rewrites.h"
#include "dnn/register_plugin.h"
#include "stream_executor/host/host_platform.h"
#include "support/file.h"
#include "support/hash.h"
#include "tests/harness/harness.h"

namespace sednn::gpu {
namespace {

std::string ToHostSource(const KernelSource& source, int parameters) {
  std::vector<std::string> arguments;
  arguments.reserve(parameters);
  for (int i = 0; i < parameters; ++i)
    arguments.push_back(absl::StrCat("Argument{", i, "}"));
  return absl::StrCat(
      "#include \"tests/cuda/emulator/emulated_device.inc\"\n",
      absl::StrReplaceAll(
          source.text,
          {{kTensorCores, ""},
           {R"(asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x)))", "x = 1 / x"},
           {R"(asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x)))",
            "x = pow(2.0f, x)"},
           {R"(asm("cvt.f32.f16 %0, %1;" : "=f"(y) : "h"(x.bits)))",
            "y = FromHalf(x.bits)"},
           {R"(asm("cvt.rn.f16.f32 %0, %1;" : "=h"(y.bits) : "f"(f32(x))))",
            "y.bits = ToHalf(x)"},
           {R"(asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(y.bits) : "f"(f32(x))))",
            "y.bits = ToBfloat(x)"}}),
      "void emulator::CallKernel() { ", source.entry, "(",
      absl::StrJoin(arguments, ", "), "); }\n");
}

class EmulatedDnn final : public dnn::DnnSupport {
 public:
  explicit EmulatedDnn(StreamExecutor* parent) : parent_(parent) {}

  absl::Status Init() override {
    const KernelBuilder build =
        [this](const Piece& piece, const KernelSource& source,
               std::string_view) { return Build(piece, source); };
    Target target = {parent_->GetDeviceDescription(), parent_, "emulator"};
    target.engines.push_back(MakeFusionEngine(build));
    target.engines.push_back(MakePlainEngine(build));
    AddGpuRewrites(target);
    set_target(std::move(target));
    return absl::OkStatus();
  }

  absl::StatusOr<dnn::VersionInfo> GetVersion() override {
    return dnn::VersionInfo();
  }

 private:
  using Launch = void(int64_t blocks, int threads, const uint64_t* args,
                      void* memory);

  absl::StatusOr<Launch*> CompileAndLoad(const std::string& text,
                                         bool optimize) {
    const std::scoped_lock lock(mutex_);
    const std::string path = absl::StrCat(directory_, "/", StableHash(text));
    if (!std::filesystem::exists(path)) {
      RETURN_IF_ERROR(WriteFile(path + ".cc", text));
      const std::string command = absl::StrFormat(
          "\"$CC\" -w -std=c++20 -I. -shared -fPIC -fno-gnu-unique "
          "-fcf-protection=none "
          "-Wl,-Bsymbolic -nostartfiles -fno-use-linker-plugin -O%2$d "
          "-fsanitize=alignment -fsanitize-undefined-trap-on-error '%1$s.cc' "
          "-o '%1$s' -lm",
          path, optimize);
      // NOLINTNEXTLINE(bugprone-command-processor): all of it is our own.
      if (std::system(command.c_str()) != 0)
        return absl::InternalError(command);
    }
    void* const library = dlopen(path.c_str(), RTLD_NOW);
    if (library == nullptr) return absl::InternalError(dlerror());
    return reinterpret_cast<Launch*>(dlsym(library, "Launch"));
  }

  absl::StatusOr<std::unique_ptr<Step>> Build(const Piece& piece,
                                              const KernelSource& source) {
    // Most kernels take longer to compile than to run.
    const bool optimize =
        absl::StrContains(source.text, kTensorCores) ||
        source.dimensions.blocks * source.dimensions.threads_per_block > 16384;
    ASSIGN_OR_RETURN(
        Launch* const launch,
        CompileAndLoad(
            ToHostSource(source, piece.port_count() +
                                     (source.workspace_size > 0) +
                                     static_cast<int>(source.sizes.size())),
            optimize));
    const HostCode whole_grid = [this, launch, grid = source.dimensions](
                                    int64_t, const KernelArgs& args) {
      const std::scoped_lock lock(mutex_);
      launch(grid.blocks, grid.threads_per_block, args.data(), threads_.data());
    };
    ASSIGN_OR_RETURN(auto kernel, parent_->LoadKernel(whole_grid));
    KernelSource once = source;
    once.dimensions = {};
    return MakeKernelStep(piece, once, std::move(kernel), "");
  }

  StreamExecutor* parent_;
  std::string directory_ = FreshDirectory();
  std::mutex mutex_;
  std::vector<std::byte> threads_ =
      std::vector<std::byte>(80 << 20);  // 1,024 stacks.
};

[[maybe_unused]] const bool kRegistered =
    dnn::RegisterPlugin<EmulatedDnn>(host::GetHostPlatform, "emulator");

}  // namespace
}  // namespace sednn::gpu
