// The linear kernels that overlap their neighbours.
#include "cuda/kernels/tuned_kernels.h"
#include "gpu/kernels/embed.h"
#include "gpu/kernels/linear.h"
#include "gpu/portable_kernels.h"

namespace reprise::gpu {

void AddTunedLinearKernels(backend::KernelTable& table) {
  AddEmbedKernel<Overlapped>(table);
  AddMatrixVector<Overlapped>(table);
}

}  // namespace reprise::gpu
