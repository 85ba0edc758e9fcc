#include "cuda/runtime/cuda_stream.h"

#include <nvtx3/nvToolsExt.h>

#include <algorithm>

#include "cuda/runtime/capture.h"
#include "cuda/runtime/cuda_kernel.h"
#include "cuda/runtime/cuda_status.h"
#include "cuda/runtime/graph_references.h"
#include "cuda/runtime/launch.h"
#include "cuda/runtime/stream_kernels.h"
#include "support/math.h"
#include "support/status.h"

namespace sednn::gpu {
namespace {

absl::StatusOr<cudaEvent_t> NativeEvent(Event* event) {
  if (auto* cuda_event = dynamic_cast<CudaEvent*>(event)) {
    return cuda_event->handle();
  }
  return Invalid("the event does not belong to the CUDA platform");
}

class CudaTimer final : public EventBasedTimer {
 public:
  CudaTimer(Stream& stream, std::unique_ptr<CudaEvent> start,
            std::unique_ptr<CudaEvent> stop, std::function<void()> release)
      : stream_(stream),
        start_(std::move(start)),
        stop_(std::move(stop)),
        release_(std::move(release)) {}

 private:
  absl::StatusOr<absl::Duration> Stop() override {
    const ScopedDevice active(*stream_.parent());
    RETURN_IF_ERROR(stream_.RecordEvent(stop_.get()));
    if (release_) release_();
    float milliseconds = 0;
    RETURN_IF_ERROR(CUDA_CALL(cudaEventSynchronize, stop_->handle()));
    RETURN_IF_ERROR(CUDA_CALL(cudaEventElapsedTime, &milliseconds,
                              start_->handle(), stop_->handle()));
    return absl::Milliseconds(milliseconds);
  }

