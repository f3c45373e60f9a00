// How a kernel meets its neighbours.
#ifndef REPRISE_GPU_KERNELS_SCHEDULE_H_
#define REPRISE_GPU_KERNELS_SCHEDULE_H_

#include "reprise/backend/kernels.h"
#include "reprise/backend/rounding.h"
#include "reprise/kernel.h"

namespace reprise::gpu {

// How much of a multiprocessor's memory a kernel and its neighbours need as shared memory. The rest
// is cache, which loads in flight need. Kernels overlap best if they all ask for the same.
enum class SharedSplit : uint8_t { kQuarter, kHalf, kAll };

struct LaunchShape {
  unsigned blocks;
  int threads;
  int cluster = 1;          // Consecutive blocks that can reach the first one's shared memory.
  bool overlap = true;      // Whether it may start before the kernel ahead of it ends.
  size_t shared_bytes = 0;  // Dynamic, which only a vendor's own kernels use.
  SharedSplit split = SharedSplit::kQuarter;  // A block that needs more than this gets kAll.
  // The most, where shared_bytes varies. That limit is the kernel's, which other threads launch
  // too.
  size_t most_shared_bytes = 0;
};

// Most kernels are templates over a schedule. This one runs them strictly one after another; a
// vendor's may overlap them, so they all keep this rule: before WaitForPrevious, a kernel writes no
// global memory and reads only what is sealed or settled, and it does not end until some block has
// waited.
struct InOrder {
  static constexpr int kMaxCluster = 1;
  static constexpr int kLoadsPerThread = 8;  // The most weight vectors worth holding at once.

  static bool RunsOn(const DeviceProperties& /*device*/) { return true; }

  template <class Args>
  static backend::Result Launch(void (*kernel)(Args), const LaunchShape& shape, void* stream,
                                const Args& args) {
    return gpu::Launch(kernel, shape.blocks, shape.threads, stream, args);
  }

  __device__ static void ReleaseNext() {}
  __device__ static void WaitForPrevious() {}
  // For data that is read once. The load stays on its side of the wait.
  template <class Unit>
  __device__ static Unit LoadStreaming(const Unit* source) {
    return *source;
  }
  // The same, for data that other blocks read too.
  __device__ static uint4 LoadShared(const uint4* source) { return *source; }
  __device__ static uint32_t LoadShared(const uint32_t* source) { return *source; }
  // A hint that whole aligned vectors will be read soon. It may come before the wait.
  __device__ static void Prefetch(const void* /*source*/, int /*bytes*/) {}
  // Before the wait, a guess at an index that may yet change, to aim a Prefetch by. -1: no guess.
  __device__ static int Guess(const int32_t* /*index*/) { return -1; }
};

// The `accepts` of a kernel that takes every call.
template <class Schedule, class Params>
bool RunsOn(const Params& /*params*/, const DeviceProperties& device) {
  return Schedule::RunsOn(device);
}

// A block of `wanted` threads or more that is a whole number of warps and shuffle groups.
inline int WholeWarps(int wanted, const DeviceProperties& device) {
  const int step = device.lanes > kGroupLanes ? device.lanes : kGroupLanes;
  return RoundUp(wanted, step);
}

}  // namespace reprise::gpu

#endif  // REPRISE_GPU_KERNELS_SCHEDULE_H_
