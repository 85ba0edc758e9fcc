#include "cuda/codegen/cubin.h"

#include <elf.h>

#include <cstring>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"

namespace sednn::gpu {
namespace {

// Zeros, if it lies outside.
template <typename T>
T ReadAt(std::string_view bytes, uint64_t offset) {
  T value = {};
  if (offset <= bytes.size() && bytes.size() - offset >= sizeof(T))
    std::memcpy(&value, &bytes[offset], sizeof(T));
  return value;
}

}  // namespace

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

int64_t SharedMemoryOf(std::string_view cubin) {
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
