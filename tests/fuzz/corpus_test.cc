#include <filesystem>

#include "support/file.h"
#include "tests/fuzz/parsers.h"
#include "tests/harness/harness.h"

namespace sednn {
namespace {

TEST(CorpusTest, EachParserTakesSomeOfItsCorpusAndRefusesTheRest) {
  for (const auto& [name, parser] : FuzzedParsers()) {
    std::set<bool> verdicts;
    for (const auto& file :
         std::filesystem::directory_iterator("tests/fuzz/corpus/" + name)) {
      const absl::Status status = parser(ReadFile(file.path()).value());
      EXPECT_TRUE(status.ok() || absl::IsInvalidArgument(status) ||
                  absl::IsFailedPrecondition(status))
          << file.path() << ": " << status;
      verdicts.insert(status.ok());
    }
    EXPECT_EQ(verdicts.size(), 2) << name;
  }
}

}  // namespace
}  // namespace sednn
