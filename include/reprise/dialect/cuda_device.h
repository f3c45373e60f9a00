// NVIDIA's device types and built-ins. Include reprise/kernel.h instead of this.
#ifndef REPRISE_DIALECT_CUDA_DEVICE_H_
#define REPRISE_DIALECT_CUDA_DEVICE_H_

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>

namespace reprise::gpu {

using Half = __half;
using BFloat16 = __nv_bfloat16;

__device__ __forceinline__ float BFloat16ToFloat(BFloat16 value) { return __bfloat162float(value); }
__device__ __forceinline__ BFloat16 FloatToBFloat16(float value) {
  return __float2bfloat16_rn(value);
}

__device__ __forceinline__ unsigned ShuffleXorWord(unsigned value, int mask, int width) {
  return __shfl_xor_sync(0xffffffffU, value, mask, width);
}

// To global memory. nvcc often splits an assignment into four stores.
__device__ __forceinline__ void StoreVector(uint4* target, const uint4& vector) {
#ifdef __NVCC__
  asm volatile("st.global.v4.u32 [%0], {%1, %2, %3, %4};" ::"l"(target), "r"(vector.x),
               "r"(vector.y), "r"(vector.z), "r"(vector.w)
               : "memory");
#else
  *target = vector;
#endif
}

}  // namespace reprise::gpu

#endif  // REPRISE_DIALECT_CUDA_DEVICE_H_
