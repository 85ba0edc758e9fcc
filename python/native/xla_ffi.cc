// The handlers through which XLA runs an executable.
//
// A call carries its serialized executable as an attribute, so a program that
// was cached or exported needs nothing else. Its arguments are the graph's
// inputs, and its results the outputs and then the workspace. The arguments'
// dims give the values of any named sizes.
#include <nanobind/stl/map.h>

#include <map>
#include <mutex>
#include <set>

#include "absl/strings/escaping.h"
#include "dnn/compiler/target.h"
#include "python/native/call.h"
#include "support/fork.h"
#include "support/hash.h"
#include "support/status.h"
#include "xla/ffi/api/ffi.h"

namespace sednn::python {
namespace {

namespace ffi = xla::ffi;

constexpr int kHost = -1;  // In place of a GPU's ordinal.

struct Loaded {
  StreamExecutor* executor;
  Executable executable;
};

// A serialized executable, and what each device has made of it. Thread-safe.
class SavedExecutable {
 public:
  // Equal calls, as those of a model's layers, share one.
  static absl::StatusOr<std::shared_ptr<SavedExecutable>> Share(
      std::string_view base64) {
    static std::mutex mutex;
    static auto& live =
        *new std::map<std::string, std::weak_ptr<SavedExecutable>>;
    const std::string key = StableHash(base64);
    const std::scoped_lock lock(mutex);
    std::erase_if(live,
                  [](const auto& entry) { return entry.second.expired(); });
    if (auto known = live[key].lock()) return known;
    auto saved = std::make_shared<SavedExecutable>();
    if (!absl::Base64Unescape(base64, &saved->bytes_))
      return Invalid("the executable is not in base64");
    live[key] = saved;
    return saved;
  }

  // Null until it is loaded there.
  const Loaded* On(int ordinal) const {
    const std::scoped_lock lock(mutex_);
    const auto found = loaded_.find(ordinal);
    return found == loaded_.end() ? nullptr : &found->second;
  }

  // It may wait for the device, so it holds no lock that a run needs.
  absl::Status Load(int ordinal) {
    const DelayForks delay;
    if (On(ordinal) != nullptr) return absl::OkStatus();
    ASSIGN_OR_RETURN(
        const Device device,
        Device::Open(ordinal == kHost ? std::string("cpu")
                                      : absl::StrCat("cuda:", ordinal)));
    ASSIGN_OR_RETURN(Executable executable, device.dnn->Load(bytes_));
    const std::scoped_lock lock(mutex_);
    loaded_.emplace(
        ordinal, Loaded{device.dnn->target().executor, std::move(executable)});
    return absl::OkStatus();
  }

 private:
  std::string bytes_;
  mutable std::mutex mutex_;
  std::map<int, Loaded> loaded_;
};

// What XLA keeps for each call in a compiled program. Its two backends number
// types apart, so each has its own.
template <bool kOnGpu>
struct CallSite {
  static inline ffi::TypeId id = {};
  static constexpr std::string_view kName = kOnGpu ? "sednn.gpu" : "sednn.host";

  // Whether this is the first time that it is asked about that device.
  bool IsNewOn(int ordinal) {
    const std::scoped_lock lock(mutex);
    return known.insert(ordinal).second;
  }

