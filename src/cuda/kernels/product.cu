// The product kernels that overlap their neighbours.
#include "cuda/kernels/tuned_kernels.h"
#include "gpu/portable_kernels.h"

namespace reprise::gpu {

void AddTunedProductKernels(backend::KernelTable& /*table*/) {}

}  // namespace reprise::gpu
