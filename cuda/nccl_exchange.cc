#include "cuda/nccl_exchange.h"

#include <thread>

#include "cuda/runtime/capture.h"
#include "cuda/runtime/cuda_stream.h"
#include "cuda/runtime/library.h"
#include "support/status.h"

// Declared here, so that a build does not need NCCL's header.
extern "C" {
const char* ncclGetErrorString(int result);
int ncclGetUniqueId(sednn::gpu::NcclExchange::Id* id);
int ncclCommInitRank(void** communicator, int ranks,
                     sednn::gpu::NcclExchange::Id id, int rank);
int ncclCommCount(void* communicator, int* ranks);
int ncclCommGetAsyncError(void* communicator, int* state);
int ncclCommDestroy(void* communicator);
int ncclAllReduce(const void* from, void* to, size_t count, int type, int op,
                  void* communicator, cudaStream_t stream);
}

namespace sednn::gpu {
namespace {

constexpr int kNcclFloat64 = 8;
constexpr int kNcclSum = 0;
constexpr int kNcclInProgress = 7;

struct NcclApi {
  absl::Status Check(int result) const {
    if (result == 0) return absl::OkStatus();
    return absl::InternalError(
        absl::StrCat("NCCL: ", ncclGetErrorString(result)));
  }

  // A non-blocking communicator starts up, and queues its work, on a thread of
  // its own. Until that ends it takes no call, and its stream no later work.
  absl::Status AwaitIdle(void* communicator) const {
    int state = 0;
    while (true) {
      RETURN_IF_ERROR(Check(ncclCommGetAsyncError(communicator, &state)));
      if (state != kNcclInProgress) return Check(state);
      std::this_thread::yield();
    }
  }

  Library library{"libnccl.so.2", SEDNN_CUDA_LIBRARY_DIR};
  SEDNN_IMPORT(ncclGetErrorString);
  SEDNN_IMPORT(ncclGetUniqueId);
  SEDNN_IMPORT(ncclCommInitRank);
  SEDNN_IMPORT(ncclCommCount);
  SEDNN_IMPORT(ncclCommGetAsyncError);
  SEDNN_IMPORT(ncclCommDestroy);
  SEDNN_IMPORT(ncclAllReduce);
};

}  // namespace

absl::StatusOr<NcclExchange::Id> NcclExchange::NewId() {
  ASSIGN_OR_RETURN(const NcclApi* const nccl, Import<NcclApi>());
  Id id = {};
  RETURN_IF_ERROR(nccl->Check(nccl->ncclGetUniqueId(&id)));
  return id;
}

absl::StatusOr<std::unique_ptr<NcclExchange>> NcclExchange::Create(
    StreamExecutor& executor, const Id& id, int rank, int ranks) {
  if (rank < 0 || rank >= ranks)
    return Invalid("rank %d is not in a group of %d", rank, ranks);
  ASSIGN_OR_RETURN(const NcclApi* const nccl, Import<NcclApi>());
  const ScopedDevice active(executor);
  void* communicator = nullptr;
  RETURN_IF_ERROR(
      nccl->Check(nccl->ncclCommInitRank(&communicator, ranks, id, rank)));
  std::shared_ptr<void> owner(communicator, [nccl, &executor](void* owned) {
    const ScopedDevice destroying(executor);
    const RelaxedCapture relaxed;
    nccl->ncclCommDestroy(owned);
  });
  ASSIGN_OR_RETURN(auto exchange, Wrap(communicator));
  exchange->communicator_ = std::move(owner);
  return exchange;
}

absl::StatusOr<std::unique_ptr<NcclExchange>> NcclExchange::Wrap(
    void* communicator) {
  if (communicator == nullptr) return Invalid("the communicator is null");
  ASSIGN_OR_RETURN(const NcclApi* const nccl, Import<NcclApi>());
  RETURN_IF_ERROR(nccl->AwaitIdle(communicator));
  auto exchange = std::make_unique<NcclExchange>();
  exchange->communicator_.reset(communicator, [](void*) {});
  RETURN_IF_ERROR(
      nccl->Check(nccl->ncclCommCount(communicator, &exchange->ranks_)));
  return exchange;
}

absl::Status NcclExchange::AllReduce(Stream& stream,
                                     DeviceAddress<double> numbers) {
  ASSIGN_OR_RETURN(const NcclApi* const nccl, Import<NcclApi>());
  const ScopedDevice active(*stream.parent());
  RETURN_IF_ERROR(nccl->AwaitIdle(communicator_.get()));
  const int result = nccl->ncclAllReduce(
      numbers.opaque(), numbers.opaque(), numbers.size() / sizeof(double),
      kNcclFloat64, kNcclSum, communicator_.get(), NativeHandle(stream));
  return result == kNcclInProgress ? nccl->AwaitIdle(communicator_.get())
                                   : nccl->Check(result);
}

}  // namespace sednn::gpu
