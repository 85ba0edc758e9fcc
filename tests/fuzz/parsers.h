#pragma once

#include <map>
#include <string>
#include <string_view>

#include "absl/status/status.h"

namespace sednn {

// Each reads any bytes and uses what it read, and gives the reader's verdict.
// It aborts if that leads to a wrong result. By the name of its folder in
// corpus/.
const std::map<std::string, absl::Status (*)(std::string_view)>&
FuzzedParsers();

}  // namespace sednn
