// CUDA's bfloat16 type: storage and conversions.
#ifndef REPRISE_TESTS_STANDIN_CUDA_INCLUDE_CUDA_BF16_H_
#define REPRISE_TESTS_STANDIN_CUDA_INCLUDE_CUDA_BF16_H_

#include "standin/float16.h"
#include "vector_types.h"

struct __nv_bfloat16 {
  __nv_bfloat16() = default;
  __nv_bfloat16(float value) : __x(reprise::standin::FloatToBfloat16(value)) {}
  operator float() const { return reprise::standin::Bfloat16ToFloat(__x); }

 private:
  unsigned short __x;
};
struct alignas(4) __nv_bfloat162 {
  __nv_bfloat16 x, y;
};
using nv_bfloat16 = __nv_bfloat16;
using nv_bfloat162 = __nv_bfloat162;

inline float __bfloat162float(__nv_bfloat16 a) { return a; }
inline __nv_bfloat16 __float2bfloat16(float a) { return a; }
inline __nv_bfloat16 __float2bfloat16_rn(float a) { return a; }
inline float2 __bfloat1622float2(__nv_bfloat162 a) { return {a.x, a.y}; }
inline __nv_bfloat162 __floats2bfloat162_rn(float a, float b) { return {a, b}; }
inline __nv_bfloat16 __ushort_as_bfloat16(unsigned short i) {
  return reprise::standin::BitCast<__nv_bfloat16>(i);
}
inline unsigned short __bfloat16_as_ushort(__nv_bfloat16 h) {
  return reprise::standin::BitCast<unsigned short>(h);
}

#endif  // REPRISE_TESTS_STANDIN_CUDA_INCLUDE_CUDA_BF16_H_
