// What a graph of cudnn-frontend's API serializes: a line of magic, a line of
// JSON for that API, and an executable.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace sednn::dnn {

struct FrontendBytes {
  // Views into `data`, if it has this form.
  static std::optional<FrontendBytes> Split(std::string_view data);
  std::string Join() const;

  std::string_view header;
  std::string_view executable;
};

}  // namespace sednn::dnn
