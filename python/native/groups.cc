// Batch norm over a group of ranks, for `sednn.torch`.
#include <nanobind/ndarray.h>

#include <algorithm>
#include <array>
#include <cstring>

#include "dnn/compiler/program/program.h"
#include "dnn/nhwc_batch_norm.h"
#include "dnn/ops/norm/group_mail.h"
#include "python/native/call.h"
#include "support/status.h"

#ifdef SEDNN_HAS_CUDA
#include "cuda/groupbn.h"
#endif

namespace sednn::python {
namespace {

using dnn::NhwcBatchNorm;
using dnn::PeerGroup;

bool IsGpu(const StreamExecutor& executor) {
  return executor.GetDeviceDescription().compute_capability > 0;
}

uintptr_t ToInteger(const void* address) {
  return reinterpret_cast<uintptr_t>(address);
}

struct Peers {
  Peers(const Device& device, int rank, const std::vector<uintptr_t>& addresses,
        double timeout_seconds)
      : executor(ExecutorOf(device)) {
    std::vector<DeviceAddressBase> mailboxes;
    mailboxes.reserve(addresses.size());
    for (const uintptr_t address : addresses) {
      mailboxes.emplace_back(ToPointer(address),
                             PeerGroup::MailboxBytes(std::ssize(addresses)));
    }
    group = Unwrap(PeerGroup::Create(executor, rank, mailboxes,
                                     absl::Seconds(timeout_seconds)));
  }

  absl::Status Check() const {
    ASSIGN_OR_RETURN(const auto stream, executor.CreateStream());
    return group.Check(*stream);
  }

  StreamExecutor& executor;
  PeerGroup group;
};

// Calls Python for the library, which has released the GIL and knows no
// exceptions. The status stands for one until `Raise` is given it.
class PythonCalls {
 public:
  template <typename Function>
  static absl::Status Run(Function function) {
    const WithGil held;
    try {
      function();
      return absl::OkStatus();
    } catch (...) {
      exception_ = std::current_exception();
      return absl::CancelledError("Python raised an exception");
    }
  }

  static void Raise(const absl::Status& status) {
    if (exception_) std::rethrow_exception(std::exchange(exception_, nullptr));
    Unwrap(status);
  }

 private:
  static inline thread_local std::exception_ptr exception_;
};

// `all_reduce` sums a tensor in place, on PyTorch's current stream.
class PythonExchange final : public dnn::Exchange {
 public:
  PythonExchange(int ranks, nb::object all_reduce)
      : ranks_(ranks), all_reduce_(std::move(all_reduce)) {}

  int ranks() const override { return ranks_; }

  absl::Status AllReduce(Stream& stream,
                         DeviceAddress<double> numbers) override {
    const bool gpu = IsGpu(*stream.parent());
    if (!gpu) RETURN_IF_ERROR(stream.BlockHostUntilDone());
    return PythonCalls::Run([&] {
      nb::ndarray<nb::pytorch, double> tensor(
          numbers.opaque(), {numbers.size() / sizeof(double)}, nb::handle(), {},
          nb::dtype<double>(),
          gpu ? nb::device::cuda::value : nb::device::cpu::value,
          stream.parent()->device_ordinal());
      all_reduce_(tensor.cast(nb::rv_policy::reference));
    });
  }

 private:
  int ranks_;
  nb::object all_reduce_;
};

// `allocate(bytes)` gives an array that work on the call's stream may use.
class PythonScratch final : public ScratchAllocator {
 public:
  explicit PythonScratch(nb::handle allocate) : allocate_(allocate) {}

  int64_t GetMemoryLimitInBytes() override { return -1; }

  absl::StatusOr<DeviceAddress<uint8_t>> AllocateBytes(int64_t size) override {
    DeviceAddressBase memory;
    RETURN_IF_ERROR(PythonCalls::Run([&] {
      const nb::object array = allocate_(size + kWorkspaceAlignment - 1);
      arrays_.append(array);
      memory = Unwrap(Unwrap(Array::Of(array)).memory());
    }));
    return DeviceAddress<uint8_t>(AlignForWorkspace(memory));
  }

 private:
  nb::handle allocate_;
  nb::list arrays_;
};

// The arrays of one call, by name.
class NamedArrays {
 public:
  NamedArrays(const std::shared_ptr<Device>& device, const nb::dict& arrays)
      : signature_(PortsOf(arrays)),
        call_(device, signature_, arrays.values(), std::nullopt, /*raw=*/true) {
  }

  const Call& call() const { return call_; }

  bool Has(std::string_view name) const {
    return std::ranges::count(signature_.ports, name, &Port::name) > 0;
  }

