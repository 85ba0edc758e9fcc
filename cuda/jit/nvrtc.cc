#include "cuda/jit/nvrtc.h"

#include <elf.h>

#include <algorithm>
#include <cstring>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "cuda/jit/device_headers.h"
#include "support/cancellation.h"
#include "support/status.h"

namespace sednn::gpu {
namespace {

// Lets a compilation be cancelled. `NvrtcApi` has loaded the library.
struct NvrtcFlowApi {
  Library library{absl::StrCat("libnvrtc.so.", CUDART_VERSION / 1000),
                  SEDNN_CUDA_LIBRARY_DIR};
  SEDNN_IMPORT(nvrtcSetFlowCallback);
};

// Zeros, if it lies outside.
template <typename T>
T ReadAt(std::string_view bytes, uint64_t offset) {
  T value = {};
  if (offset <= bytes.size() && bytes.size() - offset >= sizeof(T))
    std::memcpy(&value, &bytes[offset], sizeof(T));
  return value;
}

// The latest compute capability that NVRTC knows, up to this one. 0 if none.
int ClosestKnown(const NvrtcApi& nvrtc, int compute_capability) {
  int count = 0;
  nvrtc.nvrtcGetNumSupportedArchs(&count);
  std::vector<int> all(count);
  nvrtc.nvrtcGetSupportedArchs(all.data());
  int closest = 0;
  for (const int known : all) {
    if (known <= compute_capability) closest = std::max(closest, known);
  }
  return closest;
}

}  // namespace

absl::StatusOr<std::string> CompileToCubin(const NvrtcApi& nvrtc,
                                           const std::string& source,
                                           int compute_capability,
                                           bool approximates,
                                           std::string* report) {
  std::vector<const char*> paths;
  std::vector<const char*> texts;
  for (const auto& [path, text] : DeviceHeaders()) {
    paths.push_back(path);
    texts.push_back(text);
  }
  nvrtcProgram program = nullptr;
  nvrtcResult result = nvrtc.nvrtcCreateProgram(
      &program, source.c_str(), "sednn.cu", static_cast<int>(paths.size()),
      texts.data(), paths.data());
  if (result != NVRTC_SUCCESS) {
    return absl::InternalError(nvrtc.nvrtcGetErrorString(result));
  }
  const absl::Cleanup destroy = [&] { nvrtc.nvrtcDestroyProgram(&program); };
  const int known = ClosestKnown(nvrtc, compute_capability);
  const bool as_ptx = known != compute_capability;
  // Hopper's own instructions, such as wgmma, need the suffix.
  const std::string architecture =
      absl::StrCat(as_ptx ? "-arch=compute_" : "-arch=sm_", known,
                   !as_ptx && known == 90 ? "a" : "");
  std::vector<const char*> options = {
      architecture.c_str(),
      "-std=c++20",
      "-minimal",
      "-default-device",
      "-no-source-include",
      "-no-cache",  // The driver's, on disk. The tuning cache keeps cubins.
      "-w",
      approximates ? "-prec-div=false" : "-prec-div=true",
      approximates ? "-prec-sqrt=false" : "-prec-sqrt=true"};
  if (report != nullptr) options.push_back("--ptxas-options=-v");
  if (const auto flow = Import<NvrtcFlowApi>(); flow.ok()) {
    (*flow)->nvrtcSetFlowCallback(
        program, [](void*, void*) { return CheckCancelled().ok() ? 0 : 1; },
        nullptr);
  }
  result = nvrtc.nvrtcCompileProgram(program, static_cast<int>(options.size()),
                                     options.data());
  RETURN_IF_ERROR(CheckCancelled());

  const auto read = [&](auto get_size, auto get) {
    size_t size = 0;
    get_size(program, &size);
    std::string bytes(size, '\0');
    get(program, bytes.data());
    return bytes;
  };
  const std::string log =
      read(nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog);
  if (report != nullptr) *report = log;
  if (result != NVRTC_SUCCESS) {
    return absl::InternalError(
        absl::StrCat(nvrtc.nvrtcGetErrorString(result), ": ", log.c_str()));
  }
  return as_ptx ? read(nvrtc.nvrtcGetPTXSize, nvrtc.nvrtcGetPTX)
                : read(nvrtc.nvrtcGetCUBINSize, nvrtc.nvrtcGetCUBIN);
}

std::optional<int64_t> SharedMemoryOf(std::string_view cubin) {
  if (!cubin.starts_with(ELFMAG)) return std::nullopt;
  const auto header = ReadAt<Elf64_Ehdr>(cubin, 0);
  const auto section = [&](int i) {
    return ReadAt<Elf64_Shdr>(cubin, header.e_shoff + i * sizeof(Elf64_Shdr));
  };
  for (int i = 0; i < header.e_shnum; ++i) {
    const uint64_t name =
        section(header.e_shstrndx).sh_offset + section(i).sh_name;
    if (name < cubin.size() &&
        cubin.substr(name).starts_with(".nv.shared.sednn_"))
      return static_cast<int64_t>(section(i).sh_size);
  }
  return 0;
}

}  // namespace sednn::gpu
