#pragma once

#include <memory>

#include "dnn/dnn_support.h"
#include "stream_executor/plugin_registry.h"

namespace sednn::dnn {

// Makes `Plugin` what `AsDnn` gives on a platform. False if it has one already.
template <typename Plugin>
bool RegisterPlugin(Platform& (*platform)(), const char* name) noexcept {
  const PluginRegistry::DnnFactory factory = [](StreamExecutor* executor)
      -> absl::StatusOr<std::shared_ptr<DnnSupport>> {
    auto plugin = std::make_shared<Plugin>(executor);
    if (absl::Status status = plugin->Init(); !status.ok()) return status;
    return plugin;
  };
  return PluginRegistry::Instance()
      ->RegisterFactory(platform().id(), name, factory)
      .ok();
}

}  // namespace sednn::dnn
