#pragma once

#include <dlfcn.h>

#include <set>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "absl/status/statusor.h"

namespace sednn::gpu {

// A shared library, loaded for the life of the process. None is linked, so that
// a program starts without CUDA and shares the copy that a framework loaded.
class Library {
 public:
  // Takes the copy already in the process, else the loader's choice, else the
  // one in `directory`.
  Library(const std::string& soname, const std::string& directory);

  // The first failure to load the library or a function.
  const absl::Status& status() const { return status_; }

  // Loads a library that this one will ask for by name, from its own folder.
  // The loader might otherwise take it from another installation.
  absl::Status LoadCompanion(const std::string& soname) const;

  // The sonames in its folder that start with `prefix` and are of its release.
  std::set<std::string> Companions(std::string_view prefix) const;

  template <typename Function>
  Function* Find(const char* name) {
    return reinterpret_cast<Function*>(FindSymbol(name));
  }

 private:
  void* FindSymbol(const char* name);

  std::string soname_;
  void* handle_ = nullptr;
  absl::Status status_;
};

// In a struct with a `Library library`, declares a member that is the function.
// NOLINTBEGIN(bugprone-macro-parentheses)
#define SEDNN_IMPORT(function) \
  decltype(::function)* function = library.Find<decltype(::function)>(#function)
// NOLINTEND(bugprone-macro-parentheses)

// The one instance of such a struct.
template <typename Api>
absl::StatusOr<const Api*> Import() {
  static const Api* const api = new Api;
  if (!api->library.status().ok()) return api->library.status();
  return api;
}

// cuDNN compiles kernels only if it finds a driver, and some releases link one.
// Without a real one, this loads the toolkit's stub, under which kernels
// compile and then fail to load.
void LoadDriverOrStub();

}  // namespace sednn::gpu
