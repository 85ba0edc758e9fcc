// The launches of `sednn.frontend`. Those that come again with the same buffers
// and scalars are replayed from a command buffer, which costs the host less
// than a call into cuDNN.
#include <atomic>
#include <cstring>
#include <mutex>

#include "absl/container/flat_hash_map.h"
#include "python/native/call.h"
#include "support/status.h"

namespace sednn::python {
namespace {

// So that buffers which come only a few times do not pay for a recording.
constexpr int kLaunchesBeforeRecording = 16;
constexpr int kMostRecordings = 64;
constexpr int kMostRemembered = 4 * kMostRecordings;

// All that the checks and the work of a launch depend on.
using Arguments = absl::InlinedVector<uint64_t, 32>;

class Repeats {
 public:
  Repeats(const ExecutableHandle& handle, std::vector<Declaration> declared)
      : handle_(handle), declared_(std::move(declared)) {
    if (declared_.size() != handle.operands.ports.size())
      Raise(Invalid("each operand needs a declaration"));
  }

  void Run(nb::handle operands, nb::handle workspace,
           std::optional<uintptr_t> stream) {
    const Call call(handle_, operands, workspace, stream, /*raw=*/true,
                    declared_);
    Unwrap(WithoutGil([&] { return call.Finish(Launch(call)); }));
  }

  void RunOnce(nb::handle operands, nb::handle workspace,
               std::optional<uintptr_t> stream) const {
    const Call call(handle_, operands, workspace, stream, /*raw=*/true,
                    declared_);
    Unwrap(WithoutGil([&] {
      return call.Finish(handle_.executable.Run(call.stream(), call.operands(),
                                                call.workspace()));
    }));
  }

  void Check(nb::handle operands, std::optional<uintptr_t> stream) const {
    const Call checked(handle_.device, handle_.operands, operands, stream,
                       /*raw=*/true, declared_);
  }

  int recordings() const { return recordings_; }

 private:
  struct Entry {
    int64_t launches = 0;
    std::unique_ptr<CommandBuffer> commands;
  };

  absl::Status Launch(const Call& call) {
    const Executable& executable = handle_.executable;
    Stream& stream = call.stream();
    const std::scoped_lock lock(mutex_);
    Arguments arguments = ArgumentsOf(call);
    const auto known = entries_.find(arguments);
    if (known != entries_.end() && !stream.IsCapturing()) {
      Entry& entry = known->second;
      if (++entry.launches == kLaunchesBeforeRecording &&
          recordings_ < kMostRecordings) {
        // What cannot be recorded goes on running directly.
        entry.commands =
            executable
                .Record(*stream.parent(), call.operands(), call.workspace())
                .value_or(nullptr);
        recordings_ += entry.commands != nullptr;
      }
      if (entry.commands != nullptr) return entry.commands->Submit(stream);
    }
    RETURN_IF_ERROR(executable.Run(stream, call.operands(), call.workspace()));
    if (known == entries_.end()) Remember(std::move(arguments));
    return absl::OkStatus();
  }

  Arguments ArgumentsOf(const Call& call) const {
    const Signature& signature = handle_.operands;
    Arguments arguments = {std::bit_cast<uint64_t>(call.workspace().opaque()),
                           call.workspace().size()};
    for (size_t i = 0; i < signature.ports.size(); ++i) {
      const DeviceAddressBase& operand = call.operands()[i];
      auto word = std::bit_cast<uint64_t>(operand.opaque());
      if (signature.ports[i].role == Role::kScalar &&
          operand.size() >= signature.bytes[i]) {
        word = 0;
        std::memcpy(&word, operand.opaque(), signature.bytes[i]);
      }
      arguments.push_back(word);
      arguments.push_back(operand.size());
    }
    return arguments;
  }

  // Recordings stay, since dropping one waits for the device.
  void Remember(Arguments arguments) {
    if (entries_.size() >= kMostRemembered) {
      absl::erase_if(entries_, [](const auto& pair) {
        return pair.second.commands == nullptr;
      });
    }
    entries_[std::move(arguments)].launches = 1;
  }

  const ExecutableHandle& handle_;
  std::vector<Declaration> declared_;
  std::mutex mutex_;
  absl::flat_hash_map<Arguments, Entry> entries_;
  std::atomic<int> recordings_ = 0;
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
