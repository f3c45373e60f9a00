// Device types and built-ins for a dialect with none of its own. Include reprise/kernel.h instead.
#ifndef REPRISE_DIALECT_PORTABLE_DEVICE_H_
#define REPRISE_DIALECT_PORTABLE_DEVICE_H_

#include <cstdint>

#include REPRISE_GPU_HALF_HEADER

namespace reprise::gpu {

using Half = __half;

// Not the SDK's type, which some SDKs and cards lack. Converting takes a few integer instructions.
struct BFloat16 {
  uint16_t bits;
};

__device__ __forceinline__ float BFloat16ToFloat(BFloat16 value) {
  return __uint_as_float(static_cast<unsigned>(value.bits) << 16);
}

__device__ __forceinline__ BFloat16 FloatToBFloat16(float value) {
  const unsigned bits = __float_as_uint(value);
  if ((bits & 0x7fffffffU) > 0x7f800000U) return {0x7fff};
  return {static_cast<uint16_t>((bits + 0x7fffU + (bits >> 16 & 1)) >> 16)};
}

__device__ __forceinline__ unsigned ShuffleXorWord(unsigned value, int mask, int width) {
  // -1 names every lane, whether the SDK's lane mask has 32 bits or 64.
  return __shfl_xor_sync(-1, value, mask, width);
}

// To global memory.
__device__ __forceinline__ void StoreVector(uint4* target, const uint4& vector) {
  *target = vector;
}

}  // namespace reprise::gpu

#endif  // REPRISE_DIALECT_PORTABLE_DEVICE_H_
