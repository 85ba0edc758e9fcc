#include "dnn/compiler/target.h"
#include "python/native/callbacks.h"
#include "support/status.h"

namespace sednn::python {
namespace {

using Self = const std::shared_ptr<Device>&;

const DeviceDescription& DescriptionOf(Self self) {
  return self->dnn->target().device;
}

std::shared_ptr<Device> Share(absl::StatusOr<Device> device) {
  return std::make_shared<Device>(Unwrap(std::move(device)));
}

ExecutableHandle Compile(Self self, const Graph& graph,
                         const Options& options) {
  const auto callbacks = std::make_shared<Callbacks>(self, options);
  const CompileOptions attached = callbacks->Attach(options);
  return {self,
          callbacks->Run([&] { return self->dnn->Compile(graph, attached); })};
}

ExecutableHandle Load(Self self, const nb::bytes& data, bool strict) {
  const std::string_view bytes = ViewOf(data);
  const auto callbacks = std::make_shared<Callbacks>(self, Options());
  const LoadOptions options = {.strict = strict,
                               .may_grow_workspace = true,
                               .cancelled = callbacks->Attach({}).cancelled};
  return {self,
          callbacks->Run([&] { return self->dnn->Load(bytes, options); })};
}

PlansHandle Prepare(Self self, const Graph& graph, const Options& options) {
  PlansHandle plans = {self, std::make_unique<dnn::DnnGraph>(graph),
                       std::make_shared<Callbacks>(self, options)};
  const CompileOptions attached = plans.callbacks->Attach(options);
  plans.callbacks->Run(
      [&] { return plans.graph->PrepareWith(*self->dnn, attached); });
  return plans;
}

PlansHandle DeserializePlans(Self self, const nb::bytes& data) {
  const std::string_view bytes = ViewOf(data);
  const auto stream = Unwrap(ExecutorOf(*self).CreateStream());
  return {self, Unwrap(WithoutGil([&] {
            return self->dnn->DeserializeGraph(*stream, bytes);
          })),
          std::make_shared<Callbacks>(self, Options())};
}

void Synchronize(Self self) {
  StreamExecutor& executor = ExecutorOf(*self);
  if (!WithoutGil([&] { return executor.SynchronizeAllActivity(); }))
    Raise(absl::InternalError(absl::StrCat("work on ", self->name, " failed")));
}

}  // namespace

StreamExecutor& ExecutorOf(const Device& device) {
  StreamExecutor* const executor = device.dnn->target().executor;
  if (executor == nullptr) Raise(Invalid("%s is not present", device.label));
  return *executor;
}

void DefineDevices(nb::module_& module) {
  nb::class_<Device>(module, "Device", "The host, a GPU, or a described GPU.")
      .def_ro("name", &Device::name, R"(As "cpu" or "cuda:0".)")
      .def_ro("label", &Device::label, R"x(As "cuda:0 (NVIDIA H200)".)x")
      .def_prop_ro("is_gpu",
                   [](const Device& s) {
                     return s.dnn->target().device.compute_capability > 0;
                   })
      .def_prop_ro("ordinal",
                   [](const Device& s) {
                     const StreamExecutor* executor = s.dnn->target().executor;
                     return executor ? executor->device_ordinal() : 0;
                   })
      .def_prop_ro("compute_capability",
                   [](Self s) { return DescriptionOf(s).compute_capability; })
      .def_prop_ro("core_count",
                   [](Self s) { return DescriptionOf(s).core_count; })
      .def_prop_ro(
          "dnn_version", [](Self s) { return DescriptionOf(s).dnn_version; },
          "Of the loaded cuDNN, as 91900; 0 on the host.")
      .def(
          "to_json", [](Self s) { return Unwrap(cli::DescriptionFile(*s)); },
          "A GPU's description.")
      .def("synchronize", Synchronize, "Waits for all work on the device.")
      .def("compile", Compile)
      .def("load", Load)
      .def("prepare", Prepare)
      .def("deserialize_plans", DeserializePlans)
      .def("__repr__", [](Self s) {
        return absl::StrCat("<sednn.Device ", s->label, ">");
      });
  module.def("open_device", [](const std::string& name) {
    return Share(WithoutGil([&] { return Device::Open(name); }));
  });
  module.def("open_description", [](std::string_view json) {
    return Share(WithoutGil([&] { return Device::FromDescription(json); }));
  });
  module.def("present_devices", [] {
    std::vector<std::string> names;
    for (auto& [name, description] : cli::PresentDevices())
      names.push_back(std::move(name));
    return names;
  });
}

}  // namespace sednn::python
