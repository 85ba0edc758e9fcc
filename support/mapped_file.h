#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "support/file.h"

namespace sednn {

// A file of which only the parts that are asked for enter memory.
class MappedFile {
 public:
  // A pipe cannot be mapped, so it is read whole. `limit` applies only to that.
  static absl::StatusOr<MappedFile> Open(const std::string& path,
                                         SizeLimit limit);
  // Bytes that are in memory already.
  explicit MappedFile(std::string contents = {});

  uint64_t size() const { return size_; }

  // Maps a range within `size()` for the time of `use`. It is an error if the
  // file has changed since `Open`. A file that is cut while `use` reads it
  // raises SIGBUS.
  absl::Status View(
      uint64_t offset, uint64_t size,
      absl::FunctionRef<absl::Status(std::string_view)> use) const;

 private:
  struct Handle;

  std::string contents_;
  uint64_t size_;
  std::shared_ptr<const Handle> handle_;  // Null if `contents_` has the bytes.
};

}  // namespace sednn