  // Null if it is absent, which the library refuses if it needs the array.
  DeviceAddressBase operator[](std::string_view name) const {
    const std::vector<Port>& ports = signature_.ports;
    const auto port = std::ranges::find(ports, name, &Port::name);
    return port == ports.end() ? DeviceAddressBase()
                               : call_.operands()[port - ports.begin()];
  }

 private:
  static std::vector<Port> PortsOf(const nb::dict& arrays) {
    std::vector<Port> ports;
    for (const auto& [name, array] : arrays)
      ports.emplace_back().name = nb::cast<std::string>(name);
    return ports;
  }

  Signature signature_;
  Call call_;
};

enum class Pass : uint8_t { kForward, kEvaluate, kBackward };

// With z, or dz for a backward, it is the form that adds and rectifies.
absl::Status Dispatch(NhwcBatchNorm& norm, Pass pass, bool relu,
                      const NhwcBatchNorm::Call& call, const NamedArrays& a) {
  const NhwcBatchNorm::Parameters p = {
      a["scale"],          a["bias"],
      a["running_mean"],   a["running_variance"],
      a["minibatch_mean"], a["minibatch_inv_std"]};
  if (pass == Pass::kForward) {
    return a.Has("z") ? norm.BnAddReluFwdNhwc(call, a["x"], a["z"], p,
                                              a["bitmask"], a["y"])
                      : norm.BnFwdNhwc(call, a["x"], p, relu, a["y"]);
  }
  if (pass == Pass::kEvaluate) {
    return a.Has("z")
               ? norm.BnAddReluFwdEvalNhwc(call, a["x"], a["z"], p, a["y"])
               : norm.BnFwdEvalNhwc(call, a["x"], p, relu, a["y"]);
  }
  const NhwcBatchNorm::Gradients out = {a["dx"], a["dscale"], a["dbias"]};
  return a.Has("dz") ? norm.BnAddReluBwdNhwc(call, a["x"], a["dy"], p,
                                             a["bitmask"], out, a["dz"])
                     : norm.BnBwdNhwc(call, a["x"], a["dy"], p, relu, out);
}

class Layer {
 public:
  Layer(std::shared_ptr<Device> device, int64_t channels, dnn::DataType type,
        float momentum, float epsilon, int cta_launch_margin,
        std::shared_ptr<Peers> peers, std::shared_ptr<PythonExchange> exchange)
      : device_(std::move(device)),
        peers_(std::move(peers)),
        exchange_(std::move(exchange)),
        norm_(Unwrap(NhwcBatchNorm::Create(
            *device_->dnn, {channels, type, momentum, epsilon,
                            peers_ ? &peers_->group : nullptr, exchange_.get(),
                            cta_launch_margin}))) {}

  void Run(Pass pass, int64_t pixels, bool relu,
           const nb::typed<nb::dict, nb::str, nb::object>& arrays,
           nb::handle allocate) {
    const NamedArrays named(device_, arrays);
    PythonScratch scratch(allocate);
    const Call& call = named.call();
    PythonCalls::Raise(WithoutGil([&] {
      return call.Finish(Dispatch(*norm_, pass, relu,
                                  {&call.stream(), pixels, &scratch}, named));
    }));
  }

 private:
  std::shared_ptr<Device> device_;
  std::shared_ptr<Peers> peers_;
  std::shared_ptr<PythonExchange> exchange_;
  std::unique_ptr<NhwcBatchNorm> norm_;
};

#ifdef SEDNN_HAS_CUDA

using gpu::BnAddReluBwdNhwcOccupancy;
using gpu::BnAddReluFwdNhwcOccupancy;
using gpu::BnBwdNhwcOccupancy;
using gpu::BnFwdNhwcOccupancy;
using gpu::ExportData;
using gpu::IpcHandle;
using gpu::RemoteData;

#else

// These give every build the same module. `GpuOf` lets no call reach them.
using IpcHandle = std::array<char, 64>;

template <typename T>
absl::StatusOr<T> NoCuda(StreamExecutor&) {
  return absl::UnimplementedError(cli::WhyNoGpu());
}

constexpr auto BnFwdNhwcOccupancy = NoCuda<int>;
constexpr auto BnBwdNhwcOccupancy = NoCuda<int>;
constexpr auto BnAddReluFwdNhwcOccupancy = NoCuda<int>;
constexpr auto BnAddReluBwdNhwcOccupancy = NoCuda<int>;

absl::StatusOr<IpcHandle> ExportData(StreamExecutor& gpu, DeviceAddressBase) {
  return NoCuda<IpcHandle>(gpu);
}

struct RemoteData {
  explicit RemoteData(StreamExecutor& gpu) : gpu(gpu) {}
  absl::StatusOr<void*> GetRemoteDataPtr(const IpcHandle&, int64_t) {
    return NoCuda<void*>(gpu);
  }
  absl::Status CloseRemoteData(const IpcHandle&) {
    return NoCuda<int>(gpu).status();
  }

