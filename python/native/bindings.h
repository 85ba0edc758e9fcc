// What all files of the extension share.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <bit>
#include <utility>

#include "absl/status/statusor.h"
#include "dnn/graph/graph.h"
#include "support/fork.h"

namespace sednn::python {

namespace nb = nanobind;
using namespace nb::literals;

// Raises the status as its exception of `sednn.errors`. Needs the GIL.
[[noreturn]] void Raise(const absl::Status& status);

inline void Unwrap(const absl::Status& status) {
  if (!status.ok()) Raise(status);
}

template <typename T>
T Unwrap(absl::StatusOr<T> result) {
  Unwrap(result.status());
  return *std::move(result);
}

// Python forks with the GIL held, so only code that has released it can be in
// the middle of something then. A fork waits for it.
template <typename Function>
auto WithoutGil(Function function) {
  const nb::gil_scoped_release released;
  const DelayForks delay;
  return function();
}

// Holds the GIL, on any thread. A thread that has it may be waiting to fork.
class WithGil {
  AllowForks allow_;
  nb::gil_scoped_acquire held_;
};

// A reference to `object` that any thread may drop, with or without the GIL.
std::shared_ptr<const void> Hold(nb::handle object);

inline std::string_view ViewOf(const nb::bytes& bytes) {
  return {bytes.c_str(), bytes.size()};
}

inline nb::bytes ToBytes(std::string_view text) {
  return nb::bytes(text.data(), text.size());
}

// Python holds addresses and CUDA's handles as integers.
inline void* ToPointer(uintptr_t address) {
  return std::bit_cast<void*>(address);
}

inline std::string_view RoleName(Role role) {
  constexpr std::string_view kNames[] = {"input", "weight", "scalar", "output"};
  return kNames[static_cast<int>(role)];
}

using IntTuple = nb::typed<nb::tuple, int, nb::ellipsis>;

inline IntTuple ToTuple(const std::vector<int64_t>& numbers) {
  return nb::tuple(nb::cast(numbers));
}

void DefineArrays(nb::module_& module);
void DefineGraphs(nb::module_& module);
void DefineBuilder(nb::module_& module);
void DefineOptions(nb::module_& module);
void DefineExecutables(nb::module_& module);
void DefineLifetimes(nb::module_& module);
void DefineExecutableCache(nb::module_& module);
void DefineRepeats(nb::module_& module);
void DefineFrontend(nb::module_& module);
void DefinePlans(nb::module_& module);
void DefineDevices(nb::module_& module);
void DefineGroups(nb::module_& module);
void DefineXlaFfi(nb::module_& module);
void DefineHloPass(nb::module_& module);

}  // namespace sednn::python
