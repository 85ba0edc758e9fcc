#include "support/spelling.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"

namespace sednn {
namespace {

size_t EditDistance(std::string_view a, std::string_view b) {
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : a) {
    size_t diagonal = row[0]++;
    for (size_t j = 1; j <= b.size(); ++j) {
      const bool differs =
          absl::ascii_tolower(letter) != absl::ascii_tolower(b[j - 1]);
      diagonal = std::exchange(
          row[j], std::min({row[j] + 1, row[j - 1] + 1, diagonal + differs}));
    }
  }
  return row.back();
}

}  // namespace

std::string DidYouMean(std::string_view word,
                       const std::vector<std::string_view>& known) {
  constexpr size_t kLongestWord = 200;
  if (word.size() > kLongestWord) return "";
  std::string suggestion;
  size_t bound = std::min<size_t>(3, word.size() / 2 + 1);
  for (const std::string_view candidate : known) {
    if (std::max(candidate.size(), word.size()) -
            std::min(candidate.size(), word.size()) >=
        bound)
      continue;
    if (const size_t distance = EditDistance(word, candidate);
        distance < bound) {
      bound = distance;
      suggestion = absl::StrCat("; did you mean \"", candidate, "\"?");
    }
  }
  return suggestion;
}

}  // namespace sednn
