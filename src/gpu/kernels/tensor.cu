// The portable tensor kernels, run strictly in order.
#include "gpu/portable_kernels.h"

namespace reprise::gpu {

void AddTensorKernels(backend::KernelTable& table) {
  table.norm = {&LaunchNorm};
  table.convert = {&LaunchConvert};
}

}  // namespace reprise::gpu
