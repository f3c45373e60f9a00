// The portable tensor kernels, run strictly in order.
#include "gpu/kernels/tensor/table.h"
#include "gpu/portable_kernels.h"

namespace reprise::gpu {

backend::Result LaunchConvert(const backend::ConvertParams& params,
                              const backend::KernelContext& context) {
  return tensor::LaunchMatrixConversion<InOrder>(params, context);
}

void AddTensorKernels(backend::KernelTable& table) { tensor::AddKernels<InOrder>(table); }

}  // namespace reprise::gpu
