// The portable tensor kernels, run strictly in order.
#include "gpu/kernels/tensor/table.h"
#include "gpu/portable_kernels.h"

namespace reprise::gpu {

void AddTensorKernels(backend::KernelTable& table) { tensor::AddKernels<InOrder>(table); }

}  // namespace reprise::gpu
