// Runs a built plan of a `pygraph` on Python's arrays and addresses.
#include <nanobind/stl/variant.h>

#include "dnn/compiler/piece/decline.h"
#include "dnn/graph/elements.h"
#include "frontend/core/offsets.h"
#include "python/native/frontend.h"
#include "python/native/repeats.h"
#include "support/status.h"

namespace sednn::python {
namespace {

using frontend::Translated;
using frontend::Variant;
using OperandList = nb::typed<nb::sequence, nb::any>;
using Launching = const LauncherHandle&;

// Longer work hides its own launch.
constexpr double kMostMicrosecondsToReplay = 20;

// What a variant keeps for Python.
struct Attached {
  std::shared_ptr<Repeats> repeats;
  bool replays = false;
  bool is_measured = false;  // Each launch's arrays may need another variant.
};

bool IsBooleanOperand(const Translated& translated, int i) {
  const Port& port = translated.graph.port(i);
  return port.role != Role::kScalar && IsBoolean(port.type.dtype) &&
         translated.shapes.at(translated.operands[i]).data_type ==
             frontend::DataType::BOOLEAN;
}

Declaration DeclarationOf(const Translated& translated, int i) {
  const frontend::Spec* spec = translated.operands[i];
  frontend::Shape shape = translated.shapes.at(spec);
  DType dtype = Unwrap(frontend::ToDType(shape.data_type));
  if (dtype == kBool) dtype = translated.graph.port(i).type.dtype;
  if (dtype == kB1 || translated.tokens.contains(spec) ||
      spec->reordering_type != cudnn_frontend::TensorReordering_t::NONE) {
    return {dtype};
  }
  if (IsPacked(dtype)) shape = frontend::PackPairs(shape);
  return {dtype, shape.dim, shape.stride};
}

const Attached& AttachedTo(Launching self, Variant& variant) {
  if (variant.attached.has_value())
    return std::any_cast<Attached&>(variant.attached);
  const Translated& translated = variant.translated();
  Attached attached = {.is_measured = !translated.tokens.empty()};
  std::vector<Declaration> declared;
  for (int i = 0; i < std::ssize(translated.operands); ++i) {
    declared.push_back(DeclarationOf(translated, i));
    attached.is_measured |= IsBooleanOperand(translated, i);
  }
  attached.repeats = std::make_shared<Repeats>(
      ExecutableHandle(self.device, variant.executable), std::move(declared));
  double floor = 0;
  for (const PieceReport& piece : variant.executable.pieces())
    floor += piece.roofline_microseconds;
  attached.replays =
      frontend::IsGpu(*self.device->dnn) && floor <= kMostMicrosecondsToReplay;
  return variant.attached.emplace<Attached>(std::move(attached));
}

// What is no buffer has no facts, and the launch then names its fault.
frontend::BufferFacts FactsOf(const Translated& translated, int i,
                              nb::handle operand, const CallStream& on) {
  const frontend::Spec& spec = *translated.operands[i];
  const bool is_ragged = translated.tokens.contains(&spec);
  if (translated.graph.port(i).role == Role::kScalar) return {};
  if (uintptr_t address = 0;
      PyLong_Check(operand.ptr()) && nb::try_cast(operand, address)) {
    if (!is_ragged) return {ToPointer(address)};
    Raise(Decline(
        "%s is ragged, so it needs an array: an address does not tell how many "
        "tokens it has room for",
        frontend::Mention(spec)));
  }
  const absl::StatusOr<Array> array = Array::Of(operand, on.native());
  if (!array.ok()) return {};
  frontend::BufferFacts facts = {array->data()};
  if (is_ragged) {
    facts.tokens =
        Unwrap(WithContext(frontend::Mention(spec),
                           RoomForTokens(*array, translated.shapes.at(&spec))));
  } else if (IsBooleanOperand(translated, i)) {
    facts.is_bytewise = Unwrap(array->dtype()) == kBool;
  }
  return facts;
}

// A variant, and the workspace to give it.
struct Choice {
  std::shared_ptr<Variant> variant;
  std::shared_ptr<const DeviceBuffer> spare;
  nb::object workspace;
};

Choice Choose(Launching self, const OperandList& operands, nb::handle workspace,
              uintptr_t stream, const frontend::Overrides& overrides) {
  frontend::Launcher& launcher = *self.launcher;
  const Translated& translated = launcher.built()->translated();
  const CallStream on(*self.device, stream, {});
  std::vector<frontend::BufferFacts> buffers(translated.operands.size());
  for (int i = 0; i < std::ssize(buffers); ++i)
    buffers[i] = FactsOf(translated, i, operands[i], on);
  Choice choice = {
      self.callbacks->Run([&] { return launcher.Select(buffers, overrides); })};
  int64_t room = 0;
  if (PyLong_Check(workspace.ptr())) {
    room = frontend::WorkspaceBytes(launcher.built()->executable);
  } else if (!workspace.is_none()) {
    room = Unwrap(Unwrap(WithContext("the workspace",
                                     Array::Of(workspace, on.native())))
                      .memory())
               .size();
  }
  choice.spare = Unwrap(WithoutGil([&] {
    return launcher.SpareWorkspace(*choice.variant, room, on.get());
  }));
  choice.workspace = choice.spare == nullptr
                         ? nb::borrow(workspace)
                         : nb::int_(reinterpret_cast<uintptr_t>(
                               choice.spare->address().opaque()));
  return choice;
}

nb::object LaunchPlan(Launching self, const OperandList& operands,
                      nb::handle workspace, uintptr_t stream, Dims uids,
                      std::vector<Dims> shapes, std::vector<Dims> strides) {
  return WithUsageErrors([&]() -> nb::object {
    const Choice choice =
        Choose(self, operands, workspace, stream,
               {std::move(uids), std::move(shapes), std::move(strides)});
    const Translated& translated = choice.variant->translated();
    const auto& [repeats, replays, is_measured] =
        AttachedTo(self, *choice.variant);
    if (!translated.placements.empty() && !frontend::IsGpu(*self.device->dnn)) {
      Unwrap(frontend::CheckOffsets(
          translated, repeats->Check(operands, stream).operands()));
    }
    repeats->RunOnce(operands, choice.workspace, stream);
    // An address has only the room that the graph as built asks for.
    const bool needs_more = choice.variant->executable.workspace_size() >
                            self.launcher->built()->executable.workspace_size();
    if (is_measured || needs_more || !choice.variant->is_general)
      return nb::none();
    return nb::cast(repeats).attr(replays ? "run" : "run_once");
  });
}

void RecordPlan(Launching self, const OperandList& operands,
                nb::handle workspace, uintptr_t stream, uintptr_t cuda_graph,
                bool update) {
  WithUsageErrors([&] {
    const Choice choice = Choose(self, operands, workspace, stream, {});
    Call call =
        AttachedTo(self, *choice.variant).repeats->Check(operands, stream);
    call.SetWorkspace(choice.workspace,
                      choice.variant->executable.workspace_size());
    const std::shared_ptr<const void> owner =
        choice.spare ? choice.spare : Hold(workspace);
    Unwrap(WithoutGil([&] {
      return self.launcher->RecordInto(ToPointer(cuda_graph), update,
                                       *choice.variant, call.operands(),
                                       call.workspace(), owner);
    }));
  });
}

// An input or an output, as a variant pack gives it.
struct PackEntry {
  // Reads a tensor that is passed by value.
  frontend::ScalarValue NumberAt(uintptr_t address) const {
    if (address < 1 << 16) {  // Linux maps nothing there.
      WithUsageErrors([&] {
        Raise(Invalid("%s takes an array or an address, and %d is neither",
                      label, address));
      });
    }
    const auto read = [&](auto number) -> frontend::ScalarValue {
      ReadRow(dtype, ToPointer(address), 0, 1, 1, &number);
      return number;
    };
    return IsFloat(dtype) ? read(0.0) : read(int64_t{0});
  }

