// The part of cuBLAS that the stand-in has.
#ifndef REPRISE_TESTS_STANDIN_CUDA_INCLUDE_CUBLAS_V2_H_
#define REPRISE_TESTS_STANDIN_CUDA_INCLUDE_CUBLAS_V2_H_

#include "cuda_fp16.h"
#include "driver_types.h"
#ifdef STANDIN_BF16
#include "cuda_bf16.h"
#endif

#define STANDIN_CUBLAS_STATUSES(X)      \
  X(CUBLAS_STATUS_SUCCESS, 0)           \
  X(CUBLAS_STATUS_NOT_INITIALIZED, 1)   \
  X(CUBLAS_STATUS_ALLOC_FAILED, 3)      \
  X(CUBLAS_STATUS_INVALID_VALUE, 7)     \
  X(CUBLAS_STATUS_ARCH_MISMATCH, 8)     \
  X(CUBLAS_STATUS_MAPPING_ERROR, 11)    \
  X(CUBLAS_STATUS_EXECUTION_FAILED, 13) \
  X(CUBLAS_STATUS_INTERNAL_ERROR, 14)   \
  X(CUBLAS_STATUS_NOT_SUPPORTED, 15)    \
  X(CUBLAS_STATUS_LICENSE_ERROR, 16)

#define STANDIN_ENUMERATOR(name, number) name = (number),
enum cublasStatus_t { STANDIN_CUBLAS_STATUSES(STANDIN_ENUMERATOR) };
#undef STANDIN_ENUMERATOR

enum cudaDataType_t {
  CUDA_R_32F = 0,
  CUDA_R_64F = 1,
  CUDA_R_16F = 2,
#ifdef STANDIN_BF16
  CUDA_R_16BF = 14,
#endif
};
using cudaDataType = cudaDataType_t;

enum cublasOperation_t { CUBLAS_OP_N = 0, CUBLAS_OP_T = 1, CUBLAS_OP_C = 2 };
#ifdef STANDIN_COMPUTE_TYPE
enum cublasComputeType_t {
  CUBLAS_COMPUTE_16F = 64,
  CUBLAS_COMPUTE_32F = 68,
  CUBLAS_COMPUTE_32F_PEDANTIC = 69
};
#define STANDIN_SUM_TYPE cublasComputeType_t
#else
#define STANDIN_SUM_TYPE cudaDataType
#endif
enum cublasGemmAlgo_t { CUBLAS_GEMM_DEFAULT = -1, CUBLAS_GEMM_DEFAULT_TENSOR_OP = 99 };
#ifdef STANDIN_BLAS_OF_11
enum cublasMath_t {
  CUBLAS_DEFAULT_MATH = 0,
  CUBLAS_TENSOR_OP_MATH = 1,
  CUBLAS_PEDANTIC_MATH = 2,
  CUBLAS_TF32_TENSOR_OP_MATH = 3,
  CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION = 16,
};
#endif

using cublasHandle_t = struct cublasContext*;

#ifdef STANDIN_BLAS_V2
#define cublasCreate cublasCreate_v2
#define cublasDestroy cublasDestroy_v2
#define cublasSetStream cublasSetStream_v2
#define cublasSetWorkspace cublasSetWorkspace_v2
#endif

extern "C" {

cublasStatus_t cublasCreate(cublasHandle_t* handle);
cublasStatus_t cublasDestroy(cublasHandle_t handle);
// Also forgets the workspace, as the real call does.
cublasStatus_t cublasSetStream(cublasHandle_t handle, cudaStream_t streamId);
#ifdef STANDIN_BLAS_OF_11
const char* cublasGetStatusName(cublasStatus_t status);
cublasStatus_t cublasSetWorkspace(cublasHandle_t handle, void* workspace,
                                  size_t workspaceSizeInBytes);
// Sums are in f32 in every mode.
cublasStatus_t cublasSetMathMode(cublasHandle_t handle, cublasMath_t mode);
#endif
cublasStatus_t cublasGemmEx(cublasHandle_t handle, cublasOperation_t transa,
                            cublasOperation_t transb, int m, int n, int k, const void* alpha,
                            const void* A, cudaDataType Atype, int lda, const void* B,
                            cudaDataType Btype, int ldb, const void* beta, void* C,
                            cudaDataType Ctype, int ldc, STANDIN_SUM_TYPE computeType,
                            cublasGemmAlgo_t algo);
#ifdef STANDIN_BLAS_BATCHES
// NOLINTBEGIN(google-runtime-int): the SDK's own signature.
cublasStatus_t cublasGemmStridedBatchedEx(cublasHandle_t handle, cublasOperation_t transa,
                                          cublasOperation_t transb, int m, int n, int k,
                                          const void* alpha, const void* A, cudaDataType Atype,
                                          int lda, long long strideA, const void* B,
                                          cudaDataType Btype, int ldb, long long strideB,
                                          const void* beta, void* C, cudaDataType Ctype, int ldc,
                                          long long strideC, int batchCount,
                                          STANDIN_SUM_TYPE computeType, cublasGemmAlgo_t algo);
// NOLINTEND(google-runtime-int)
#endif

}  // extern "C"

#endif  // REPRISE_TESTS_STANDIN_CUDA_INCLUDE_CUBLAS_V2_H_
