// The expert kernels that overlap their neighbours.
#include "cuda/kernels/tuned_kernels.h"
#include "gpu/kernels/expert.h"
#include "gpu/portable_kernels.h"

namespace reprise::gpu {

// A warp finds a maximum in one instruction, and on its own.
template <>
struct Contest<Overlapped> {
  static constexpr bool kNeedsWholeBlock = false;

  __device__ static uint64_t Best(uint64_t standing) {
    constexpr unsigned kAll = 0xffffffffU;
    const auto key = static_cast<unsigned>(standing >> 32);
    const unsigned best = __reduce_max_sync(kAll, key);
    return uint64_t{best} << 32 |
           __reduce_max_sync(kAll, key == best ? static_cast<unsigned>(standing) : 0);
  }
};

void AddTunedExpertKernels(backend::KernelTable& table) {
  AddRoutingKernels<Overlapped>(table);
  table.grouped_matmul = {&LaunchGroupedVector<Overlapped>, &AcceptsGroupedVector<Overlapped>};
}

}  // namespace reprise::gpu
