#include "cuda/runtime/library.h"

#include "absl/strings/str_cat.h"

namespace sednn::gpu {

// dlopen by soname gives the copy that is already loaded, wherever it came
// from.
Library::Library(const std::string& soname, const std::string& directory)
    : soname_(soname), handle_(dlopen(soname.c_str(), RTLD_NOW)) {
  if (handle_ != nullptr) return;
  const std::string error = dlerror();
  handle_ = dlopen(absl::StrCat(directory, "/", soname).c_str(), RTLD_NOW);
  if (handle_ != nullptr) return;
  status_ = absl::FailedPreconditionError(
      absl::StrCat(error, "; add its folder to LD_LIBRARY_PATH"));
}

void* Library::FindSymbol(const char* name) {
  void* const symbol = handle_ == nullptr ? nullptr : dlsym(handle_, name);
  if (symbol == nullptr) {
    status_.Update(absl::FailedPreconditionError(
        absl::StrCat(soname_, " has no function ", name)));
  }
  return symbol;
}

void LoadDriverOrStub() {
  if (dlopen("libcuda.so.1", RTLD_NOW) == nullptr) {
    dlopen(SEDNN_CUDA_LIBRARY_DIR "/stubs/libcuda.so", RTLD_NOW);
  }
}

}  // namespace sednn::gpu
