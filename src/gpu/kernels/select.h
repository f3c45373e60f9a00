// Finding a cut-off among floats without sorting them.
#ifndef REPRISE_GPU_KERNELS_SELECT_H_
#define REPRISE_GPU_KERNELS_SELECT_H_

#include "gpu/kernels/reduce.h"

namespace reprise::gpu {

// Integers that sort as the floats do. Both zeros have one key.
__device__ __forceinline__ unsigned SortKey(float value) {
  const unsigned bits = __float_as_uint(value + 0.0F);
  return (bits >> 31) != 0 ? ~bits : bits | 0x80000000U;
}

__device__ __forceinline__ float FromSortKey(unsigned key) {
  return __uint_as_float((key >> 31) != 0 ? key & 0x7fffffffU : ~key);
}

// The highest value in [low, high] for which the weights of the values at or above it add up to
// `target`, or `low` if none does. for_each(floor, visit) calls visit(value, index), across the
// block, for at least the values that reach `floor`.
//
// Each round sorts the range into one bin a thread and goes on with the bin where the sum crosses.
// Weights are integers, so the order of the atomic additions does not matter.
template <class ForEach, class Weigh>
__device__ __forceinline__ float FindCutoff(float low, float high, unsigned target,
                                            const ForEach& for_each, const Weigh& weigh) {
  __shared__ unsigned bins[kMaxBlockThreads];
  __shared__ unsigned crossing_bin;
  __shared__ unsigned weight_above;
  unsigned low_key = SortKey(low);
  unsigned high_key = SortKey(high);
  while (low_key < high_key) {
    int shift = 0;
    while ((high_key - low_key) >> shift >= kMaxBlockThreads) ++shift;
    __syncthreads();
    bins[threadIdx.x] = 0;
    if (threadIdx.x == 0) crossing_bin = kMaxBlockThreads;
    __syncthreads();
    for_each(FromSortKey(low_key), [&](float value, int /*index*/) {
      const unsigned key = SortKey(value);
      if (key >= low_key && key <= high_key) {
        atomicAdd(&bins[(high_key - key) >> shift], weigh(value));
      }
    });
    __syncthreads();
    const unsigned own = bins[threadIdx.x];
    const unsigned through_own = BlockPrefixSum(own);
    if (through_own >= target && through_own - own < target) {
      crossing_bin = threadIdx.x;
      weight_above = through_own - own;
    }
    __syncthreads();
    if (crossing_bin == kMaxBlockThreads) break;
    target -= weight_above;
    high_key -= crossing_bin << shift;
    low_key = high_key - min(high_key - low_key, (1U << shift) - 1);
  }
  return FromSortKey(low_key);
}

}  // namespace reprise::gpu

#endif  // REPRISE_GPU_KERNELS_SELECT_H_
