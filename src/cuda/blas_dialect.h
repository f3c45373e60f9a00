// NVIDIA's names for the shared BLAS code.
#ifndef REPRISE_CUDA_BLAS_DIALECT_H_
#define REPRISE_CUDA_BLAS_DIALECT_H_

#include "gpu/cublas_names.h"

#endif  // REPRISE_CUDA_BLAS_DIALECT_H_
