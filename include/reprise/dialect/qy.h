// Denglin QY's names, which are CUDA's. Include reprise/gpu_call.h instead of this.
#ifndef REPRISE_DIALECT_QY_H_
#define REPRISE_DIALECT_QY_H_

#include <cuda_runtime.h>

#define REPRISE_GPU(name) cuda##name
#define REPRISE_GPU_PREFIX "cuda"
#define REPRISE_GPU_HALF_HEADER <cuda_fp16.h>

#endif  // REPRISE_DIALECT_QY_H_