  Stream& stream_;
  std::unique_ptr<CudaEvent> start_;
  std::unique_ptr<CudaEvent> stop_;
  std::function<void()> release_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<CudaEvent>> CudaEvent::Create(
    const StreamExecutor& executor, bool timed) {
  const ScopedDevice active(executor);
  auto event = std::make_unique<CudaEvent>(executor);
  RETURN_IF_ERROR(CUDA_CALL(cudaEventCreateWithFlags, &event->handle_,
                            timed ? cudaEventDefault : cudaEventDisableTiming));
  return event;
}

CudaEvent::~CudaEvent() {
  const ScopedDevice active(executor_);
  if (handle_ != nullptr) cudaEventDestroy(handle_);
}

Event::Status CudaEvent::PollForStatus() {
  const ScopedDevice active(executor_);
  const cudaError_t error = cudaEventQuery(handle_);
  if (error == cudaErrorNotReady) return Status::kPending;
  return error == cudaSuccess ? Status::kComplete : Status::kError;
}

CudaStream::~CudaStream() {
  if (!owned_ && last_ticket_ == 0) return;
  const ScopedDevice active(*parent());
  const RelaxedCapture relaxed;
  BlockHostUntilDone().IgnoreError();
  if (owned_) cudaStreamDestroy(handle_);
}

bool CudaStream::IsCapturing() const {
  const ScopedDevice active(*parent());  // It has its own default stream.
  cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
  return cudaStreamIsCapturing(handle_, &status) == cudaSuccess &&
         status != cudaStreamCaptureStatusNone;
}

bool CudaStream::HasWholeDevice() const { return !MultiprocessorsOf(*this); }

absl::Status CudaStream::KeepAlive(const std::shared_ptr<const void>& owner) {
  if (!IsCapturing()) return absl::OkStatus();
  const ScopedDevice active(*parent());
  ASSIGN_OR_RETURN(const Frontier frontier, FrontierOf(handle_));
  return AddReference(frontier.graph, owner);
}

absl::Status CudaStream::EnqueueInBranches(
    absl::Span<const std::vector<int>> after,
    absl::FunctionRef<absl::Status(int)> enqueue) {
  const ScopedDevice active(*parent());
  return IsCapturing() ? CaptureBranches(handle_, after, enqueue)
                       : Stream::EnqueueInBranches(after, enqueue);
}

bool CudaStream::ok() const {
  if (IsCapturing()) return true;  // A query would spoil the capture.
  const ScopedDevice active(*parent());
  const cudaError_t error = cudaStreamQuery(handle_);
  return error == cudaSuccess || error == cudaErrorNotReady;
}

absl::Status CudaStream::RecordEvent(Event* event) {
  const ScopedDevice active(*parent());
  ASSIGN_OR_RETURN(cudaEvent_t native, NativeEvent(event));
  return CUDA_CALL(cudaEventRecord, native, handle_);
}

absl::Status CudaStream::WaitFor(Event* event) {
  const ScopedDevice active(*parent());
  ASSIGN_OR_RETURN(cudaEvent_t native, NativeEvent(event));
  return CUDA_CALL(cudaStreamWaitEvent, handle_, native, 0);
}

absl::Status CudaStream::DoHostCallback(std::function<void()> callback) {
  using Callback = std::function<void()>;
  const ScopedDevice active(*parent());
  if (callback == nullptr) return Invalid("the callback is null");
  if (IsCapturing()) return Invalid("a host callback cannot be recorded");
  auto owned = std::make_unique<Callback>(std::move(callback));
  const cudaHostFn_t call_once = [](void* pointer) {
    (*std::unique_ptr<Callback>(static_cast<Callback*>(pointer)))();
  };
  RETURN_IF_ERROR(
      CUDA_CALL(cudaLaunchHostFunc, handle_, call_once, owned.get()));
  std::ignore = owned.release();
  return absl::OkStatus();
}

absl::Status CudaStream::BlockHostUntilDone() {
  const ScopedDevice active(*parent());
  return CUDA_CALL(cudaStreamSynchronize, handle_);
}

absl::StatusOr<std::unique_ptr<EventBasedTimer>>
CudaStream::CreateEventBasedTimer(bool use_delay_kernel) {
  const ScopedDevice active(*parent());
  ASSIGN_OR_RETURN(auto start, CudaEvent::Create(*parent(), /*timed=*/true));
  ASSIGN_OR_RETURN(auto stop, CudaEvent::Create(*parent(), /*timed=*/true));
  std::function<void()> release;
  if (use_delay_kernel) {
    if (last_ticket_ == 0) {
      ASSIGN_OR_RETURN(released_,
                       parent()->HostMemoryAllocate(sizeof(uint64_t)));
      *static_cast<uint64_t*>(released_.address().opaque()) = 0;
    }
    auto* released =
        static_cast<volatile uint64_t*>(released_.address().opaque());
    const uint64_t ticket = ++last_ticket_;
    RETURN_IF_ERROR(LaunchFunction(*this, DelayKernel(), {},
                                   KernelArgs::Of(released, ticket)));
    release = [released, ticket] { *released = ticket; };
  }
  RETURN_IF_ERROR(RecordEvent(start.get()));
  return std::make_unique<CudaTimer>(*this, std::move(start), std::move(stop),
                                     std::move(release));
}

void CudaStream::PushRange(const std::string& name) {
  nvtxRangePushA(name.c_str());
}
void CudaStream::PopRange() { nvtxRangePop(); }

absl::Status CudaStream::DoCopy(void* to, const void* from, uint64_t size) {
  const ScopedDevice active(*parent());
  return CUDA_CALL(cudaMemcpyAsync, to, from, size, cudaMemcpyDefault, handle_);
}

absl::Status CudaStream::DoFill(void* to, BitPattern pattern, uint64_t count) {
  const ScopedDevice active(*parent());
  const uint32_t bits = std::visit([](uint32_t wide) { return wide; }, pattern);
  const int width = static_cast<int>(ByteWidth(pattern));
  if (width == 1)
    return CUDA_CALL(cudaMemsetAsync, to, static_cast<int>(bits), count,
                     handle_);
  constexpr int kThreads = 256;
  constexpr int64_t kMaxBlocks = 4096;
  const int64_t blocks =
      std::min(CeilDiv(static_cast<int64_t>(count), kThreads), kMaxBlocks);
  return LaunchFunction(*this, FillKernel(width), {blocks, kThreads},
                        KernelArgs::Of(to, bits, count));
}

absl::Status CudaStream::DoLaunch(const Kernel& kernel,
                                  LaunchDimensions dimensions,
                                  const KernelArgs& args) {
  return LaunchFunction(*this, static_cast<const CudaKernel&>(kernel).handle(),
                        dimensions, args);
}

}  // namespace sednn::gpu
