#include <algorithm>
#include <cmath>

#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "python/native/callbacks.h"
#include "support/status.h"

namespace sednn::python {
namespace {

// `names` are in the order of the enumeration.
template <typename Enum>
Enum Named(std::string_view option, std::string_view name,
           std::initializer_list<std::string_view> names) {
  const auto found = std::ranges::find_if(names, [&](std::string_view known) {
    return absl::EqualsIgnoreCase(known, name);
  });
  if (found == names.end()) {
    Raise(Invalid("%s takes %s, got \"%s\"", option, absl::StrJoin(names, ", "),
                  name));
  }
  return static_cast<Enum>(found - names.begin());
}

nb::object CallableOrNone(nb::object object) {
  if (!object.is_none() && PyCallable_Check(object.ptr()) == 0)
    throw nb::type_error("not callable");
  return object;
}

}  // namespace

// Each has a setter, for `sednn.options`.
void DefineOptions(nb::module_& module) {
  nb::class_<Options> options(module, "Options");
  options.def(nb::init<>())
      .def_rw("deterministic", &Options::deterministic)
      .def_rw("allow_tf32", &Options::allow_tf32)
      .def_rw("strict", &Options::strict)
      .def_rw("strict_numerics", &Options::strict_numerics)
      .def_rw("workspace_limit", &Options::workspace_limit)
      .def_rw("alignment", &Options::alignment)
      .def_rw("cache_directory", &Options::cache_directory)
      .def_rw("cache_size_limit", &Options::cache_size_limit)
      .def_rw("require_cached", &Options::require_cached)
      .def_rw("sm_count", &Options::sm_count)
      .def_rw("dynamic_shapes", &Options::dynamic_shapes)
      .def_rw("engines", &Options::engines)
      .def_rw("plan", &Options::plan);
  const auto define = [&](const char* name, auto set) {
    options.def_prop_rw(
        name, [](const Options&) -> nb::object { return nb::none(); }, set,
        nb::for_setter(nb::arg("value").none()));
  };
  define("tuning", [](Options& o, std::string_view name) {
    o.tuning = Named<Tuning>("tuning", name, {"off", "default", "full"});
  });
  define("heuristics", [](Options& o, const std::vector<std::string>& names) {
    o.heuristics.clear();
    for (const std::string& name : names) {
      o.heuristics.push_back(
          Named<Heuristic>("heuristics", name, {"a", "b", "fallback"}));
    }
  });
  define("tuning_budget", [](Options& o, double seconds) {
    if (std::isnan(seconds) || seconds < 0)
      Raise(
          Invalid("tuning_budget must be 0 or more seconds, got %g", seconds));
    o.tuning_budget = absl::Seconds(seconds);
  });
  define("progress", [](Options& o, nb::object function) {
    o.python_progress = CallableOrNone(std::move(function));
  });
  define("allocator", [](Options& o, nb::object function) {
    o.python_allocator = CallableOrNone(std::move(function));
  });
}

}  // namespace sednn::python
