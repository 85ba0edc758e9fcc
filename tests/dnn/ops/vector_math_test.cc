#include "dnn/ops/vector_math.h"

#include <bit>
#include <cmath>
#include <limits>
#include <vector>

#include "dnn/ops/pointwise.h"
#include "gtest/gtest.h"

namespace sednn {
namespace {

// Against the C library's double, through the loops that the host runs.
void ExpectThreeUlps(std::string_view mode, double (*exact)(double)) {
  std::vector<float> x = {INFINITY, -INFINITY, -0.f,   1,
                          -1,       88.72f,    88.73f, -103.9f};
  for (uint64_t bits = 0; bits >> 32 == 0; bits += 4099)
    x.push_back(std::bit_cast<float>(static_cast<uint32_t>(bits)));
  std::vector<float> y(x.size());
  FindPointwiseMode(mode)->real(x.data(), x.data(), x.data(), y.data(),
                                std::ssize(x));
  for (size_t i = 0; i < x.size(); ++i) {
    const double expected = exact(x[i]);
    const auto rounded = static_cast<float>(expected);
    if (std::isnan(rounded)) {
      ASSERT_TRUE(std::isnan(y[i]));
    } else if (std::isinf(rounded)) {
      ASSERT_EQ(y[i], rounded) << "at " << x[i];
    } else {
      const float magnitude = std::abs(rounded);
      const double ulp = magnitude == 0
                             ? std::numeric_limits<float>::denorm_min()
                             : std::nextafter(magnitude, INFINITY) - magnitude;
      ASSERT_LE(std::abs(y[i] - expected), 3 * ulp) << "at " << x[i];
      ASSERT_EQ(std::signbit(y[i]), std::signbit(expected)) << "at " << x[i];
    }
  }
}

TEST(VectorMathTest, Exp) { ExpectThreeUlps("exp", std::exp); }
TEST(VectorMathTest, Expm1) { ExpectThreeUlps("expm1", std::expm1); }
TEST(VectorMathTest, Log) { ExpectThreeUlps("log", std::log); }
TEST(VectorMathTest, Log1p) { ExpectThreeUlps("log1p", std::log1p); }
TEST(VectorMathTest, Erf) { ExpectThreeUlps("erf", std::erf); }
TEST(VectorMathTest, Tanh) { ExpectThreeUlps("tanh", std::tanh); }

}  // namespace
}  // namespace sednn
