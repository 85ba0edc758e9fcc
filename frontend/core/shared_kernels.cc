#include "frontend/core/shared_kernels.h"

#include "absl/strings/escaping.h"
#include "support/status.h"

namespace sednn::frontend {
namespace {

constexpr int kKernelCacheVersion = 1;

absl::StatusOr<std::map<std::string, std::string>> ParseKernels(
    std::string_view text) {
  ASSIGN_OR_RETURN(const Json json, ParseObject(text));
  const Json& version = Member(json, "version");
  if (IntegerOf(version) != kKernelCacheVersion)
    return Invalid("its version is %s, not %d", Dump(version),
                   kKernelCacheVersion);
  const Json& executables = Member(json, "executables");
  if (!executables.is_object()) return Invalid("it has no executables");
  std::map<std::string, std::string> saved;
  for (const auto& item : executables.items()) {
    if (!item.value().is_string() ||
        !absl::Base64Unescape(TextOf(item.value()), &saved[item.key()])) {
      return Invalid("an executable is not in base64");
    }
  }
  return saved;
}

}  // namespace

bool SharedKernels::empty() const {
  const std::scoped_lock lock(mutex_);
  return saved_.empty() && loaded_.empty();
}

std::string SharedKernels::Serialize() const {
  const std::scoped_lock lock(mutex_);
  Json json;
  json["version"] = kKernelCacheVersion;
  Json& texts = json["executables"] = Json::object();
  for (const auto& [key, data] : saved_) texts[key] = absl::Base64Escape(data);
  for (const auto& [key, loaded] : loaded_)
    texts[key] = absl::Base64Escape(loaded.executable.Serialize());
  return Dump(json);
}

absl::Status SharedKernels::Deserialize(std::string_view text) {
  if (!empty())
    return Invalid("only an empty kernel cache can be deserialized into");
  ASSIGN_OR_RETURN(auto saved, WithContext("this is no kernel cache of sednn",
                                           ParseKernels(text)));
  const std::scoped_lock lock(mutex_);
  saved_ = std::move(saved);
  return absl::OkStatus();
}

absl::Status SharedKernels::Load(const DevicePtr& device) {
  if (!ExecutorFor(*device).ok()) return absl::OkStatus();
  std::unique_lock lock(mutex_);
  const std::map<std::string, std::string> saved = saved_;
  lock.unlock();
  for (const auto& [key, data] : saved) {
    ASSIGN_OR_RETURN(Executable executable,
                     device->Load(data, {.may_grow_workspace = true}));
    Keep(key, device, std::move(executable));
  }
  return absl::OkStatus();
}

void SharedKernels::Keep(const std::string& key, DevicePtr device,
                         Executable executable) {
  const std::scoped_lock lock(mutex_);
  loaded_.emplace(key, Loaded{std::move(device), std::move(executable)});
  saved_.erase(key);
}

}  // namespace sednn::frontend
