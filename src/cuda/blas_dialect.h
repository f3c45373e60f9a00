// NVIDIA's names for the shared BLAS code.
#ifndef REPRISE_CUDA_BLAS_DIALECT_H_
#define REPRISE_CUDA_BLAS_DIALECT_H_

#include <cublas_v2.h>

#include "reprise/dtype.h"

// REPRISE_BLAS(Create) is the vendor's cublasCreate.
#define REPRISE_BLAS(name) cublas##name
#define REPRISE_BLAS_CONSTANT(name) CUBLAS_##name
#define REPRISE_BLAS_PREFIX "cublas"

namespace reprise::gpu {

inline cudaDataType BlasType(DType dtype) {
  if (dtype == DType::kF32) return CUDA_R_32F;
  return dtype == DType::kF16 ? CUDA_R_16F : CUDA_R_16BF;
}

}  // namespace reprise::gpu

#endif  // REPRISE_CUDA_BLAS_DIALECT_H_
