#pragma once

#include <any>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <typeindex>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "stream_executor/platform.h"

namespace sednn {

// The factories of plugins, one per platform and kind. The kind is the type of
// the factory, so a runtime adds BLAS or FFT by naming a type. Thread-safe.
class PluginRegistry {
 public:
  // Builds and initializes the plugin of an executor.
  using DnnFactory =
      std::function<absl::StatusOr<std::shared_ptr<dnn::DnnSupport>>(
          StreamExecutor*)>;

  static PluginRegistry* Instance();

  // `AlreadyExists` if the platform has a factory of this kind.
  template <typename Factory>
  absl::Status RegisterFactory(Platform::Id platform, const std::string& name,
                               Factory factory) {
    return Insert({platform, typeid(Factory)}, {name, std::move(factory)});
  }

  // `FailedPrecondition` if it has none.
  template <typename Factory>
  absl::StatusOr<Factory> GetFactory(Platform::Id platform) const {
    const absl::StatusOr<std::any> factory = Find({platform, typeid(Factory)});
    if (!factory.ok()) return factory.status();
    return std::any_cast<Factory>(*factory);
  }

  template <typename Factory>
  bool HasFactory(Platform::Id platform) const {
    return Find({platform, typeid(Factory)}).ok();
  }

 private:
  using Key = std::pair<Platform::Id, std::type_index>;
  struct Entry {
    std::string name;
    std::any factory;
  };

  absl::Status Insert(const Key& key, const Entry& entry);
  absl::StatusOr<std::any> Find(const Key& key) const;

  mutable std::mutex mutex_;
  std::map<Key, Entry> entries_;
};

}  // namespace sednn
