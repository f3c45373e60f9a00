// The portable linear kernels, run strictly in order.
#include "gpu/kernels/embed.h"
#include "gpu/kernels/linear.h"
#include "gpu/kernels/separate_epilogue.h"
#include "gpu/portable_kernels.h"

namespace reprise::gpu {

void AddLinearKernels(backend::KernelTable& table) {
  AddEmbedKernel<InOrder>(table);
  AddMatrixVector<InOrder>(table);
  AddSeparateEpilogue<InOrder>(table);
}

}  // namespace reprise::gpu
