#pragma once

#include <string>

namespace sednn {

// Every op's signature and meaning, as Markdown.
std::string OpManual();

}  // namespace sednn
