// The portable recurrent kernels, run strictly in order.
#include "gpu/kernels/causal_conv.h"
#include "gpu/kernels/delta_chunks.h"
#include "gpu/kernels/delta_step.h"
#include "gpu/portable_kernels.h"

namespace reprise::gpu {

void AddRecurrentKernels(backend::KernelTable& table) {
  AddCausalConv<InOrder>(table);
  AddDeltaStep<InOrder>(table);
  AddDeltaChunks(table);
}

}  // namespace reprise::gpu
