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

// A kernel that may have more tasks than this must stride over the rest.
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

// The lanes that hold some sums: here, every one of each aligned run of kLanes. Two that differ in
// `bit` are a shuffle by Partner(bit) apart.
template <int kLanes = kGroupLanes>
struct LaneRun {
  static constexpr int kHighestBit = kLanes / 2;
  static constexpr int kLowestBit = 1;
  __device__ static constexpr int Partner(int bit) { return bit; }
  __device__ static bool Counts() { return true; }
};

// Sums kCount values over the Lanes for about the price of one: each shuffle halves how many a
// thread still carries. Those that end with a total call keep(its index, the total).
template <class Lanes, int kCount, int kBit = Lanes::kHighestBit, class Keep>
__device__ __forceinline__ void FoldSums(const float (&values)[kCount], const Keep& keep,
                                         int first = 0) {
  if constexpr (kBit < Lanes::kLowestBit) {
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      if (Lanes::Counts()) keep(first + i, values[i]);
    }
  } else {
    constexpr int kKept = (kCount + 1) / 2;
    const bool upper = kCount > 1 && (threadIdx.x & kBit) != 0;
    float kept[kKept];
#pragma unroll
    for (int i = 0; i < kKept; ++i) {
      const float low = values[i];
      const float high = values[i + kCount / 2];
      kept[i] = (upper ? high : low) + ShuffleXor(upper ? low : high, Lanes::Partner(kBit));
    }
    FoldSums<Lanes, kKept, kBit / 2>(kept, keep, first + (upper ? kKept : 0));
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
