// The linear kernels that overlap their neighbours.
#include "cuda/kernels/tuned_kernels.h"
#include "gpu/kernels/embed.h"
#include "gpu/kernels/linear.h"
#include "gpu/kernels/separate_epilogue.h"
#include "gpu/portable_kernels.h"

namespace reprise::gpu {

void AddTunedLinearKernels(backend::KernelTable& table) {
  AddEmbedKernel<Overlapped>(table);
  table.linear.accepts = [](const backend::LinearParams& params, const DeviceProperties& device) {
    return AcceptsMatrixVector<Overlapped>(params, device) || AcceptsSkinnyLinear(params, device);
  };
  table.linear.launch = [](const backend::LinearParams& params,
                           const backend::KernelContext& context) {
    return AcceptsMatrixVector<Overlapped>(params, *context.properties)
               ? LaunchMatrixVector<Overlapped>(params, context)
               : LaunchSkinnyLinear(params, context);
  };
  AddSeparateEpilogue<Overlapped>(table);
#ifdef REPRISE_HAVE_HOPPER_KERNELS
  AddHopperProducts(table);
#endif
}

}  // namespace reprise::gpu
