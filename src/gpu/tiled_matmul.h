// The portable kernels of a matrix product, as the host code that drives BLAS calls them.
#ifndef REPRISE_GPU_TILED_MATMUL_H_
#define REPRISE_GPU_TILED_MATMUL_H_

#include "reprise/backend/kernels.h"

namespace reprise::gpu {

backend::Result LaunchTiledMatmul(const backend::GemmParams& params,
                                  const backend::KernelContext& context);

backend::Result LaunchTiledInt8Matmul(const backend::MatmulParams& params,
                                      const backend::KernelContext& context);

// Finishes a product whose a * b is in `sums`, which is contiguous.
backend::Result LaunchStoreSums(const backend::GemmParams& params, const float* sums,
                                const backend::KernelContext& context);

}  // namespace reprise::gpu

#endif  // REPRISE_GPU_TILED_MATMUL_H_
