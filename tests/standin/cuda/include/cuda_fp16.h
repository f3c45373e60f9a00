// CUDA's half type: storage and conversions.
#ifndef REPRISE_TESTS_STANDIN_CUDA_INCLUDE_CUDA_FP16_H_
#define REPRISE_TESTS_STANDIN_CUDA_INCLUDE_CUDA_FP16_H_

#include "standin/float16.h"
#include "vector_types.h"

struct __half {
  __half() = default;
  __half(float value) : __x(reprise::standin::FloatToHalf(value)) {}
  operator float() const { return reprise::standin::HalfToFloat(__x); }

 private:
  unsigned short __x;
};
struct alignas(4) __half2 {
  __half x, y;
};
using half = __half;
using half2 = __half2;

inline float __half2float(__half a) { return a; }
inline __half __float2half(float a) { return a; }
inline __half __float2half_rn(float a) { return a; }
inline float2 __half22float2(__half2 a) { return {a.x, a.y}; }
inline __half2 __floats2half2_rn(float a, float b) { return {a, b}; }
inline __half __ushort_as_half(unsigned short i) { return reprise::standin::BitCast<__half>(i); }
inline unsigned short __half_as_ushort(__half h) {
  return reprise::standin::BitCast<unsigned short>(h);
}

#endif  // REPRISE_TESTS_STANDIN_CUDA_INCLUDE_CUDA_FP16_H_
