// The portable product kernels, run strictly in order.
#include "gpu/portable_kernels.h"

namespace reprise::gpu {

void AddProductKernels(backend::KernelTable& /*table*/) {}

}  // namespace reprise::gpu
