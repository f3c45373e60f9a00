// The entry point of a GPU vendor's kernel plug-in.
#include <initializer_list>

#include "gpu/portable_kernels.h"

const reprise::backend::Kernels* RepriseGetKernels(int version) {
  namespace gpu = reprise::gpu;
  static const reprise::backend::Kernels kKernels = [] {
    reprise::backend::Kernels kernels;
    for (const auto add : {gpu::AddDecodeStep, gpu::AddElementwise, gpu::AddReductions}) {
      add(kernels.portable);
    }
    gpu::AddMatmul(kernels);
#ifdef REPRISE_HAVE_TUNED_KERNELS
    gpu::AddTunedKernels(kernels.tuned);
#endif
    return kernels;
  }();
  return version == reprise::backend::kKernelsVersion ? &kKernels : nullptr;
}
