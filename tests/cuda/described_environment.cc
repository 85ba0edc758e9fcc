// Puts a quicker NVRTC under the plugin. These tests run no kernel, so it
// leaves out its slowest optimizations, which halves its time, and it keeps its
// results. A test of the final code makes an `NvrtcApi` of its own.
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "cuda/jit/device_headers.h"
#include "cuda/jit/nvrtc.h"
#include "support/file.h"
#include "tests/harness/harness.h"
#include "tests/harness/kernel_cache.h"

namespace sednn::gpu {
namespace {

const NvrtcApi& RealNvrtc() {
  static const auto& real = *new NvrtcApi;
  return real;
}

// Of the thread's latest program.
thread_local std::string program_source;
thread_local std::string program_cubin;

nvrtcResult CreateProgram(nvrtcProgram* program, const char* source,
                          const char* name, int count, const char* const* texts,
                          const char* const* paths) {
  program_source = source;
  return RealNvrtc().nvrtcCreateProgram(program, source, name, count, texts,
                                        paths);
}

nvrtcResult CompileProgram(nvrtcProgram program, int count,
                           const char* const* given) {
  const NvrtcApi& nvrtc = RealNvrtc();
  std::vector<const char*> options(given, given + count);
  options.push_back("--Ofast-compile=mid");
  const auto compile = [&]() -> absl::StatusOr<std::string> {
    if (nvrtc.nvrtcCompileProgram(program, count + 1, options.data()) !=
        NVRTC_SUCCESS)
      return absl::InternalError("the program's log says why");
    size_t size = 0;
    nvrtc.nvrtcGetCUBINSize(program, &size);
    std::string cubin(size, '\0');
    nvrtc.nvrtcGetCUBIN(program, cubin.data());
    return cubin;
  };
  int major = 0;
  int minor = 0;
  nvrtc.nvrtcVersion(&major, &minor);
  const std::string key =
      absl::StrCat(major, ".", minor, absl::StrJoin(options, " "),
                   DeviceHeadersHash(), program_source);
  // PTX is read from the program itself.
  if (absl::StrContains(key, "-arch=compute_"))
    return nvrtc.nvrtcCompileProgram(program, count + 1, options.data());
  const absl::StatusOr<std::string> path = CachedKernel(key, compile);
  if (!path.ok()) return NVRTC_ERROR_COMPILATION;
  program_cubin = ReadFile(*path).value();
  return NVRTC_SUCCESS;
}

class QuickNvrtc final : public testing::Environment {
  void SetUp() override {
    ASSERT_OK_AND_ASSIGN(const NvrtcApi* const shared, Import<NvrtcApi>());
    auto& nvrtc = const_cast<NvrtcApi&>(*shared);
    nvrtc.nvrtcCreateProgram = CreateProgram;
    nvrtc.nvrtcCompileProgram = CompileProgram;
    nvrtc.nvrtcGetCUBINSize = [](nvrtcProgram, size_t* size) {
      *size = program_cubin.size();
      return NVRTC_SUCCESS;
    };
    nvrtc.nvrtcGetCUBIN = [](nvrtcProgram, char* to) {
      program_cubin.copy(to, program_cubin.size());
      return NVRTC_SUCCESS;
    };
  }
};

// NOLINTNEXTLINE(bugprone-throwing-static-initialization): as gtest registers.
[[maybe_unused]] const auto* const kQuickNvrtc =
    testing::AddGlobalTestEnvironment(new QuickNvrtc);

}  // namespace
}  // namespace sednn::gpu
