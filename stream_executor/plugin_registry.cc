#include "stream_executor/plugin_registry.h"

#include "absl/strings/str_cat.h"

namespace sednn {

PluginRegistry* PluginRegistry::Instance() {
  static auto* const registry = new PluginRegistry;
  return registry;
}

absl::Status PluginRegistry::Insert(const Key& key, const Entry& entry) {
  const std::scoped_lock lock(mutex_);
  const auto [position, inserted] = entries_.try_emplace(key, entry);
  if (inserted) return absl::OkStatus();
  return absl::AlreadyExistsError(
      absl::StrCat("the platform already has a plugin of this kind: ",
                   position->second.name));
}

absl::StatusOr<std::any> PluginRegistry::Find(const Key& key) const {
  const std::scoped_lock lock(mutex_);
  const auto position = entries_.find(key);
  if (position != entries_.end()) return position->second.factory;
  return absl::FailedPreconditionError(
      "the platform has no plugin of this kind; is its library linked in?");
}

}  // namespace sednn
