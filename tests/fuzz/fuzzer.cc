// libFuzzer's entry. $SEDNN_PARSER names the parser.
#include <cstdint>
#include <cstdlib>

#include "absl/log/check.h"
#include "absl/log/globals.h"
#include "tests/fuzz/parsers.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  static const auto parser = [] {
    absl::SetMinLogLevel(absl::LogSeverityAtLeast::kFatal);
    const char* const name = std::getenv("SEDNN_PARSER");
    CHECK(name != nullptr && sednn::FuzzedParsers().contains(name));
    return sednn::FuzzedParsers().at(name);
  }();
  parser({reinterpret_cast<const char*>(data), size}).IgnoreError();
  return 0;
}
