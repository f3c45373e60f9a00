// The portable recurrent kernels, run strictly in order.
#include "gpu/portable_kernels.h"

namespace reprise::gpu {

void AddRecurrentKernels(backend::KernelTable& /*table*/) {}

}  // namespace reprise::gpu
