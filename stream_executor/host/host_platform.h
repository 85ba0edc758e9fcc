#pragma once

#include "stream_executor/platform.h"

namespace sednn::host {

// The CPU as one device. Each of its streams is a queue with its own thread.
Platform& GetHostPlatform();

}  // namespace sednn::host
