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

}  // namespace reprise::gpu

#endif  // REPRISE_DIALECT_CUDA_DEVICE_H_
