// Finding the smallest keys of a block without sorting them.
#ifndef REPRISE_GPU_KERNELS_SELECT_H_
#define REPRISE_GPU_KERNELS_SELECT_H_

#include "gpu/kernels/reduce.h"

namespace reprise::gpu {

struct SelectionBins {
  unsigned counts[kMaxBlockThreads];
  unsigned crossing, before, through;
};

// A bound that the `rank` smallest keys are within, as are any that tie with them, and no other.
// If there are too few keys, it is the largest number of `bits` bits. for_each(bound, visit) calls
// visit(key), across the block, for at least the keys within `bound`.
//
// Each round counts the keys by their next digit, in one bin a thread, and goes on with the bin
// where the count reaches the rank. The block's size is a power of two, and at most 2^bits.
template <class Key, class ForEach>
__device__ __forceinline__ Key BoundOfSmallest(unsigned rank, int bits, SelectionBins& bins,
                                               const ForEach& for_each) {
  const int digit_bits = __ffs(static_cast<int>(blockDim.x)) - 1;
  Key low = 0;
  Key bound = ~Key{0} >> (static_cast<int>(8 * sizeof(Key)) - bits);
  bins.counts[threadIdx.x] = 0;
  __syncthreads();
  while (true) {
    const Key reach = bound - low;
    bits = max(bits - digit_bits, 0);
    for_each(bound, [&](Key key) {
      if (key - low <= reach) {
        atomicAdd(&bins.counts[static_cast<unsigned>((key - low) >> bits)], 1U);
      }
    });
    __syncthreads();
    const unsigned own = bins.counts[threadIdx.x];
    bins.counts[threadIdx.x] = 0;
    const unsigned through = BlockPrefixSum(own);
    if (through - own < rank && (through >= rank || threadIdx.x == blockDim.x - 1)) {
      bins.crossing = threadIdx.x;
      bins.before = through - own;
      bins.through = through;
    }
    __syncthreads();
    low += Key{bins.crossing} << bits;
    bound = low + ((Key{1} << bits) - 1);
    if (bins.through <= rank || bits == 0) return bound;
    rank -= bins.before;
  }
}

}  // namespace reprise::gpu

#endif  // REPRISE_GPU_KERNELS_SELECT_H_
