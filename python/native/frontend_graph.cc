// The inside of `sednn.frontend.pygraph`.
#include <nanobind/stl/map.h>
#include <nanobind/stl/variant.h>

#include "frontend/api/handles.h"
#include "frontend/core/staged_graph.h"
#include "python/native/frontend.h"
#include "support/status.h"

namespace sednn::python {
namespace {

using frontend::SharedKernels;
using frontend::StagedGraph;
using ScoreCallback = nb::typed<nb::callable, nb::any(nb::any)>;
using PlainArgument =
    std::variant<bool, int64_t, double, std::string, Dims, frontend::TensorPtr,
                 std::vector<frontend::TensorPtr>, ScoreCallback>;

frontend::Argument ToArgument(const PlainArgument& given) {
  return std::visit(
      []<typename T>(const T& value) -> frontend::Argument {
        if constexpr (std::is_same_v<T, ScoreCallback>) {
          // `Trace` runs with the GIL, but the function may be dropped without.
          return frontend::ScoreMod(
              [function = nb::handle(value), held = Hold(value)](
                  StagedGraph&, const frontend::TensorPtr& score) {
                frontend::TensorPtr result;
                nb::try_cast(function(score), result);
                return result;
              });
        } else {
          return value;
        }
      },
      given);
}

class GraphHandle {
 public:
  GraphHandle(std::string name, frontend::DataType io,
              frontend::DataType intermediate, frontend::DataType compute,
              int sm_count, int sm_version, bool dynamic_shapes,
              std::shared_ptr<SharedKernels> kernel_cache) {
    Unwrap(frontend::CheckSmVersion(sm_version));
    graph_.description() = {std::move(name), io, intermediate, compute};
    graph_.settings() = {.sm_count = sm_count,
                         .dynamic_shapes = dynamic_shapes,
                         .kernel_cache = std::move(kernel_cache)};
  }

  void SetDevice(const std::shared_ptr<Device>& device) {
    device_ = device;
    callbacks_ = std::make_shared<Callbacks>(device, Options());
    graph_.settings().device = frontend::ToDevicePtr(device);
    graph_.settings().cancelled = callbacks_->Attach({}).cancelled;
  }

  std::vector<frontend::TensorPtr> AddNode(
      std::string_view kind,
      const std::map<std::string, PlainArgument>& given) {
    frontend::Arguments arguments;
    for (const auto& [name, value] : given) arguments[name] = ToArgument(value);
    return WithUsageErrors(
        [&] { return Unwrap(graph_.AddNode(kind, arguments)); });
  }

  // Calls a method without the GIL, and one at a time.
  template <typename Method, typename... Args>
  auto Ask(Method method, const Args&... args) {
    return WithUsageErrors([&] {
      if (callbacks_ == nullptr) Raise(Invalid("the graph has no device"));
      Unwrap(graph_.Trace());
      return callbacks_->Run(
          [&] { return std::invoke(method, graph_, args...); });
    });
  }

  // Python's tensors in the old graph are dropped with the GIL.
  template <typename Method>
  void Replace(Method method, std::string_view data) {
    const frontend::Description old = graph_.description();
    Ask(method, data);
  }

  LauncherHandle Built(std::optional<int64_t> index) {
    return {device_, callbacks_, Ask(&StagedGraph::Built, index)};
  }

  const StagedGraph& graph() const { return graph_; }

