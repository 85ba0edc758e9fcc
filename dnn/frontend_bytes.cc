#include "dnn/frontend_bytes.h"

#include "absl/strings/str_cat.h"

namespace sednn::dnn {
namespace {

constexpr std::string_view kFrontendMagic = "sednn.frontend\n";

}  // namespace

std::optional<FrontendBytes> FrontendBytes::Split(std::string_view data) {
  if (!data.starts_with(kFrontendMagic)) return std::nullopt;
  data.remove_prefix(kFrontendMagic.size());
  const size_t end = data.find('\n');
  if (end == std::string_view::npos) return std::nullopt;
  return FrontendBytes{data.substr(0, end), data.substr(end + 1)};
}

std::string FrontendBytes::Join() const {
  return absl::StrCat(kFrontendMagic, header, "\n", executable);
}

}  // namespace sednn::dnn
