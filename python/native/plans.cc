#include <nanobind/stl/map.h>
#include <nanobind/stl/set.h>

#include "dnn/compiler/piece/decline.h"
#include "python/native/call.h"
#include "python/native/callbacks.h"
#include "support/status.h"

namespace sednn::python {
namespace {

using dnn::DnnGraph;
using Self = const PlansHandle&;

// Calls a method of the graph, without the GIL and one at a time.
template <typename Method, typename... Args>
auto Ask(Self self, Method method, Args&&... args) {
  return self.callbacks->Run([&] {
    auto result = (*self.graph.*method)(std::forward<Args>(args)...);
    if constexpr (requires { result.ok(); }) {
      return result;
    } else {
      return absl::StatusOr<decltype(result)>(std::move(result));
    }
  });
}

DnnGraph::OperandsByUid ByUid(const Signature& signature, const Call& call) {
  DnnGraph::OperandsByUid operands;
  for (size_t i = 0; i < signature.ports.size(); ++i)
    operands[signature.ports[i].uid] = call.operands()[i];
  return operands;
}

std::vector<double> Autotune(Self self, nb::handle operands,
                             nb::handle workspace,
                             std::optional<uintptr_t> stream, bool raw) {
  const Signature signature(self.graph->Graph().ports());
  Call call(self.device, signature, operands, stream, raw);
  call.SetWorkspace(workspace, Ask(self, &DnnGraph::LargestWorkspaceSize));
  return self.callbacks->Run([&]() -> absl::StatusOr<std::vector<double>> {
    auto times = self.graph->Autotune(call.stream(), ByUid(signature, call),
                                      call.workspace());
    RETURN_IF_ERROR(call.Finish(times.status()));
    return times;
  });
}

void RecordInto(Self self, uintptr_t cuda_graph, nb::handle operands,
                nb::handle workspace, bool update, bool raw) {
  const Signature signature(self.graph->Graph().ports());
  Call call(self.device, signature, operands, {}, raw);
  call.SetWorkspace(
      workspace,
      Ask(self, &DnnGraph::executable, std::nullopt).workspace_size());
  std::vector<DeviceAddressBase> ordered;
  for (const auto& [uid, address] : ByUid(signature, call))
    ordered.push_back(address);
  ordered.push_back(call.workspace());
  const StreamWork work = Ask(self, &DnnGraph::WorkFor, call.stream(), ordered);
  const std::shared_ptr<const void> held = Hold(workspace);
  Unwrap(WithoutGil([&] {
    return self.device->dnn->RecordInto(ToPointer(cuda_graph), work, update,
                                        held);
  }));
}

void Filter(Self self, const std::vector<std::string>& select,
            const std::vector<std::string>& deselect,
            std::vector<std::string> names, std::optional<int64_t> workspace,
            std::optional<int64_t> shared_memory) {
  Ask(self, &DnnGraph::Filter,
      dnn::PlanFilter{{select.begin(), select.end()},
                      {deselect.begin(), deselect.end()},
                      std::move(names),
                      workspace,
                      shared_memory});
}

std::optional<std::string> WhyBarred(Self self, int64_t index) {
  return self.callbacks->Run(
      [&]() -> absl::StatusOr<std::optional<std::string>> {
        const absl::Status status = self.graph->CheckPlan(index);
        if (IsDecline(status)) return std::string(status.message());
        RETURN_IF_ERROR(status);
        return std::nullopt;
      });
}

void DefinePlan(nb::module_& module) {
  nb::class_<Plan>(module, "Plan", "One way to run a piece.")
      .def(
          "__init__",
          [](Plan* plan, std::string engine, int64_t id,
             std::optional<std::map<int64_t, int64_t>> knobs) {
            new (plan) Plan{std::move(engine), id};
            if (knobs) plan->knobs = *std::move(knobs);
          },
          "engine"_a, "id"_a = 0, "knobs"_a = nb::none())
      .def_ro("engine", &Plan::engine)
      .def_ro("id", &Plan::id)
      .def_ro("knobs", &Plan::knobs)
      .def_ro("notes", &Plan::notes, R"(cuDNN's, such as "TENSOR_CORE".)")
      .def_ro("deterministic", &Plan::deterministic)
      .def_ro("tf32", &Plan::tf32)
      .def_ro("fallback", &Plan::fallback, "General and slow.")
      .def_prop_ro("name", &Plan::Name, R"(As "eng2_k1=2_k3=4".)")
      .def("to_json", [](const Plan& plan) { return ToJson(plan); })
      .def_static(
          "from_json",
          [](std::string_view json) { return Unwrap(PlanFromJson(json)); },
          "json"_a)
      .def(
          "__eq__",
          [](const Plan& plan, nb::handle other) {
            return nb::isinstance<Plan>(other) &&
                   plan == nb::cast<const Plan&>(other);
          },
          "other"_a.none())
      .def("__hash__",
           [](const Plan& plan) {
             return nb::hash(nb::make_tuple(plan.engine, plan.Name()));
           })
      .def("__repr__", [](const Plan& plan) {
        return absl::StrFormat("<sednn.Plan %s %s>", plan.engine,
                               plan.ToString());
      });
  nb::class_<PlanFamily>(module, "PlanFamily", "The plans that share an id.")
      .def_ro("plan", &PlanFamily::plan, "With its notes, and without knobs.")
      .def_ro("knobs", &PlanFamily::knobs,
              "The values that each may take. Not every combination builds.");
}

}  // namespace

void DefinePlans(nb::module_& module) {
  DefinePlan(module);
  nb::class_<PlansHandle>(module, "Plans")
      .def("plans", [](Self s) { return Ask(s, &DnnGraph::plans); })
      .def("key", [](Self s) { return Ask(s, &DnnGraph::Key); })
      .def("current", [](Self s) { return Ask(s, &DnnGraph::current_plan); })
      .def("tag", [](Self s, int64_t i) { return Ask(s, &DnnGraph::Tag, i); })
      .def("families",
           [](Self s) { return Ask(s, &DnnGraph::Families, *s.device->dnn); })
      .def("add",
           [](Self s, const Plan& plan) {
             return Ask(s, &DnnGraph::AddPlan, *s.device->dnn, plan);
           })
      .def("filter", Filter, "select"_a, "deselect"_a, "names"_a,
           "workspace"_a.none(), "shared_memory"_a.none())
      .def("why_barred", WhyBarred)
      .def(
          "build",
          [](Self s, std::optional<int64_t> index) {
            Ask(s, &DnnGraph::Build, *s.device->dnn, index);
          },
          "index"_a.none())
      .def("build_all",
           [](Self s) { Ask(s, &DnnGraph::BuildAll, *s.device->dnn); })
      .def(
          "executable",
          [](Self s, std::optional<int64_t> index) {
            return ExecutableHandle(s.device,
                                    Ask(s, &DnnGraph::executable, index));
          },
          "index"_a.none())
      .def("largest_workspace_size",
           [](Self s) { return Ask(s, &DnnGraph::LargestWorkspaceSize); })
      .def("autotune", Autotune, "operands"_a, "workspace"_a.none(),
           "stream"_a.none(), "raw"_a)
      .def("record_into", RecordInto, "cuda_graph"_a, "operands"_a,
           "workspace"_a.none(), "update"_a, "raw"_a);
}

}  // namespace sednn::python
