// Each of NVIDIA's own kernel files' way into the tuned table.
#ifndef REPRISE_CUDA_KERNELS_TUNED_KERNELS_H_
#define REPRISE_CUDA_KERNELS_TUNED_KERNELS_H_

#include "reprise/backend/kernels.h"

namespace reprise::gpu {

void AddFlashAttention(backend::KernelTable& table);

}  // namespace reprise::gpu

#endif  // REPRISE_CUDA_KERNELS_TUNED_KERNELS_H_
