// The GPU's own power of two.
#ifndef REPRISE_CUDA_KERNELS_EXP2_H_
#define REPRISE_CUDA_KERNELS_EXP2_H_

#include "reprise/kernel.h"

namespace reprise::gpu {

inline constexpr float kLog2E = 1.4426950409F;

// One instruction, since a result that would be subnormal is zero.
__device__ __forceinline__ float Exp2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

}  // namespace reprise::gpu

#endif  // REPRISE_CUDA_KERNELS_EXP2_H_
