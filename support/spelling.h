#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace sednn {

// `; did you mean "relu"?` if a known word is close to `word`, else nothing.
std::string DidYouMean(std::string_view word,
                       const std::vector<std::string_view>& known);

}  // namespace sednn
