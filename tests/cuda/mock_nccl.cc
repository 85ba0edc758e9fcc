// What NCCL's manual says of a communicator that does not block.
#include "tests/cuda/mock_nccl.h"

#include <cstddef>

namespace {

constexpr int kInvalidUsage = 5;
constexpr int kInProgress = 7;

}  // namespace

// NOLINTBEGIN(readability-identifier-naming, misc-use-internal-linkage)
extern "C" {

const char* ncclGetErrorString(int) { return "the mock failed"; }
int ncclGetUniqueId(void*) { return kInvalidUsage; }
int ncclCommInitRank() { return kInvalidUsage; }
int ncclCommDestroy(MockCommunicator*) { return kInvalidUsage; }

int ncclCommGetAsyncError(MockCommunicator* communicator, int* state) {
  if (communicator->polls_left > 0) --communicator->polls_left;
  *state = communicator->polls_left > 0 ? kInProgress : communicator->outcome;
  return 0;
}

int ncclCommCount(const MockCommunicator* communicator, int* ranks) {
  *ranks = 4;
  return communicator->polls_left > 0 ? kInvalidUsage : 0;
}

int ncclAllReduce(const void*, void*, size_t, int, int,
                  MockCommunicator* communicator, void*) {
  if (communicator->polls_left > 0) return kInvalidUsage;
  ++communicator->reductions;
  communicator->polls_left = 3;
  return kInProgress;
}

}  // extern "C"
// NOLINTEND(readability-identifier-naming, misc-use-internal-linkage)
