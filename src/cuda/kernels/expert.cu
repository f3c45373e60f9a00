// The expert kernels that overlap their neighbours.
#include "cuda/kernels/tensor_dot.h"
#include "cuda/kernels/tuned_kernels.h"
#include "gpu/kernels/expert.h"
#include "gpu/portable_kernels.h"

namespace reprise::gpu {

// A warp finds a maximum in one instruction, and on its own.
template <>
struct Contest<Overlapped> {
  static constexpr bool kNeedsWholeBlock = false;

  __device__ static uint64_t Best(uint64_t standing) {
    const auto key = static_cast<unsigned>(standing >> 32);
    const unsigned best = WarpMax(key);
    return uint64_t{best} << 32 | WarpMax(key == best ? static_cast<unsigned>(standing) : 0);
  }
};

void AddTunedExpertKernels(backend::KernelTable& table) {
  AddRoutingKernels<Overlapped>(table);
  table.sparse_grouped_matmul = {
      &LaunchGroupedVector<Overlapped>,
      [](const backend::GroupedMatmulParams& p, const DeviceProperties& device) {
        return IsSparse(p) && AcceptsGroupedVector<Overlapped>(p, device);
      }};
#ifdef REPRISE_HAVE_HOPPER_KERNELS
  table.encoded_grouped_matmul = {
      [](const backend::GroupedMatmulParams& p, const backend::KernelContext& context) {
        return SuitsEncodedGemm(p, *context.properties)
                   ? LaunchEncodedGemm(p, context)
                   : LaunchGroupedVector<Overlapped, true>(p, context);
      },
      [](const backend::GroupedMatmulParams& p, const DeviceProperties& device) {
        return SuitsEncodedGemm(p, device) || AcceptsEncodedGroupedVector<Overlapped>(p, device);
      }};
#endif
}

}  // namespace reprise::gpu
