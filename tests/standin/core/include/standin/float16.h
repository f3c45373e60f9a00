// The two 16-bit float formats. Narrowing rounds to nearest, ties to even.
#ifndef REPRISE_TESTS_STANDIN_CORE_INCLUDE_STANDIN_FLOAT16_H_
#define REPRISE_TESTS_STANDIN_CORE_INCLUDE_STANDIN_FLOAT16_H_

#include <cstdint>

#include "standin/device.h"

namespace reprise::standin {

inline constexpr uint16_t kNan16 = 0x7fff;

inline float HalfToFloat(uint16_t bits) {
  const uint32_t sign = (bits & 0x8000U) << 16;
  const uint32_t magnitude = bits & 0x7fffU;
  if (magnitude >= 0x7c00) return BitCast<float>(sign | 0x7f800000 | magnitude << 13);
  const uint32_t widened = magnitude < 0x400
                               ? BitCast<uint32_t>(static_cast<float>(magnitude) * 0x1p-24F)
                               : (magnitude << 13) + (112U << 23);
  return BitCast<float>(sign | widened);
}

inline uint32_t ShiftRoundingToEven(uint32_t bits, int shift) {
  return (bits + (1U << (shift - 1)) - 1 + (bits >> shift & 1)) >> shift;
}

inline uint16_t FloatToHalf(float value) {
  const uint32_t sign = BitCast<uint32_t>(value) >> 16 & 0x8000;
  const uint32_t magnitude = BitCast<uint32_t>(value) & 0x7fffffff;
  const int exponent = static_cast<int>(magnitude >> 23) - 127;
  if (magnitude > 0x7f800000) return kNan16;
  if (exponent > 15) return sign | 0x7c00;
  if (exponent >= -14) return sign | ShiftRoundingToEven(magnitude - (112U << 23), 13);
  if (exponent < -25) return sign;
  return sign | ShiftRoundingToEven((magnitude & 0x7fffff) | 0x800000, -1 - exponent);
}

inline float Bfloat16ToFloat(uint16_t bits) { return BitCast<float>(uint32_t{bits} << 16); }

inline uint16_t FloatToBfloat16(float value) {
  const auto bits = BitCast<uint32_t>(value);
  return (bits & 0x7fffffff) > 0x7f800000 ? kNan16 : ShiftRoundingToEven(bits, 16);
}

}  // namespace reprise::standin

#endif  // REPRISE_TESTS_STANDIN_CORE_INCLUDE_STANDIN_FLOAT16_H_
