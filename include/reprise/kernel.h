// What a GPU kernel needs from its vendor: launch, lanes and half types. It includes the vendor's
// headers, is for .cu files, and needs no abseil.
#ifndef REPRISE_KERNEL_H_
#define REPRISE_KERNEL_H_

#include <cstdint>
#include <cstring>
#include <tuple>
#include <type_traits>

#include "reprise/dialect/cuda_device.h"
#include "reprise/gpu_call.h"

#define REPRISE_HOST_DEVICE __host__ __device__

namespace reprise::gpu {

// Queues `kernel` on a vendor stream, such as the one that Enqueue lends.
template <class... Params, class... Args>
backend::Result Launch(void (*kernel)(Params...), dim3 blocks, dim3 threads, void* stream,
                       const Args&... args) {
  std::tuple<Params...> values(args...);
  return std::apply(
      [&](Params&... value) {
        void* pointers[] = {&value..., nullptr};
        return REPRISE_GPU_CALL(LaunchKernel, kernel, blocks, threads, pointers, 0,
                                static_cast<NativeStream>(stream));
      },
      values);
}

// Shuffles act within aligned groups of this many threads, whatever the device's own warp size.
inline constexpr int kGroupLanes = 32;

// The value of the thread whose index differs from this one's by `mask`, below kGroupLanes. Since
// a warp may be wider than a group, every thread of the block must make the call.
template <class T>
__device__ __forceinline__ T ShuffleXor(T value, int mask) {
  static_assert(sizeof(T) % sizeof(unsigned) == 0);
  unsigned words[sizeof(T) / sizeof(unsigned)];
  memcpy(words, &value, sizeof(T));
#pragma unroll
  for (unsigned& word : words) word = ShuffleXorWord(word, mask, kGroupLanes);
  memcpy(&value, words, sizeof(T));
  return value;
}

__device__ __forceinline__ float ToFloat(float value) { return value; }
__device__ __forceinline__ float ToFloat(Half value) { return __half2float(value); }
__device__ __forceinline__ float ToFloat(BFloat16 value) { return BFloat16ToFloat(value); }

// Rounds to the nearest even value.
template <class T>
__device__ __forceinline__ T FromFloat(float value) {
  if constexpr (std::is_same_v<T, Half>) {
    return __float2half_rn(value);
  } else if constexpr (std::is_same_v<T, BFloat16>) {
    return FloatToBFloat16(value);
  } else {
    return value;
  }
}

}  // namespace reprise::gpu

#endif  // REPRISE_KERNEL_H_
