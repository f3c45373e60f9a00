// NVIDIA's names. Include reprise/gpu_call.h instead of this.
#ifndef REPRISE_DIALECT_CUDA_H_
#define REPRISE_DIALECT_CUDA_H_

#include <cuda_runtime.h>

// REPRISE_GPU(Malloc) is the vendor's cudaMalloc.
#define REPRISE_GPU(name) cuda##name
#define REPRISE_GPU_PREFIX "cuda"
#define REPRISE_GPU_DEVICE_HEADER "reprise/dialect/cuda_device.h"

#endif  // REPRISE_DIALECT_CUDA_H_