  int64_t uid;
  std::string label;
  DType dtype;
  bool is_scalar;
  std::optional<frontend::ScalarValue> value;
};

std::vector<PackEntry> EntriesOf(Launching self) {
  const Translated& translated = self.launcher->built()->translated();
  std::vector<PackEntry> entries;
  for (const frontend::Spec* spec : translated.operands) {
    const Port& port = translated.graph.port(std::ssize(entries));
    entries.push_back({spec->get_uid(), frontend::Mention(*spec),
                       port.type.dtype, port.role == Role::kScalar,
                       spec->value});
  }
  return entries;
}

}  // namespace

void DefineFrontendLauncher(nb::module_& module) {
  nb::class_<PackEntry>(module, "PackEntry")
      .def_ro("uid", &PackEntry::uid)
      .def_ro("label", &PackEntry::label)
      .def_ro("is_scalar", &PackEntry::is_scalar)
      .def_ro("value", &PackEntry::value, "Of a `tensor_scalar`.")
      .def("number_at", &PackEntry::NumberAt);
  nb::class_<LauncherHandle>(module, "Launcher")
      .def_prop_ro(
          "id",
          [](Launching s) {
            return reinterpret_cast<uintptr_t>(s.launcher.get());
          },
          "Equal for the same plan, while this object lives.")
      .def("executable",
           [](Launching s) {
             return AttachedTo(s, *s.launcher->built()).repeats->handle();
           })
      .def("entries", EntriesOf)
      .def("launch", LaunchPlan, "operands"_a, "workspace"_a.none(), "stream"_a,
           "uids"_a, "shapes"_a, "strides"_a,
           nb::sig(
               "def launch(self, operands: collections.abc.Sequence[object], "
               "workspace: object, stream: int, *overrides: object) -> "
               "collections.abc.Callable[..., None] | None"),
           "It may give a quicker function of the first three arguments, which "
           "raises before any work is queued if they do not suit it.")
      .def("record_into", RecordPlan, "operands"_a, "workspace"_a.none(),
           "stream"_a, "cuda_graph"_a, "update"_a);
}

}  // namespace sednn::python
