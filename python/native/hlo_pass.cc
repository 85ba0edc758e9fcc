#include "hlo/pass.h"
#include "python/native/callbacks.h"

namespace sednn::python {
namespace {

hlo::PassResult RunHloPass(const std::shared_ptr<Device>& device,
                           const nb::bytes& module, const Options& options,
                           bool take_all) {
  const std::string_view bytes = ViewOf(module);
  const auto callbacks = std::make_shared<Callbacks>(device, options);
  const hlo::PassOptions attached = {callbacks->Attach(options), take_all};
  return callbacks->Run(
      [&] { return hlo::RunPass(*device->dnn, bytes, attached); });
}

}  // namespace

void DefineHloPass(nb::module_& module) {
  using Self = const hlo::PassResult&;
  nb::class_<hlo::PassResult>(module, "PassResult")
      .def_prop_ro("module",
                   [](Self s) -> std::optional<nb::bytes> {
                     if (!s.module) return std::nullopt;
                     return ToBytes(*s.module);
                   })
      .def_prop_ro(
          "graphs",
          [](Self s) {
            std::vector<Graph> graphs;
            for (const hlo::RegionReport& region : s.regions) {
              if (region.executable) graphs.push_back(region.graph);
            }
            return graphs;
          },
          "Of the regions that were taken.")
      .def("explain", &hlo::PassResult::Explain, "plans"_a = false);
  module.def("run_hlo_pass", RunHloPass, "device"_a, "module"_a, "options"_a,
             "take_all"_a, nb::keep_alive<0, 1>());
}

}  // namespace sednn::python
