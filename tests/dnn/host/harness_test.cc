// The harness must see the faults that are planted for it.
#include "tests/harness/harness.h"

#include "tests/harness/planted_dnn.h"

namespace sednn {
namespace {

using HarnessTest = DeviceTest;

TEST_F(HarnessTest, SeesAPlanWriteItsInput) {
  const auto check = [&](Behavior behavior) -> absl::Status {
    const PlantedDnn dnn({behavior});
    ASSIGN_OR_RETURN(const Executable executable,
                     dnn.Compile(Parse(kNegation), ByRule({"planted"})));
    return CheckAgainstReference(executable, *stream_);
  };
  EXPECT_OK(check(kQuick));
  EXPECT_ERROR(check(kWritesItsInput), kDataLoss, "input x was written");
}

}  // namespace
}  // namespace sednn
