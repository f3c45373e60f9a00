// The tensor kernels that overlap their neighbours.
#include "cuda/kernels/tuned_kernels.h"
#include "gpu/kernels/tensor/table.h"
#include "gpu/portable_kernels.h"

namespace reprise::gpu {

void AddTunedTensorKernels(backend::KernelTable& table) {
  tensor::AddKernels<Overlapped>(table);
#ifdef REPRISE_HAVE_HOPPER_KERNELS
  table.softmax.launch = [](const auto& params, const backend::KernelContext& context) {
    const auto result = TryInClusters(params, context);
    return result ? *result : tensor::LaunchSoftmax<Overlapped>(params, context);
  };
  table.group_norm.launch = [](const auto& params, const backend::KernelContext& context) {
    const auto result = TryInClusters(params, context);
    return result ? *result : tensor::LaunchGroupNorm<Overlapped>(params, context);
  };
#endif
}

}  // namespace reprise::gpu
