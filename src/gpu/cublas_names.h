// The BLAS dialect of every vendor that uses cuBLAS's names.
#ifndef REPRISE_GPU_CUBLAS_NAMES_H_
#define REPRISE_GPU_CUBLAS_NAMES_H_

#include <cublas_v2.h>

// REPRISE_BLAS(Create) is the vendor's cublasCreate.
#define REPRISE_BLAS(name) cublas##name
#define REPRISE_BLAS_CONSTANT(name) CUBLAS_##name
#define REPRISE_BLAS_TYPE(name) CUDA_R_##name
#define REPRISE_BLAS_PREFIX "cublas"

#endif  // REPRISE_GPU_CUBLAS_NAMES_H_
