// The recurrent kernels that overlap their neighbours.
#include "cuda/kernels/delta_scan.h"
#include "cuda/kernels/tuned_kernels.h"
#include "gpu/kernels/causal_conv.h"
#include "gpu/kernels/delta_step.h"
#include "gpu/portable_kernels.h"

namespace reprise::gpu {

void AddTunedRecurrentKernels(backend::KernelTable& table) {
  AddCausalConv<Overlapped>(table);
  AddDeltaStep<Overlapped>(table);
  AddDeltaOnTensorCores(table);
}

}  // namespace reprise::gpu
