// Reductions across threads, in a fixed order. Every thread of the block must take part.
#ifndef REPRISE_GPU_KERNELS_REDUCE_H_
#define REPRISE_GPU_KERNELS_REDUCE_H_

#include <algorithm>
#include <climits>
#include <cstdint>

#include "reprise/kernel.h"

namespace reprise::gpu {

inline constexpr int kMaxBlockThreads = 512;
inline constexpr int kMaxBlockGroups = kMaxBlockThreads / kGroupLanes;

// Blocks stride over whatever lies beyond the grid.
inline unsigned GridFor(int64_t tasks) {
  return static_cast<unsigned>(std::min<int64_t>(tasks, INT_MAX));
}

inline int RowThreads(int64_t width) {
  return width <= 512 ? 128 : width <= 2048 ? 256 : kMaxBlockThreads;
}

struct Plus {
  template <class T>
  __device__ T operator()(T a, T b) const {
    return a + b;
  }
};

struct Maximum {
  __device__ float operator()(float a, float b) const { return fmaxf(a, b); }
};

// Over each aligned run of kLanes threads, all of which get the result.
template <int kLanes = kGroupLanes, class T, class Combine = Plus>
__device__ __forceinline__ T LaneReduce(T value, Combine combine = {}) {
#pragma unroll
  for (int mask = kLanes / 2; mask > 0; mask /= 2) value = combine(value, ShuffleXor(value, mask));
  return value;
}

// Sums kCount values over a group for about the price of one: each shuffle halves how many a
// thread still carries. Lane l gets the total of value l * kCount / kGroupLanes.
template <int kCount, int kMask = kGroupLanes / 2>
__device__ __forceinline__ float GroupSums(const float (&values)[kCount], int lane) {
  if constexpr (kCount == 1) {
    return LaneReduce<2 * kMask>(values[0]);
  } else {
    const bool upper = (lane & kMask) != 0;
    float kept[kCount / 2];
#pragma unroll
    for (int i = 0; i < kCount / 2; ++i) {
      const float low = values[i];
      const float high = values[i + kCount / 2];
      kept[i] = (upper ? high : low) + ShuffleXor(upper ? low : high, kMask);
    }
    return GroupSums<kCount / 2, kMask / 2>(kept, lane);
  }
}

// Over a block whose number of groups is a power of two. All threads get the result.
template <class T, class Combine = Plus>
__device__ __forceinline__ T BlockReduce(T value, Combine combine = {}) {
  __shared__ T partial[kMaxBlockGroups];
  const int groups = static_cast<int>(blockDim.x) / kGroupLanes;
  value = LaneReduce(value, combine);
  __syncthreads();  // The previous call may still be reading.
  if (threadIdx.x % kGroupLanes == 0) partial[threadIdx.x / kGroupLanes] = value;
  __syncthreads();
  value = partial[threadIdx.x & (groups - 1)];
  for (int mask = groups / 2; mask > 0; mask /= 2) value = combine(value, ShuffleXor(value, mask));
  return value;
}

// The sum of `value` over this thread and all before it.
__device__ __forceinline__ unsigned BlockPrefixSum(unsigned value) {
  __shared__ unsigned group_totals[kMaxBlockGroups];
  unsigned total = value;
#pragma unroll
  for (int mask = 1; mask < kGroupLanes; mask *= 2) {
    const unsigned other = ShuffleXor(total, mask);
    if ((threadIdx.x & mask) != 0) value += other;
    total += other;
  }
  __syncthreads();
  if (threadIdx.x % kGroupLanes == 0) group_totals[threadIdx.x / kGroupLanes] = total;
  __syncthreads();
  for (unsigned group = 0; group < threadIdx.x / kGroupLanes; ++group) value += group_totals[group];
  return value;
}

}  // namespace reprise::gpu

#endif  // REPRISE_GPU_KERNELS_REDUCE_H_
