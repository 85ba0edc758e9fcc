// The launches of `sednn.frontend`, whose arrays must be as it declared them.
#include "python/native/call.h"
#include "support/status.h"

namespace sednn::python {
namespace {

class Repeats {
 public:
  Repeats(const ExecutableHandle& handle, std::vector<Declaration> declared)
      : handle_(handle), declared_(std::move(declared)) {
    if (declared_.size() != handle.operands.ports.size())
      Raise(Invalid("each operand needs a declaration"));
  }

  void Run(nb::handle operands, nb::handle workspace,
           std::optional<uintptr_t> stream) const {
    const Call call(handle_, operands, workspace, stream, /*raw=*/true,
                    declared_);
    call.Replay(handle_);
  }

  void RunOnce(nb::handle operands, nb::handle workspace,
               std::optional<uintptr_t> stream) const {
    const Call call(handle_, operands, workspace, stream, /*raw=*/true,
                    declared_);
    call.Run(handle_);
  }

  void Check(nb::handle operands, std::optional<uintptr_t> stream) const {
    const Call checked(handle_.device, handle_.operands, operands, stream,
                       /*raw=*/true, declared_);
  }

  int recordings() const { return handle_.replayer->recordings(); }

 private:
  const ExecutableHandle& handle_;
  std::vector<Declaration> declared_;
};

}  // namespace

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
           "executable"_a, "declared"_a, nb::keep_alive<1, 2>())
      .def_prop_ro("recordings", &Repeats::recordings)
      .def("run", &Repeats::Run, "operands"_a, "workspace"_a.none(),
           "stream"_a.none(),
           "As `Executable.run` with `raw`, but arrays must be as declared.")
      .def("run_once", &Repeats::RunOnce, "operands"_a, "workspace"_a.none(),
           "stream"_a.none(), "Likewise, and it neither records nor replays.")
      .def("check", &Repeats::Check, "operands"_a, "stream"_a.none(),
           "Raises if `run` would refuse one of the arrays.");
}

}  // namespace sednn::python
