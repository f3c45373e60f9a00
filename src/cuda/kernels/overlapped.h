// The schedule for compute capability 9.0 and later: programmatic dependent launch, and clusters.
#ifndef REPRISE_CUDA_KERNELS_OVERLAPPED_H_
#define REPRISE_CUDA_KERNELS_OVERLAPPED_H_

#include <algorithm>
#include <cstdint>

#include "gpu/kernels/schedule.h"

namespace reprise::gpu {

// Each kernel lets the next one start at once. That one loads its weights and only then waits, so
// memory stays busy across the boundary. The assembly is volatile and clobbers memory, which keeps
// every load on its own side of the wait.
struct Overlapped {
  static constexpr int kMaxCluster = 4;
  static constexpr int kLoadsPerThread = 16;

  static bool RunsOn(const DeviceProperties& device) {
    return device.Supports(Feature::kDependentLaunch);
  }

  template <class Args>
  static backend::Result Launch(void (*kernel)(Args), const LaunchShape& shape, void* stream,
                                const Args& args) {
    // With static memory, it may pass the usual limit.
    if (shape.shared_bytes > size_t{32} << 10) {
      REPRISE_GPU_TRY(REPRISE_GPU_CALL(
          FuncSetAttribute, kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
          static_cast<int>(std::max(shape.shared_bytes, shape.most_shared_bytes))));
    }
    cudaLaunchAttribute attributes[3] = {};
    cudaLaunchConfig_t config = {dim3(shape.blocks), dim3(shape.threads),
                                 shape.shared_bytes, static_cast<NativeStream>(stream),
                                 attributes,         0};
    if (shape.overlap) {
      cudaLaunchAttribute& attribute = attributes[config.numAttrs++];
      attribute.id = cudaLaunchAttributeProgrammaticStreamSerialization;
      attribute.val.programmaticStreamSerializationAllowed = 1;
    }
    if (shape.cluster > 1) {
      cudaLaunchAttribute& attribute = attributes[config.numAttrs++];
      attribute.id = cudaLaunchAttributeClusterDimension;
      attribute.val.clusterDim = {static_cast<unsigned>(shape.cluster), 1, 1};
    }

#if CUDART_VERSION >= 12080
    // The percentages give 64 and 132 KiB.
    const bool half = shape.split == SharedSplit::kHalf;
    const bool all = shape.split == SharedSplit::kAll || shape.shared_bytes > (half ? 131U : 63U)
                                                                                  << 10;
    cudaLaunchAttribute& carveout = attributes[config.numAttrs++];
    carveout.id = cudaLaunchAttributePreferredSharedMemoryCarveout;
    carveout.val.sharedMemCarveout = all ? 100 : half ? 58 : 28;
#endif
    return REPRISE_GPU_CALL(LaunchKernelEx, &config, kernel, args);
  }

  __device__ static void ReleaseNext() { asm volatile("griddepcontrol.launch_dependents;"); }
  __device__ static void WaitForPrevious() { asm volatile("griddepcontrol.wait;" ::: "memory"); }

  // First out of L2, which then keeps the activations and the KV cache.
  __device__ static uint64_t EvictFirst() {
    uint64_t policy = 0;
    asm("createpolicy.fractional.L2::evict_first.b64 %0, 1.0;" : "=l"(policy));
    return policy;
  }

  __device__ static uint4 LoadStreaming(const uint4* source) {
    uint4 vector;
    asm volatile("ld.global.L1::no_allocate.L2::cache_hint.v4.u32 {%0, %1, %2, %3}, [%4], %5;"
                 : "=r"(vector.x), "=r"(vector.y), "=r"(vector.z), "=r"(vector.w)
                 : "l"(source), "l"(EvictFirst())
                 : "memory");
    return vector;
  }

  __device__ static uint2 LoadStreaming(const uint2* source) {
    uint2 vector;
    asm volatile("ld.global.L1::no_allocate.L2::cache_hint.v2.u32 {%0, %1}, [%2], %3;"
                 : "=r"(vector.x), "=r"(vector.y)
                 : "l"(source), "l"(EvictFirst())
                 : "memory");
    return vector;
  }

  // The same, for a warp that takes short pieces of many rows. Memory then sends L2 longer ones.
  __device__ static uint4 LoadStreamingAhead(const uint4* source) {
    uint4 vector;
    asm volatile(
        "ld.global.L1::no_allocate.L2::cache_hint.L2::256B.v4.u32 {%0, %1, %2, %3}, [%4], %5;"
        : "=r"(vector.x), "=r"(vector.y), "=r"(vector.z), "=r"(vector.w)
        : "l"(source), "l"(EvictFirst())
        : "memory");
    return vector;
  }

  __device__ static uint2 LoadStreamingAhead(const uint2* source) {
    uint2 vector;
    asm volatile("ld.global.L1::no_allocate.L2::cache_hint.L2::256B.v2.u32 {%0, %1}, [%2], %3;"
                 : "=r"(vector.x), "=r"(vector.y)
                 : "l"(source), "l"(EvictFirst())
                 : "memory");
    return vector;
  }

  __device__ static uint32_t LoadShared(const uint32_t* source) {
    uint32_t word = 0;
    asm volatile("ld.global.u32 %0, [%1];" : "=r"(word) : "l"(source) : "memory");
    return word;
  }

  __device__ static uint4 LoadShared(const uint4* source) {
    uint4 vector;
    asm volatile("ld.global.v4.u32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(vector.x), "=r"(vector.y), "=r"(vector.z), "=r"(vector.w)
                 : "l"(source)
                 : "memory");
    return vector;
  }

  __device__ static void Prefetch(const void* source, int bytes) {
    asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(source), "r"(bytes));
  }

  // It bypasses L1, where a stale line would outlast the wait.
  __device__ static int Guess(const int32_t* index) {
    int value = 0;
    asm volatile("ld.relaxed.gpu.global.s32 %0, [%1];" : "=r"(value) : "l"(index));
    return value;
  }

  __device__ static void PrefetchLine(const void* source) {
    asm volatile("prefetch.global.L2 [%0];" ::"l"(source));
  }

  __device__ static void SynchronizeCluster() {
    asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
  }

  // The same shared variable in the cluster's first block.
  template <class T>
  __device__ static T* InFirstBlock(T* own) {
    T* mapped = nullptr;
    asm("mapa.u64 %0, %1, 0;" : "=l"(mapped) : "l"(own));
    return mapped;
  }
};

// A block's LaunchShape::shared_bytes.
template <class Shared>
__device__ __forceinline__ Shared& DynamicShared() {
  extern __shared__ __align__(1024) unsigned char dynamic_shared[];
  return *reinterpret_cast<Shared*>(dynamic_shared);
}

// A flag between blocks. What came before the store is visible after a load that sees it.
__device__ __forceinline__ void StoreRelease(uint64_t* flag, uint64_t value) {
  asm volatile("st.release.gpu.global.u64 [%0], %1;" ::"l"(flag), "l"(value) : "memory");
}

__device__ __forceinline__ uint64_t LoadAcquire(const uint64_t* flag) {
  uint64_t value = 0;
  asm volatile("ld.acquire.gpu.global.u64 %0, [%1];" : "=l"(value) : "l"(flag) : "memory");
  return value;
}

}  // namespace reprise::gpu

#endif  // REPRISE_CUDA_KERNELS_OVERLAPPED_H_
