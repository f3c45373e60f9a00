// The kernels of a decode step, each overlapping its neighbours.
#include "cuda/kernels/overlapped.h"
#include "cuda/kernels/tuned_kernels.h"
#include "gpu/kernels/attention.h"
#include "gpu/kernels/embed.h"
#include "gpu/kernels/linear.h"
#include "gpu/kernels/sample.h"
#include "gpu/portable_kernels.h"

namespace reprise::gpu {

void AddTunedKernels(backend::KernelTable& table) {
  AddEmbedKernel<Overlapped>(table);
  AddLinearKernels<Overlapped>(table);
  AddDecodeAttention<Overlapped>(table);
  AddSampleKernels<Overlapped>(table);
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