  std::shared_ptr<SavedExecutable> saved;
  std::mutex mutex;
  std::set<int> known;
};
using HostSite = CallSite<false>;
using GpuSite = CallSite<true>;

struct Buffers {
  absl::InlinedVector<DeviceAddressBase, 16> operands;
  DeviceAddressBase workspace;
};

absl::StatusOr<Buffers> BuffersOf(const ffi::RemainingArgs& arguments,
                                  const ffi::RemainingRets& results) {
  if (results.empty()) return Invalid("the call lacks a workspace");
  Buffers buffers;
  const auto add = [&](const ffi::AnyBuffer& buffer) {
    buffers.operands.emplace_back(buffer.untyped_data(), buffer.size_bytes());
  };
  for (size_t i = 0; i < arguments.size(); ++i) {
    const auto argument = arguments.get<ffi::AnyBuffer>(i);
    if (!argument) return Invalid("argument %d is not an array", i);
    add(*argument);
  }
  for (size_t i = 0; i < results.size(); ++i) {
    auto result = results.get<ffi::AnyBuffer>(i);
    if (!result) return Invalid("result %d is not an array", i);
    add(**result);
  }
  buffers.workspace = AlignForWorkspace(buffers.operands.back());
  buffers.operands.pop_back();
  return buffers;
}

// The arguments must be arrays.
absl::StatusOr<Executable> Fitted(const Executable& executable,
                                  const ffi::RemainingArgs& arguments) {
  const Graph& graph = executable.graph();
  if (!graph.has_named_sizes()) return executable;
  SizeValues sizes;
  const size_t count = std::min(arguments.size(), graph.inputs().size());
  for (size_t i = 0; i < count; ++i) {
    const auto dims = arguments.get<ffi::AnyBuffer>(i)->dimensions();
    RETURN_IF_ERROR(ReadSizes(graph, static_cast<int>(i),
                              {dims.begin(), dims.size()}, sizes));
  }
  const DelayForks delay;
  return executable.At(sizes);
}

template <typename Site>
absl::StatusOr<std::unique_ptr<Site>> NewSite(std::string_view executable) {
  ASSIGN_OR_RETURN(auto saved, SavedExecutable::Share(executable));
  // A GPU's program is for any device, so it is loaded at a later stage.
  if (std::is_same_v<Site, HostSite>) RETURN_IF_ERROR(saved->Load(kHost));
  auto site = std::make_unique<Site>();
  site->saved = std::move(saved);
  return site;
}

absl::Status RunOnHost(HostSite* site, ffi::RemainingArgs arguments,
                       ffi::RemainingRets results) {
  const Loaded& loaded = *site->saved->On(kHost);
  ASSIGN_OR_RETURN(const Buffers buffers, BuffersOf(arguments, results));
  ASSIGN_OR_RETURN(Stream* const stream, HostStreamOfThread(*loaded.executor));
  ASSIGN_OR_RETURN(const Executable fitted,
                   Fitted(loaded.executable, arguments));
  absl::Status status =
      fitted.Run(*stream, buffers.operands, buffers.workspace);
  status.Update(stream->BlockHostUntilDone());
  return status;
}

// XLA calls it before each run of the program, and outside any capture.
absl::Status InitializeGpu(GpuSite* site, int32_t ordinal, void* native_stream,
                           ffi::RemainingArgs arguments,
                           ffi::RemainingRets results) {
  const bool loads = site->saved->On(ordinal) == nullptr;
  if (loads) RETURN_IF_ERROR(site->saved->Load(ordinal));
  const Loaded& loaded = *site->saved->On(ordinal);
  const bool has_own_sizes = loaded.executable.graph().has_named_sizes();
  if (!(has_own_sizes ? site->IsNewOn(ordinal) : loads))
    return absl::OkStatus();
  ASSIGN_OR_RETURN(const Buffers buffers, BuffersOf(arguments, results));
  ASSIGN_OR_RETURN(const Executable fitted,
                   Fitted(loaded.executable, arguments));
  ASSIGN_OR_RETURN(const auto stream,
                   loaded.executor->WrapStream(native_stream));
  // The addresses may not be final yet. A real fault shows again in the run.
  fitted.WarmUp(*stream, buffers.operands, buffers.workspace).IgnoreError();
  return absl::OkStatus();
}

absl::Status RunOnGpu(GpuSite* site, int32_t ordinal, void* native_stream,
                      ffi::RemainingArgs arguments,
                      ffi::RemainingRets results) {
  const Loaded* const loaded = site->saved->On(ordinal);
  if (loaded == nullptr) {
    return absl::FailedPreconditionError(
        absl::StrCat("XLA has not initialized the call on cuda:", ordinal));
  }
  ASSIGN_OR_RETURN(const Buffers buffers, BuffersOf(arguments, results));
  ASSIGN_OR_RETURN(const auto stream,
                   loaded->executor->WrapStream(native_stream));
  ASSIGN_OR_RETURN(const Executable fitted,
                   Fitted(loaded->executable, arguments));
  return fitted.Run(*stream, buffers.operands, buffers.workspace);
}

// XLA's codes have Abseil's numbers.
ffi::Error ToXla(const absl::Status& status) {
  if (status.ok()) return ffi::Error::Success();
  return {static_cast<ffi::ErrorCode>(status.code()),
          absl::StrCat("sednn: ", status.message())};
}

template <auto kFunction>
constexpr auto kWithXlaError =
    [](auto... arguments) { return ToXla(kFunction(arguments...)); };

template <typename Site>
ffi::ErrorOr<std::unique_ptr<Site>> Instantiate(std::string_view executable) {
  absl::StatusOr<std::unique_ptr<Site>> site = NewSite<Site>(executable);
  if (!site.ok()) return ToXla(site.status());
  return *std::move(site);
}

template <ffi::ExecutionStage kStage>
auto BindOnGpu() {
  return ffi::Ffi::Bind<kStage>()
      .template Ctx<ffi::State<GpuSite>>()
      .template Ctx<ffi::DeviceOrdinal>()
      .template Ctx<ffi::PlatformStream<void*>>()
      .RemainingArgs()
      .RemainingRets();
}

XLA_FFI_DEFINE_HANDLER(kExecuteHost, kWithXlaError<RunOnHost>,
                       ffi::Ffi::Bind()
                           .Ctx<ffi::State<HostSite>>()
                           .RemainingArgs()
                           .RemainingRets());
XLA_FFI_DEFINE_HANDLER(kInitializeGpu, kWithXlaError<InitializeGpu>,
                       BindOnGpu<ffi::ExecutionStage::kInitialize>());
XLA_FFI_DEFINE_HANDLER(kExecuteGpu, kWithXlaError<RunOnGpu>,
                       BindOnGpu<ffi::ExecutionStage::kExecute>(),
                       {ffi::Traits::kCmdBufferCompatible});

// XLA refuses a handler whose state has an unknown type, and JAX's CPU client
// passes on handlers before types. So the first call of this handler, by which
// XLA asks for that type, registers it.
template <typename Site>
XLA_FFI_Error* InstantiateHandler(XLA_FFI_CallFrame* frame) {
  static constexpr XLA_FFI_TypeInfo kInfo = ffi::MakeTypeInfo<Site>();
  static const auto* const handler = ffi::Ffi::BindInstantiate()
                                         .Attr<std::string_view>("executable")
                                         .To(Instantiate<Site>)
                                         .release();
  if (Site::id.type_id == 0) {
    XLA_FFI_Error* const error =
        ffi::Ffi::RegisterTypeId(frame->api, Site::kName, &Site::id, &kInfo);
    if (error != nullptr) return error;
  }
  return handler->Call(frame);
}

using Handlers = std::map<std::string, nb::capsule>;

std::map<std::string, Handlers> Targets() {
  const auto wrap = [](XLA_FFI_Handler* handler) {
    return nb::capsule(reinterpret_cast<void*>(handler));
  };
  return {{"cpu",
           {{"instantiate", wrap(InstantiateHandler<HostSite>)},
            {"execute", wrap(kExecuteHost)}}},
          {"CUDA",
           {{"instantiate", wrap(InstantiateHandler<GpuSite>)},
            {"initialize", wrap(kInitializeGpu)},
            {"execute", wrap(kExecuteGpu)}}}};
}

}  // namespace

void DefineXlaFfi(nb::module_& module) {
  module.def("xla_targets", Targets,
             nb::sig("def xla_targets() -> dict[str, dict[str, object]]"),
             "Each platform's handlers, for `jax.ffi.register_ffi_target`.");
}

}  // namespace sednn::python
