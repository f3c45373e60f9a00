// The tensor kernels that overlap their neighbours.
#include "cuda/kernels/tuned_kernels.h"
#include "gpu/kernels/tensor/table.h"
#include "gpu/portable_kernels.h"

namespace reprise::gpu {

void AddTunedTensorKernels(backend::KernelTable& table) { tensor::AddKernels<Overlapped>(table); }

}  // namespace reprise::gpu