 private:
  std::shared_ptr<Device> device_;
  std::shared_ptr<Callbacks> callbacks_;
  StagedGraph graph_;
};

template <typename Result, typename... Args>
auto Asking(Result (StagedGraph::*method)(Args...)) {
  return [method](GraphHandle& self, Args... args) {
    return self.Ask(method, args...);
  };
}

template <typename Note>
void FilterNotes(GraphHandle& self, const std::vector<Note>& notes,
                 bool select) {
  self.Ask(&StagedGraph::Filter, frontend::NoteFilter(notes, select));
}

void DefineStages(nb::module_& module) {
  using Self = GraphHandle&;
  using Type = frontend::DataType;
  nb::class_<GraphHandle>(module, "StagedGraph")
      .def(nb::init<std::string, Type, Type, Type, int, int, bool,
                    std::shared_ptr<SharedKernels>>(),
           "name"_a, "io"_a, "intermediate"_a, "compute"_a, "sm_count"_a,
           "sm_version"_a, "dynamic_shapes"_a, "kernel_cache"_a.none())
      .def("set_device", &GraphHandle::SetDevice)
      .def("add_node", &GraphHandle::AddNode)
      .def("validate", Asking(&StagedGraph::Validate))
      .def("build_operation_graph", Asking(&StagedGraph::BuildOperationGraph))
      .def("create_plans", Asking(&StagedGraph::CreatePlans))
      .def("create_plan", Asking(&StagedGraph::CreatePlan))
      .def("check_support", Asking(&StagedGraph::CheckSupport))
      .def("build_plans", Asking(&StagedGraph::BuildPlans))
      .def("build_plan", Asking(&StagedGraph::BuildPlan))
      .def("filter_numeric_notes", FilterNotes<cudnn_frontend::NumericalNote_t>)
      .def("filter_behavior_notes", FilterNotes<cudnn_frontend::BehaviorNote_t>)
      .def("filter_names",
           [](Self s, const std::vector<std::string>& names) {
             s.Ask(&StagedGraph::Filter,
                   dnn::PlanFilter{.deselect_names = names});
           })
      .def("filter_workspace",
           [](Self s, int64_t bytes) {
             s.Ask(&StagedGraph::Filter, frontend::WorkspaceFilter(bytes));
           })
      .def("plan_count", [](Self s) { return s.graph().plan_count(); })
      .def("has_current_plan",
           [](Self s) { return s.graph().has_current_plan(); })
      .def("engine_count", Asking(&StagedGraph::EngineCount))
      .def("knobs", Asking(&StagedGraph::KnobsOf))
      .def("plan_name", Asking(&StagedGraph::PlanName))
      .def("behavior_notes", Asking(&StagedGraph::BehaviorNotes),
           "index"_a.none())
      .def("built", &GraphHandle::Built, "index"_a.none())
      .def("query_tensor", Asking(&StagedGraph::QueryTensor))
      .def("key", Asking(&StagedGraph::Key))
      .def("print", Asking(&StagedGraph::Print))
      .def("parse",
           [](Self s, std::string_view json) {
             s.Replace(&StagedGraph::Parse, json);
           })
      .def("serialize",
           [](Self s) { return ToBytes(s.Ask(&StagedGraph::Serialize)); })
      .def("deserialize", [](Self s, const nb::bytes& data) {
        s.Replace(&StagedGraph::Deserialize, ViewOf(data));
      });
}

}  // namespace

void RaiseAsUsage(const nb::python_error& error) {
  const nb::module_ errors = nb::module_::import_("sednn.frontend.errors");
  if (!error.type().is(errors.attr("InvalidArgumentError"))) throw;
  PyErr_SetObject(errors.attr("UsageError").ptr(),
                  nb::str(error.value()).ptr());
  throw nb::python_error();
}

void DefineFrontend(nb::module_& module) {
  DefineFrontendTensors(module);
  DefineFrontendLauncher(module);
  nb::class_<SharedKernels>(module, "KernelCache",
                            "Carries the kernels of graphs to another process.")
      .def(nb::init<>())
      .def("serialize", &SharedKernels::Serialize)
      .def(
          "deserialize",
          [](SharedKernels& self, std::string_view text) {
            WithUsageErrors([&] { Unwrap(self.Deserialize(text)); });
          },
          "Trust the text as you would a program: it holds GPU code.");
  DefineStages(module);
  module.def("current_device_name", frontend::CurrentDeviceName);
  module.def("backend_version", cudnn_frontend::detail::get_backend_version);
  module.def("version_string", cudnn_frontend::detail::convert_version_to_str);
}

}  // namespace sednn::python
