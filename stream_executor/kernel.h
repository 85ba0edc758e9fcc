#pragma once

#include <concepts>
#include <cstdint>
#include <cstring>
#include <functional>
#include <initializer_list>
#include <string>
#include <type_traits>
#include <variant>

#include "absl/container/inlined_vector.h"

namespace sednn {

// The bytes of a kernel's parameters, in order. Each is a number, an address,
// or a struct such as a tensor map.
class KernelArgs {
 public:
  KernelArgs() = default;
  KernelArgs(std::initializer_list<uint64_t> words) {
    for (const uint64_t word : words) push_back(word);
  }

  template <typename... T>
  static KernelArgs Of(const T&... values) {
    KernelArgs args;
    (args.push_back(values), ...);
    return args;
  }

  // An integer suits a parameter of any width.
  template <typename T>
    requires std::is_trivially_copyable_v<T>
  void push_back(const T& value) {
    if constexpr (std::integral<T>) {
      const auto word = static_cast<uint64_t>(value);
      AddBytes(&word, sizeof(word));
    } else {
      AddBytes(static_cast<const void*>(&value), sizeof(T));
    }
  }

  void AddBytes(const void* bytes, size_t size) {
    starts_.push_back(static_cast<int>(words_.size()));
    words_.resize(words_.size() + (size + 7) / 8);
    std::memcpy(&words_[starts_.back()], bytes, size);
  }

  size_t size() const { return starts_.size(); }
  // Aligned to 8 bytes.
  const void* address(size_t i) const { return &words_[starts_[i]]; }
  // A parameter's first 8 bytes.
  uint64_t operator[](size_t i) const { return words_[starts_[i]]; }

 private:
  absl::InlinedVector<uint64_t, 64> words_;
  absl::InlinedVector<int, 16> starts_;
};

// A host kernel takes only `blocks` and `block_rows`, and counts through all.
struct LaunchDimensions {
  int64_t blocks = 1;
  int threads_per_block = 1;
  // Of a block's dynamic shared memory.
  int64_t shared_bytes = 0;
  // So many consecutive blocks run together, and can reach each other's shared
  // memory. Above 1 it needs sm_90.
  int cluster = 1;
  // All blocks are resident at once, or the launch fails.
  bool cooperative = false;
  // Dependent launch: the kernel itself waits for the one before it, so a GPU
  // that can may start it early.
  bool overlaps = false;
  // A block's threads form this many rows, along y.
  int thread_rows = 1;
  // The grid has this many rows of `blocks`, along y.
  int block_rows = 1;
};

// A cubin or PTX, and the name of the function in it.
struct DeviceCode {
  std::string image;
  std::string entry;
};

// The address of a `__global__` function that is linked into the program.
struct LinkedCode {
  const void* function;
};

// Called once per block.
using HostCode = std::function<void(int64_t block, const KernelArgs&)>;

using KernelSpec = std::variant<DeviceCode, HostCode, LinkedCode>;

class StreamExecutor;

// A loaded kernel. It must outlive the launches of it that are queued.
class Kernel {
 public:
  explicit Kernel(const StreamExecutor* parent) : parent_(parent) {}
  virtual ~Kernel() = default;

  const StreamExecutor* parent() const { return parent_; }

 private:
  const StreamExecutor* parent_;
};

}  // namespace sednn
