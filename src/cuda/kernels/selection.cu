// The selection kernels that overlap their neighbours.
#include "cuda/kernels/tuned_kernels.h"
#include "gpu/kernels/selection.h"
#include "gpu/portable_kernels.h"

namespace reprise::gpu {

void AddTunedSelectionKernels(backend::KernelTable& table) { AddSelection<Overlapped>(table); }

}  // namespace reprise::gpu
