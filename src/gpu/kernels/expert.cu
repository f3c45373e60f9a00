// The portable expert kernels, run strictly in order.
#include "gpu/portable_kernels.h"

namespace reprise::gpu {

void AddExpertKernels(backend::KernelTable& /*table*/) {}

}  // namespace reprise::gpu
