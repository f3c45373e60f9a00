// The portable selection kernels, run strictly in order.
#include "gpu/kernels/sample.h"
#include "gpu/portable_kernels.h"

namespace reprise::gpu {

void AddSelectionKernels(backend::KernelTable& table) {
  AddSampleKernels<InOrder>(table);
  table.log_probability = {&LaunchLogProbability};
}

}  // namespace reprise::gpu
