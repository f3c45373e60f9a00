// The linear kernels that overlap their neighbours.
#include "cuda/kernels/tuned_kernels.h"
#include "gpu/kernels/embed.h"
#include "gpu/kernels/linear.h"
#include "gpu/kernels/separate_epilogue.h"
#include "gpu/portable_kernels.h"

namespace reprise::gpu {

void AddTunedLinearKernels(backend::KernelTable& table) {
  AddEmbedKernel<Overlapped>(table);
  AddMatrixVector<Overlapped>(table);
  AddSeparateEpilogue<Overlapped>(table);
#ifdef REPRISE_HAVE_HOPPER_KERNELS
  AddHopperProducts(table);
#endif
}

}  // namespace reprise::gpu
