#include <nanobind/stl/map.h>
#include <nanobind/stl/pair.h>

#include <algorithm>

#include "absl/strings/str_join.h"
#include "dnn/compiler/program/program.h"
#include "dnn/graph/builder.h"
#include "python/native/call.h"
#include "python/native/callbacks.h"
#include "support/status.h"

namespace sednn::python {
namespace {

std::vector<Port> PortsOf(const Graph& graph, bool weights) {
  std::vector<Port> ports = graph.ports();
  std::erase_if(ports, [&](const Port& port) {
    return (port.role == Role::kWeight) != weights;
  });
  return ports;
}

void Run(const ExecutableHandle& self, nb::handle operands,
         nb::handle workspace, std::optional<uintptr_t> stream, bool raw) {
  Call(self, operands, workspace, stream, raw).Run(self);
}

void RunOrReplay(const ExecutableHandle& self, nb::handle operands,
                 nb::handle workspace, std::optional<uintptr_t> stream) {
  Call(self, operands, workspace, stream, /*raw=*/false).Replay(self);
}

ExecutableHandle Bind(const ExecutableHandle& self, nb::handle weights,
                      nb::object allocator) {
  const Signature signature(PortsOf(self.executable.graph(), /*weights=*/true));
  const Call call(self.device, signature, weights, {}, /*raw=*/false);
  Options options;
  options.python_allocator = std::move(allocator);
  const auto callbacks = std::make_shared<Callbacks>(self.device, options);
  const Allocator allocate = callbacks->Attach({}).allocator;
  const auto owner = Hold(nb::tuple(weights));
  return {self.device, callbacks->Run([&] {
            return self.executable.Bind(call.stream(), call.operands(),
                                        allocate, owner);
          })};
}

ExecutableHandle At(const ExecutableHandle& self, const SizeValues& sizes,
                    nb::object allocator) {
  Options options;
  options.python_allocator = std::move(allocator);
  const auto callbacks = std::make_shared<Callbacks>(self.device, options);
  const CompileOptions attached = callbacks->Attach({});
  return {self.device, callbacks->Run([&] {
            return self.executable.At(sizes,
                                      {attached.allocator, attached.cancelled});
          })};
}

// `inputs` are without the weights.
SizeValues SizesOf(const ExecutableHandle& self,
                   const std::vector<nb::handle>& inputs) {
  const Graph& graph = self.executable.graph();
  SizeValues sizes;
  size_t next = 0;
  for (int i = 0; i < std::ssize(graph.inputs()); ++i) {
    const Port& port = graph.inputs()[i];
    if (port.role == Role::kWeight) continue;
    const nb::handle input = inputs.at(next++);
    // A packed tensor comes as a row of bytes.
    if (graph.sizing().OfInput(i) == nullptr || IsPacked(port.type.dtype))
      continue;
    const Array array =
        Unwrap(WithContext(Describe("input", port.name), Array::Of(input)));
    Unwrap(ReadSizes(graph, i, array.dims(), sizes));
  }
  return sizes;
}

// A command buffer, and the operands and workspace that it addresses.
struct Commands {
  std::shared_ptr<Device> device;
  std::shared_ptr<const void> arrays;
  // An array of each type among them, in order. They tell the streams.
  std::vector<nb::object> samples;
  bool may_stop;
  DeviceBuffer own_workspace;
  std::unique_ptr<CommandBuffer> buffer;
};

Commands* Record(const ExecutableHandle& self,
                 const nb::typed<nb::list, nb::any>& operands,
                 nb::handle workspace) {
  Call call(self, operands, workspace, {}, /*raw=*/false);
  auto buffer = Unwrap(WithoutGil([&] {
    return self.executable.Record(*call.stream().parent(), call.operands(),
                                  call.workspace());
  }));
  std::vector<nb::object> samples;
  for (size_t i = 0; i < operands.size(); ++i) {
    const nb::object operand = operands[i];
    const auto is_alike = [&](nb::handle s) {
      return s.type().is(operand.type());
    };
    if (self.operands.ports[i].role != Role::kScalar &&
        std::ranges::none_of(samples, is_alike))
      samples.push_back(operand);
  }
  return new Commands{self.device,
                      Hold(nb::make_tuple(nb::tuple(operands), workspace)),
                      std::move(samples),
                      MayStop(self.operands),
                      call.TakeWorkspace(),
                      std::move(buffer)};
}

void Submit(const Commands& self, std::optional<uintptr_t> stream) {
  CallStream on(*self.device, stream, self.samples.front());
  for (const nb::object& array : self.samples) on.Join(array);
  Unwrap(WithoutGil([&] {
    const auto submit = [&] {
      absl::Status status = self.buffer->Submit(on.get());
      status.Update(on.get().KeepAlive(self.arrays));
      return status;
    };
    return on.Run(submit, self.may_stop);
  }));
}

void DefinePiece(nb::module_& module) {
  nb::class_<PieceReport>(module, "Piece", "The ops that one engine runs.")
      .def_ro("name", &PieceReport::name)
      .def_ro("ops", &PieceReport::ops)
      .def_ro("plan", &PieceReport::plan)
      .def_ro("at_bind", &PieceReport::at_bind, "It runs once, on the weights.")
      .def_ro("checked", &PieceReport::checked,
              "Against an independent engine.")
      .def_ro("microseconds", &PieceReport::microseconds, "If it was timed.")
      .def_ro("roofline_microseconds", &PieceReport::roofline_microseconds)
      .def_ro("workspace_size", &PieceReport::workspace_size)
      .def_ro("followers", &PieceReport::followers,
              "So many of the next pieces share its launch.")
      .def_prop_ro(
          "declined",
          [](const PieceReport& piece) {
            std::vector<std::pair<std::string, std::string>> declined;
            declined.reserve(piece.declined.size());
            for (const auto& [engine, reason] : piece.declined)
              declined.emplace_back(engine, reason);
            return declined;
          },
          "Engines, each with its reason.")
      .def("__repr__", [](const PieceReport& piece) {
        return absl::StrFormat("<sednn.Piece %s: %s on %s>", piece.name,
                               absl::StrJoin(piece.ops, "+"),
                               piece.plan.engine);
      });
}

}  // namespace

ExecutableHandle::ExecutableHandle(std::shared_ptr<Device> device,
                                   Executable compiled)
    : device(std::move(device)),
      executable(std::move(compiled)),
      operands(PortsOf(executable.graph(), /*weights=*/false)),
      replayer(std::make_shared<Replayer>(executable)) {}

void DefineExecutables(nb::module_& module) {
  using Self = const ExecutableHandle&;
  module.attr("WORKSPACE_ALIGNMENT") = kWorkspaceAlignment;
  DefinePiece(module);
  nb::class_<Commands>(module, "Commands")
      .def("submit", Submit, "stream"_a.none());
  nb::class_<ExecutableHandle>(module, "Executable")
      .def_ro("device", &ExecutableHandle::device)
      .def_prop_ro("graph", [](Self s) { return s.executable.graph(); })
      .def_prop_ro("pieces", [](Self s) { return s.executable.pieces(); })
      .def_prop_ro("workspace_size",
                   [](Self s) { return s.executable.workspace_size(); })
      .def_prop_ro("candidates_timed",
                   [](Self s) { return s.executable.candidates_timed(); })
      .def_prop_ro("cache_hits",
                   [](Self s) { return s.executable.cache_hits(); })
      .def_prop_ro("kernels_compiled",
                   [](Self s) { return s.executable.kernels_compiled(); })
      .def_prop_ro("why_recompiled",
                   [](Self s) { return s.executable.why_recompiled(); })
      .def("explain", [](Self s) { return s.executable.Explain(); })
      .def("serialize",
           [](Self s) { return ToBytes(s.executable.Serialize()); })
      .def("bind", Bind, "weights"_a, "allocator"_a.none())
      .def("at", At, "sizes"_a, "allocator"_a.none())
      .def("sizes_of", SizesOf, "inputs"_a)
      .def("record", Record, "operands"_a, "workspace"_a.none())
      .def_prop_ro("recordings",
                   [](Self s) { return s.replayer->recordings(); })
      .def("run_or_replay", RunOrReplay, "operands"_a, "workspace"_a.none(),
           "stream"_a = nb::none(),
           "As `run`, but what comes again at the same addresses is recorded.")
      .def("run", Run, "operands"_a, "workspace"_a = nb::none(),
           "stream"_a = nb::none(), "raw"_a = false,
           R"(Runs on the caller's memory, and allocates nothing on a GPU.

`operands` are the inputs without the weights, and then the outputs. `stream` is a
`cudaStream_t`; unset: the current one of the arrays' framework. With `raw`, an
operand may be an address, and only an array's device and size are checked.)");
}

}  // namespace sednn::python
