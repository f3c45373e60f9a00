// The chunked delta rule for 16-bit inputs, on tensor cores.
#ifndef REPRISE_CUDA_KERNELS_DELTA_SCAN_H_
#define REPRISE_CUDA_KERNELS_DELTA_SCAN_H_

#include "reprise/backend/kernels.h"

namespace reprise::gpu {

void AddDeltaOnTensorCores(backend::KernelTable& table);

}  // namespace reprise::gpu

#endif  // REPRISE_CUDA_KERNELS_DELTA_SCAN_H_
