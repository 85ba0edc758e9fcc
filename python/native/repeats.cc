#include "python/native/repeats.h"

#include "support/status.h"

namespace sednn::python {

Repeats::Repeats(ExecutableHandle handle, std::vector<Declaration> declared)
    : handle_(std::move(handle)), declared_(std::move(declared)) {
  if (declared_.size() != handle_.operands.ports.size())
    Raise(Invalid("each operand needs a declaration"));
}

void Repeats::Run(nb::handle operands, nb::handle workspace,
                  std::optional<uintptr_t> stream) const {
  const Call call(handle_, operands, workspace, stream, /*raw=*/true,
                  declared_);
  call.Replay(handle_);
}

void Repeats::RunOnce(nb::handle operands, nb::handle workspace,
                      std::optional<uintptr_t> stream) const {
  const Call call(handle_, operands, workspace, stream, /*raw=*/true,
                  declared_);
  call.Run(handle_);
}

Call Repeats::Check(nb::handle operands,
                    std::optional<uintptr_t> stream) const {
  return {handle_.device, handle_.operands, operands,
          stream,         /*raw=*/true,     declared_};
}

void DefineRepeats(nb::module_& module) {
  nb::class_<Declaration>(module, "Declaration")
      .def(
          "__init__",
          [](Declaration* self, std::string_view dtype, Dims dims,
             Dims strides) {
            if (dims.size() != strides.size())
              Raise(Invalid("each axis needs a stride"));
            new (self) Declaration{Unwrap(ParseDType(dtype)), std::move(dims),
                                   std::move(strides)};
          },
          "dtype"_a, "dims"_a, "strides"_a);
  nb::class_<Repeats>(module, "Repeats")
      .def(nb::init<const ExecutableHandle&, std::vector<Declaration>>(),
           "executable"_a, "declared"_a)
      .def_prop_ro(
          "recordings",
          [](const Repeats& s) { return s.handle().replayer->recordings(); })
      .def("run", &Repeats::Run, "operands"_a, "workspace"_a.none(),
           "stream"_a.none(),
           "As `Executable.run` with `raw`, but arrays must be as declared.")
      .def("run_once", &Repeats::RunOnce, "operands"_a, "workspace"_a.none(),
           "stream"_a.none(), "Likewise, and it neither records nor replays.");
}

}  // namespace sednn::python
