#include "dnn/io/lexer.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "dnn/io/limits.h"
#include "support/status.h"

namespace sednn {
namespace {

constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
constexpr std::string_view kNoBreakSpace = "\xC2\xA0";

bool StartsWord(char c) { return absl::ascii_isalpha(c) || c == '_'; }
bool ContinuesWord(char c) {
  return absl::ascii_isalnum(c) || c == '_' || c == '.';
}

class Lexer {
 public:
  explicit Lexer(std::string_view text) : rest_(text) {}

  absl::StatusOr<std::vector<Token>> Run() && {
    while (!rest_.empty()) {
      const int line = line_;
      if (const absl::Status status = Step(); !status.ok())
        return WithContext(absl::StrCat("line ", line), status);
      if (tokens_.size() > kMaxTokens)
        return Invalid("the text is past the limit of %d words and symbols",
                       kMaxTokens);
    }
    EndLine();
    return std::move(tokens_);
  }

 private:
  bool Skip(std::string_view text) { return absl::ConsumePrefix(&rest_, text); }

  void Take(Token::Kind kind, size_t length) {
    tokens_.push_back({kind, std::string(rest_.substr(0, length)), line_});
    rest_.remove_prefix(length);
  }

  void EndLine() {
    if (tokens_.empty() || tokens_.back().kind == Token::kEndOfLine) return;
    tokens_.push_back({Token::kEndOfLine, "", tokens_.back().line});
  }

  // A number runs on like a word, so that "3x" is one bad number.
  size_t WordLength(bool number) const {
    size_t length = 1;
    while (length < rest_.size()) {
      const bool exponent_sign =
          number && (rest_[length] == '-' || rest_[length] == '+') &&
          absl::ascii_tolower(rest_[length - 1]) == 'e';
      if (!ContinuesWord(rest_[length]) && !exponent_sign) break;
      ++length;
    }
    return length;
  }

  absl::Status TakeQuoted() {
    std::string name;
    while (!Skip("\"")) {
      if (Skip("\\") && !rest_.starts_with('"') && !rest_.starts_with('\\')) {
        return Invalid(
            "in a quoted name, a backslash must come before a quote or a "
            "backslash");
      }
      if (rest_.empty() || rest_[0] == '\n' || rest_[0] == '\r') {
        return Invalid("a quoted name is not closed");
      }
      name += rest_[0];
      rest_.remove_prefix(1);
    }
    tokens_.push_back({Token::kQuoted, std::move(name), line_});
    return absl::OkStatus();
  }

  absl::Status Step() {
    const char c = rest_[0];
    if (Skip("\r\n") || Skip("\n") || Skip("\r")) {
      if (depth_ <= 0) EndLine();
      ++line_;
    } else if (c == '#') {
      rest_.remove_prefix(std::min(rest_.size(), rest_.find_first_of("\r\n")));
    } else if (Skip("\"")) {
      return TakeQuoted();
    } else if (StartsWord(c)) {
      Take(Token::kWord, WordLength(/*number=*/false));
    } else if (absl::ascii_isdigit(c) || c == '-' || c == '+' || c == '.') {
      Take(Token::kNumber, WordLength(/*number=*/true));
    } else if (std::string_view("()[]{},:=").find(c) !=
               std::string_view::npos) {
      depth_ += (c == '(' || c == '[' || c == '{') -
                (c == ')' || c == ']' || c == '}');
      Take(Token::kSymbol, 1);
    } else if (!(Skip(" ") || Skip("\t") || Skip(kNoBreakSpace) ||
                 Skip(kByteOrderMark))) {
      return Invalid("unexpected character '%s'",
                     absl::CHexEscape(rest_.substr(0, 1)));
    }
    return absl::OkStatus();
  }

  std::string_view rest_;
  int line_ = 1;
  int depth_ = 0;
  std::vector<Token> tokens_;
};

}  // namespace

absl::StatusOr<std::vector<Token>> Tokenize(std::string_view text) {
  if (text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF")) {
    return Invalid("line 1: the file is UTF-16; save it as UTF-8");
  }
  return Lexer(text).Run();
}

std::string QuoteIfNeeded(std::string_view name) {
  if (!name.empty() && StartsWord(name[0]) &&
      std::ranges::all_of(name, ContinuesWord)) {
    return std::string(name);
  }
  return absl::StrCat(
      "\"", absl::StrReplaceAll(name, {{"\\", "\\\\"}, {"\"", "\\\""}}), "\"");
}

}  // namespace sednn
