// Declarations that NVIDIA's tuned kernels need beyond the stand-in SDK, so that clang-tidy can
// read them.
#ifndef REPRISE_SCRIPTS_LINT_LAUNCH_ATTRIBUTES_H_
#define REPRISE_SCRIPTS_LINT_LAUNCH_ATTRIBUTES_H_

#include <cuda_runtime.h>

// NOLINTBEGIN(readability-identifier-naming): CUDA's names.
enum cudaLaunchAttributeID {
  cudaLaunchAttributeClusterDimension,
  cudaLaunchAttributePreferredSharedMemoryCarveout,
  cudaLaunchAttributeProgrammaticStreamSerialization,
};

enum cudaFuncAttribute { cudaFuncAttributeMaxDynamicSharedMemorySize };

template <class Kernel>
cudaError_t cudaFuncSetAttribute(Kernel* /*kernel*/, cudaFuncAttribute /*attribute*/,
                                 int /*value*/) {
  return cudaSuccess;
}

struct cudaLaunchAttribute {
  cudaLaunchAttributeID id;
  struct {
    int programmaticStreamSerializationAllowed;
    dim3 clusterDim;
    unsigned sharedMemCarveout;
  } val;
};

struct cudaLaunchConfig_t {
  dim3 grid, block;
  size_t dynamicSmemBytes;
  cudaStream_t stream;
  cudaLaunchAttribute* attrs;
  unsigned numAttrs;
};

template <class Args>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t* config, void (*kernel)(Args),
                               const Args& args) {
  void* pointers[] = {const_cast<Args*>(&args)};
  return cudaLaunchKernel(kernel, config->grid, config->block, pointers, 0, config->stream);
}

int __any_sync(unsigned mask, int predicate);  // NOLINT(bugprone-reserved-identifier)
// NOLINTEND(readability-identifier-naming)

#endif  // REPRISE_SCRIPTS_LINT_LAUNCH_ATTRIBUTES_H_
