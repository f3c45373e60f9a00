// The utility kernels that overlap their neighbours.
#include "cuda/kernels/overlapped.h"
#include "gpu/kernels/fill_normal.h"
#include "gpu/portable_kernels.h"

namespace reprise::gpu {

void AddTunedUtilityKernels(backend::KernelTable& table) { AddFillNormalKernel<Overlapped>(table); }

}  // namespace reprise::gpu
