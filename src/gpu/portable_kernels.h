// Each kernel file's way into its plug-in's tables.
#ifndef REPRISE_GPU_PORTABLE_KERNELS_H_
#define REPRISE_GPU_PORTABLE_KERNELS_H_

#include "reprise/backend/kernels.h"

namespace reprise::gpu {

void AddElementwise(backend::KernelTable& table);
void AddDecodeStep(backend::KernelTable& table);
void AddReductions(backend::KernelTable& table);
void AddMatmul(backend::Kernels& kernels);

// Parts of the matrix product.
backend::Result LaunchConvert(const backend::ConvertParams& params,
                              const backend::KernelContext& context);
backend::Result LaunchTiledMatmul(const backend::MatmulParams& params,
                                  const backend::KernelContext& context);

// Defined in the vendor's folder, where the build has tuned kernels.
void AddTunedKernels(backend::KernelTable& table);

}  // namespace reprise::gpu

#endif  // REPRISE_GPU_PORTABLE_KERNELS_H_
