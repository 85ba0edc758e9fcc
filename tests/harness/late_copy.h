#pragma once

#include <cstdint>

namespace sednn {

// Copies of a step's inputs. Each has a spare, by which a change to it shows.
struct LateCopies {
  static constexpr int kThreads = 1024;
  static constexpr int kMost = 64;

  enum Phase : uint8_t {
    kPoison,  // Spoils the copies.
    kFill,    // Lets the next kernel start, and then is slow to fill them.
    kPassOn,  // Writes whatever has changed in them to the inputs.
  };
  struct Input {
    char* given;
    char* copy;
    char* spare;
    int64_t bytes;
  };

  Input inputs[kMost];
  int count;
  char* workspace;
  int64_t spoiled_bytes;  // Of the workspace, by `kFill`.
};

// (LateCopies, phase), in one block.
const void* LateCopyKernel();

}  // namespace sednn
