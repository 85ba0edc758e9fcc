#pragma once

// A non-blocking communicator of libmock_nccl.so, whose soname is NCCL's.
struct MockCommunicator {
  int polls_left = 3;  // Until its work in the background ends.
  int outcome = 0;     // The `ncclResult_t` of that work.
  int reductions = 0;
};
