#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <variant>
#include <vector>

namespace sednn {

// One 8-byte slot per parameter; a narrower one uses the low bytes.
using KernelArgs = std::vector<uint64_t>;

struct LaunchDimensions {
  int64_t blocks = 1;
  int threads_per_block = 1;
};

// A cubin or PTX, and the name of the function in it.
struct DeviceCode {
  std::string image;
  std::string entry;
};

// Called once per block.
using HostCode = std::function<void(int64_t block, const KernelArgs&)>;

using KernelSpec = std::variant<DeviceCode, HostCode>;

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
