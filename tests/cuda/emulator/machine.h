// A GPU on one CPU thread. It finds wrong indices, misaligned accesses, missing
// barriers, and reads of shared memory that nothing has written.
//
// Threads are coroutines that switch only when they wait. Clusters run one
// after another. Each warp, and each block of a cluster, runs as far ahead of
// the others as it can, and a copy happens only when its barrier is awaited.
//
// Every kernel includes this file, so it includes nothing.
#pragma once

namespace sednn::emulator {

struct Index {
  unsigned x;
  unsigned y = 0;
};

struct Grid {
  void (*kernel)();
  const void* const* arguments;
  long blocks;
  int threads;
  int cluster;
  // The kernel's static variables, which are its shared memory.
  char* shared;
  long shared_size;
};

// Not thread-safe. Ends the process if the threads wait for each other forever.
void Run(const Grid& grid);

// The rest is for the running thread.

extern Grid grid;
extern Index block_index;
extern Index thread_index;

void SynchronizeBlock();
void SynchronizeCluster();
void* InBlock(void* shared, int rank);

// Gives what each lane of the warp offers, end to end. Each is up to 48 bytes.
const void* Exchange(const void* own, int size);

// c += a b, as the PTX manual lays them out. Each register holds `per_register`
// elements, which `decode` takes from its low bits.
void Mma(float* c, const unsigned* a, const unsigned* b, int per_register,
         float (*decode)(unsigned));

// Stands in for a tensor map of two axes, whose boxes lie in one row.
struct RowMap {
  const char* address;
  long row_bytes;
  long rows;
  long pitch;
  int element_bytes;
  int box_bytes;
};

void InitBarrier(unsigned barrier, int arrivals);
void ArriveExpecting(unsigned barrier, int bytes);
void LoadBox(unsigned to, const RowMap& map, unsigned barrier, int column,
             int row);
void AwaitPhase(unsigned barrier, unsigned parity);

}  // namespace sednn::emulator
