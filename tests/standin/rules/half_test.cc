#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cmath>

#include "rules/fixture.h"

namespace reprise::standin::test {
namespace {

// Walks every finite value of a format with `fraction_bits` and `bias`, from its definition.
template <class Widen, class Narrow>
void CheckFormat(int fraction_bits, int bias, Widen widen, Narrow narrow) {
  const int one = 1 << fraction_bits;
  const int infinity = 0x8000 - one;
  const auto value_of = [&](int bits) {
    const int exponent = bits / one;
    return std::ldexp(static_cast<double>(bits % one + (exponent > 0 ? one : 0)),
                      (exponent > 0 ? exponent : 1) - bias - fraction_bits);
  };
  for (int bits = 0; bits < infinity; ++bits) {
    const auto value = static_cast<float>(value_of(bits));
    const auto tie = static_cast<float>((value_of(bits) + value_of(bits + 1)) / 2);
    ASSERT_EQ(widen(bits), value);
    ASSERT_EQ(widen(bits | 0x8000), -value);
    ASSERT_EQ(narrow(value), bits);
    ASSERT_EQ(narrow(-value), bits | 0x8000);
    ASSERT_EQ(narrow(std::nextafter(tie, 0.0F)), bits);
    ASSERT_EQ(narrow(tie), bits + bits % 2);
    ASSERT_EQ(narrow(std::nextafter(tie, INFINITY)), bits + 1);
  }
  EXPECT_EQ(widen(infinity), INFINITY);
  EXPECT_EQ(narrow(INFINITY), infinity);
  EXPECT_EQ(narrow(-3.4e38F), infinity | 0x8000);
  EXPECT_EQ(narrow(1e-44F), 0);
  EXPECT_TRUE(std::isnan(widen(infinity + 1)));
  EXPECT_EQ(narrow(NAN), 0x7fff);
}

TEST(HalfRules, HalfRoundsToNearestEven) {
  CheckFormat(
      10, 15, [](int bits) { return __half2float(__ushort_as_half(bits)); },
      [](float value) -> int { return __half_as_ushort(__float2half_rn(value)); });
}

TEST(HalfRules, Bfloat16RoundsToNearestEven) {
  CheckFormat(
      7, 127, [](int bits) { return __bfloat162float(__ushort_as_bfloat16(bits)); },
      [](float value) -> int { return __bfloat16_as_ushort(__float2bfloat16_rn(value)); });
}

}  // namespace
}  // namespace reprise::standin::test
