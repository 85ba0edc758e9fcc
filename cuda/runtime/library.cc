#include "cuda/runtime/library.h"

#include <link.h>

#include <algorithm>
#include <filesystem>

#include "absl/strings/str_cat.h"

namespace sednn::gpu {

namespace {

std::filesystem::path PathOf(void* handle) {
  const link_map* map = nullptr;
  return dlinfo(handle, RTLD_DI_LINKMAP, static_cast<void*>(&map)) == 0
             ? map->l_name
             : "";
}

// The name behind the links usually holds the version.
std::string FileOf(void* handle) {
  std::error_code ignored;
  return std::filesystem::weakly_canonical(PathOf(handle), ignored);
}

// As ".so.9.19.0", or ".so.9" where no link leads to a fuller name.
std::string VersionOf(const std::filesystem::path& path) {
  std::error_code ignored;
  const std::string name =
      std::filesystem::weakly_canonical(path, ignored).filename();
  return name.substr(std::min(name.find(".so"), name.size()));
}

}  // namespace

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

absl::Status Library::LoadCompanion(const std::string& soname) const {
  const std::filesystem::path path = PathOf(handle_).replace_filename(soname);
  void* const earlier = dlopen(soname.c_str(), RTLD_LAZY | RTLD_NOLOAD);
  void* const own =
      dlopen(path.c_str(), RTLD_LAZY | (earlier ? RTLD_NOLOAD : 0));
  if (own != nullptr && (earlier == nullptr || earlier == own))
    return absl::OkStatus();
  if (earlier != nullptr) {
    return absl::FailedPreconditionError(
        absl::StrCat(FileOf(handle_), " needs ", path.string(),
                     ", but the process has loaded ", FileOf(earlier)));
  }
  const std::string error = dlerror();  // The loader's next call frees it.
  std::string message = absl::StrCat(FileOf(handle_), " needs ", error);
  if (void* const other = dlopen(soname.c_str(), RTLD_LAZY)) {
    absl::StrAppend(&message, "; ", FileOf(other),
                    " belongs to another installation");
    dlclose(other);
  }
  return absl::FailedPreconditionError(message);
}

std::set<std::string> Library::Companions(std::string_view prefix) const {
  const std::filesystem::path own = PathOf(handle_);
  const std::string suffix = soname_.substr(soname_.find(".so"));
  std::set<std::string> sonames;
  std::error_code ignored;
  for (const auto& file :
       std::filesystem::directory_iterator(own.parent_path(), ignored)) {
    const std::string name = file.path().filename();
    if (name.starts_with(prefix) && name.ends_with(suffix) &&
        VersionOf(file) == VersionOf(own))
      sonames.insert(name);
  }
  return sonames;
}

void LoadDriverOrStub() {
  if (dlopen("libcuda.so.1", RTLD_NOW) == nullptr) {
    dlopen(SEDNN_CUDA_LIBRARY_DIR "/stubs/libcuda.so", RTLD_NOW);
  }
}

}  // namespace sednn::gpu
