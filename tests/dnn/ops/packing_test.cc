// Packed rows and tiles of scales, against their layouts as the headers give
// them.
#include "dnn/ops/attention/packing.h"

#include <numeric>

#include "dnn/graph/builder.h"
#include "dnn/ops/scale_tiles.h"
#include "dnn/reference/reference.h"
#include "tests/harness/harness.h"

namespace sednn {
namespace {

using testing::ElementsAre;

// Builds a graph whose inputs are given as numbers.
class PackingTest : public testing::Test {
 protected:
  Value Given(const TensorType& type, const std::vector<double>& values) {
    inputs_.emplace_back(type, values);
    return b_.AddInput(Role::kInput, absl::StrCat(inputs_.size()), type);
  }

  std::vector<double> Evaluate(Value result) {
    b_.Output("y", result);
    return EvaluateInF64(std::move(b_).Build().value(), inputs_)
        ->at(0)
        .ToDoubles();
  }

  GraphBuilder b_;
  std::vector<Tensor> inputs_;
};

TEST_F(PackingTest, ASampleEndsAtItsLengthOrAtTheNextOffset) {
  const Value packed =
      Given({kF32, {1, 2, 5, 1}}, {1, 2, 3, 4, 5, 11, 12, 13, 14, 15});
  const Value offsets = Given({kI32, {4}}, {0, 3, 3, 5});
  EXPECT_THAT(Evaluate(UnpackRows(packed, offsets,
                                  Given({kI32, {3}}, {2, 1, 9}), 3, -1)),
              ElementsAre(1, 2, -1, 11, 12, -1, -1, -1, -1, -1, -1, -1, 4, 5,
                          -1, 14, 15, -1));
}

TEST_F(PackingTest, TokensThatNoRowGivesAreZeros) {
  const Value padded = Given({kF32, {3, 1, 2, 1}}, {1, 2, 3, 4, 5, 6});
  EXPECT_THAT(Evaluate(PackRows(padded, Given({kI32, {4}}, {1, 4, 4, 5}), 6)),
              ElementsAre(0, 1, 2, 0, 5, 0));
}

TEST_F(PackingTest, RowsOfAnotherRankAreAnError) {
  PackRows(Given({kF32, {3, 2}}, {0}), Given({kI32, {4}}, {0}), 6);
  EXPECT_ERROR(b_.status(), kInvalidArgument, "got f32[3,2]");
}

TEST_F(PackingTest, EachScaleLiesAtItsPlaceInTheTiles) {
  constexpr int kLines = 130;
  constexpr int kScales = 5;
  std::vector<double> scales(kLines * kScales);
  std::iota(scales.begin(), scales.end(), 2);
  const Value tiles =
      ToScaleTiles(Given({kF32, {kScales, kLines}}, scales), -2);
  ASSERT_THAT(tiles.dims(), ElementsAre(2, 2, 32, 4, 4));
  EXPECT_THAT(PaddedScaleDims(tiles.dims()), ElementsAre(256, 8));
  std::vector<double> want(2048, 1);
  for (int l = 0; l < kLines; ++l) {
    for (int s = 0; s < kScales; ++s) {
      want[(((l / 128 * 2 + s / 4) * 32 + l % 32) * 4 + l / 32 % 4) * 4 +
           s % 4] = scales[s * kLines + l];
    }
  }
  EXPECT_EQ(Evaluate(tiles), want);
}

}  // namespace
}  // namespace sednn
