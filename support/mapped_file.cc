#include "support/mapped_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <filesystem>

#include "absl/cleanup/cleanup.h"
#include "absl/time/time.h"
#include "support/status.h"

namespace sednn {

struct MappedFile::Handle {
  ~Handle() {
    if (descriptor >= 0) close(descriptor);
  }

  absl::Status CheckUnchanged() const {
    struct stat now = {};
    if (fstat(descriptor, &now) != 0)
      return absl::ErrnoToStatus(errno, "cannot read it");
    if (now.st_size == opened.st_size &&
        absl::TimeFromTimespec(now.st_mtim) ==
            absl::TimeFromTimespec(opened.st_mtim)) {
      return absl::OkStatus();
    }
    return Invalid("it changed while it was read: it had %d bytes, and has %d",
                   opened.st_size, now.st_size);
  }

  int descriptor = -1;
  struct stat opened = {};
};

MappedFile::MappedFile(std::string contents)
    : contents_(std::move(contents)), size_(contents_.size()) {}

absl::StatusOr<MappedFile> MappedFile::Open(const std::string& path,
                                            SizeLimit limit) {
  if (std::error_code absent; !std::filesystem::is_regular_file(path, absent)) {
    ASSIGN_OR_RETURN(std::string contents, ReadFile(path, limit));
    return MappedFile(std::move(contents));
  }
  const std::string action = absl::StrCat("cannot read ", path);
  const auto handle = std::make_shared<Handle>();
  handle->descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (handle->descriptor < 0 || fstat(handle->descriptor, &handle->opened) != 0)
    return absl::ErrnoToStatus(errno, action);
  MappedFile file;
  file.size_ = handle->opened.st_size;
  file.handle_ = handle;
  return file;
}

absl::Status MappedFile::View(
    uint64_t offset, uint64_t size,
    absl::FunctionRef<absl::Status(std::string_view)> use) const {
  if (size == 0) return use("");
  if (handle_ == nullptr)
    return use(std::string_view(contents_).substr(offset, size));
  RETURN_IF_ERROR(handle_->CheckUnchanged());
  const uint64_t lead = offset % sysconf(_SC_PAGESIZE);
  void* const pages =
      mmap(nullptr, lead + size, PROT_READ, MAP_PRIVATE | MAP_POPULATE,
           handle_->descriptor, static_cast<off_t>(offset - lead));
  if (pages == MAP_FAILED) return absl::ErrnoToStatus(errno, "cannot map it");
  const absl::Cleanup unmap = [&] { munmap(pages, lead + size); };
  absl::Status status = use({static_cast<char*>(pages) + lead, size});
  RETURN_IF_ERROR(handle_->CheckUnchanged());
  return status;
}

}  // namespace sednn
