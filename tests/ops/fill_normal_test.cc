#include <cmath>

#include "ops/harness.h"

namespace reprise::test {
namespace {

using FillNormalTest = OpTest;

TEST_F(FillNormalTest, IsNormal) {
  constexpr int64_t kCount = 40000;
  const Matrix out(stream(), DType::kF32, 1, kCount);
  ASSERT_OK(ops::FillNormal(stream(), out, 5, 0, 1));
  const Numbers values = out.Read();
  for (const double limit : {-2.0, -1.0, 0.0, 0.5, 2.5}) {
    double below = 0;
    for (const double value : values) below += value < limit ? 1 : 0;
    const double share = std::erfc(-limit / std::sqrt(2.0)) / 2;
    EXPECT_NEAR(below, share * kCount, 4 * std::sqrt(share * (1 - share) * kCount)) << limit;
  }
}

TEST_F(FillNormalTest, RefusesBadArguments) {
  const Matrix strided(stream(), DType::kF32, 2, 4, kStrided);
  EXPECT_INVALID(ops::FillNormal(stream(), strided, 0, 0, 1), "contiguous");
  EXPECT_INVALID(ops::FillNormal(stream(), Integers({0}), 0, 0, 1), "must be f32");
}

}  // namespace
}  // namespace reprise::test
