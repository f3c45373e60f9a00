// Linear for a few rows, on tensor cores.
#ifndef REPRISE_CUDA_KERNELS_SKINNY_LINEAR_H_
#define REPRISE_CUDA_KERNELS_SKINNY_LINEAR_H_

#include "gpu/kernels/linear.h"

namespace reprise::gpu {

bool AcceptsSkinnyLinear(const LinearLaunch& launch, const DeviceProperties& device);
backend::Result LaunchSkinnyLinear(const LinearLaunch& launch,
                                   const backend::KernelContext& context);

}  // namespace reprise::gpu

#endif  // REPRISE_CUDA_KERNELS_SKINNY_LINEAR_H_
