// The attention kernels that overlap their neighbours.
#include "cuda/kernels/tuned_kernels.h"
#include "gpu/kernels/attention.h"
#include "gpu/kernels/cache.h"
#include "gpu/portable_kernels.h"

namespace reprise::gpu {

void AddTunedAttentionKernels(backend::KernelTable& table) {
  AddDecodeAttention<Overlapped>(table);
  AddCacheKernels<Overlapped>(table);

#ifdef REPRISE_HAVE_HOPPER_KERNELS
  AddHopperAttention(table);
#endif

  table.attention.launch = [](const backend::AttentionParams& params,
                              const backend::KernelContext& context) {
    return FitsTensorCores(params, *context.properties)
               ? LaunchGroupedDecode(params, context)
               : LaunchSplitAttention<Overlapped, true>(params, context);
  };
  table.attention.scratch_bytes = [](const backend::AttentionParams& params,
                                     const DeviceProperties& device) {
    return FitsTensorCores(params, device) ? GroupedDecodeScratch(params, device)
                                           : SplitAttentionScratch(params, device);
  };
}

}  // namespace reprise::gpu