  StreamExecutor& gpu;
};

#endif

StreamExecutor& GpuOf(const Device& device) {
  StreamExecutor& executor = ExecutorOf(device);
  if (!IsGpu(executor)) Raise(Invalid("%s is not a GPU", device.label));
  return executor;
}

IpcHandle ToHandle(const nb::bytes& bytes) {
  IpcHandle handle;
  if (bytes.size() != handle.size()) {
    Raise(Invalid("a CUDA IPC handle has %d bytes, got %d", handle.size(),
                  bytes.size()));
  }
  std::memcpy(handle.data(), bytes.data(), handle.size());
  return handle;
}

// Other processes can map it, unlike a part of PyTorch's pool.
struct Mailbox {
  Mailbox(const Device& device, int ranks)
      : buffer(Unwrap(PeerGroup::NewMailbox(GpuOf(device), ranks))),
        handle(Unwrap(ExportData(GpuOf(device), buffer.address()))) {}

  DeviceBuffer buffer;
  IpcHandle handle;
};

int Occupancy(const Device& device, bool backward, bool add) {
  const auto query =
      backward ? (add ? BnAddReluBwdNhwcOccupancy : BnBwdNhwcOccupancy)
               : (add ? BnAddReluFwdNhwcOccupancy : BnFwdNhwcOccupancy);
  return Unwrap(query(GpuOf(device)));
}

void DefineGpuGroups(nb::module_& module) {
  nb::class_<Mailbox>(module, "Mailbox")
      .def(nb::init<const Device&, int>())
      .def_prop_ro("address",
                   [](const Mailbox& self) {
                     return ToInteger(self.buffer.address().opaque());
                   })
      .def_prop_ro("handle", [](const Mailbox& self) {
        return ToBytes({self.handle.data(), self.handle.size()});
      });
  nb::class_<RemoteData>(module, "RemoteData")
      .def("__init__",
           [](RemoteData* self, const Device& device) {
             new (self) RemoteData(GpuOf(device));
           })
      .def("open",
           [](RemoteData& self, const nb::bytes& handle, int64_t offset) {
             return ToInteger(
                 Unwrap(self.GetRemoteDataPtr(ToHandle(handle), offset)));
           })
      .def("close", [](RemoteData& self, const nb::bytes& handle) {
        Unwrap(self.CloseRemoteData(ToHandle(handle)));
      });
  module.def("batch_norm_occupancy", Occupancy, "device"_a, "backward"_a,
             "add"_a);
}

}  // namespace

void DefineGroups(nb::module_& module) {
  nb::class_<Peers>(module, "PeerGroup")
      .def(
          nb::init<const Device&, int, const std::vector<uintptr_t>&, double>(),
          "device"_a, "rank"_a, "mailboxes"_a, "timeout"_a)
      .def_static("mailbox_bytes", &PeerGroup::MailboxBytes)
      .def_prop_ro("state",
                   [](const Peers& self) {
                     return ToInteger(self.group.state().opaque());
                   })
      .def(
          "check",
          [](const Peers& self) {
            Unwrap(WithoutGil([&] { return self.Check(); }));
          },
          "Raises if work that has ended missed a peer.");
  module.attr("PEER_STATE_WORDS") = GroupState::kWords;
  module.attr("MOST_PEERS") = GroupState::kMaxRanks;
  module.attr("MOST_PEER_CHANNELS") = GroupState::kCapacity / 2;

  nb::class_<PythonExchange>(module, "Exchange")
      .def(nb::init<int, nb::object>(), "ranks"_a, "all_reduce"_a);

  nb::enum_<dnn::DataType>(module, "ImageType")
      .value("f16", dnn::DataType::kHalf)
      .value("bf16", dnn::DataType::kBF16)
      .value("f32", dnn::DataType::kFloat);
  nb::enum_<Pass>(module, "Pass")
      .value("FORWARD", Pass::kForward)
      .value("EVALUATE", Pass::kEvaluate)
      .value("BACKWARD", Pass::kBackward);
  nb::class_<Layer>(module, "NhwcBatchNorm")
      .def(nb::init<std::shared_ptr<Device>, int64_t, dnn::DataType, float,
                    float, int, std::shared_ptr<Peers>,
                    std::shared_ptr<PythonExchange>>(),
           "device"_a, "channels"_a, "dtype"_a, "momentum"_a, "epsilon"_a,
           "cta_launch_margin"_a, "peers"_a.none(), "exchange"_a.none())
      .def("run", &Layer::Run);
  DefineGpuGroups(module);
}

}  // namespace sednn::python
