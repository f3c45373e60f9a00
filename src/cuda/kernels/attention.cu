// The attention kernels that overlap their neighbours.
#include "cuda/kernels/tuned_kernels.h"
#include "gpu/kernels/attention.h"
#include "gpu/portable_kernels.h"

namespace reprise::gpu {

void AddTunedAttentionKernels(backend::KernelTable& table) {
  AddDecodeAttention<Overlapped>(table);
  AddFlashAttention(table);
  table.attention.launch = [](const backend::AttentionParams& params,
                              const backend::KernelContext& context) {
    return AcceptsGroupedDecode(params, *context.properties)
               ? LaunchGroupedDecode(params, context)
               : LaunchAttention<Overlapped, true, true>(params, context);
  };
  table.attention.scratch_bytes = [](const backend::AttentionParams& params,
                                     const DeviceProperties& device) {
    return AcceptsGroupedDecode(params, device) ? GroupedDecodeScratch(params, device) : 0;
  };
}

}  // namespace reprise::gpu
