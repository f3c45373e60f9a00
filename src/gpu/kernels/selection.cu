// The portable selection kernels, run strictly in order.
#include "gpu/kernels/selection.h"
#include "gpu/portable_kernels.h"

namespace reprise::gpu {

void AddSelectionKernels(backend::KernelTable& table) { AddSelection<InOrder>(table); }

}  // namespace reprise::gpu
