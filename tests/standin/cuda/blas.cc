#include <cublas_v2.h>

#include <algorithm>
#include <cstdio>
#include <optional>
#include <set>

#include "core/memory.h"
#include "core/profile.h"
#include "cuda/face.h"

namespace standin = reprise::standin;

struct cublasContext {
  void* own_memory = nullptr;
  cudaStream_t stream = nullptr;
  void* workspace = nullptr;
  size_t workspace_bytes = 0;
  std::shared_ptr<std::atomic<bool>> scratch_in_use = std::make_shared<std::atomic<bool>>(false);
  std::set<standin::Element> warm_types = {};
};

namespace {

using standin::Element;
using standin::Error;

std::optional<Element> ElementOf(cudaDataType type) {
  switch (type) {
    case CUDA_R_32F:
      return Element::kF32;
    case CUDA_R_16F:
      return Element::kF16;
#ifdef STANDIN_BF16
    case CUDA_R_16BF:
      if (!standin::GetProfile().has_bf16) return std::nullopt;
      return Element::kBf16;
#endif
    default:
      return std::nullopt;
  }
}

bool SumsInF32(STANDIN_SUM_TYPE type) {
#ifdef STANDIN_COMPUTE_TYPE
  return type == CUBLAS_COMPUTE_32F || type == CUBLAS_COMPUTE_32F_PEDANTIC;
#else
  return type == CUDA_R_32F;
#endif
}

// A fussy library is not set up during a capture.
bool RefusesInCapture([[maybe_unused]] cudaStream_t stream, [[maybe_unused]] const char* what) {
#ifdef STANDIN_BLAS_FUSSY
  if (standin::IsCapturing(standin::ToHandle(stream))) {
    std::fprintf(stderr, "stand-in: a BLAS handle is %s during a capture\n", what);
    return true;
  }
#endif
  return false;
}

}  // namespace

#ifdef STANDIN_BLAS_OF_11
const char* cublasGetStatusName(cublasStatus_t status) {
#define STANDIN_CASE(name, number) \
  case name:                       \
    return #name;
  switch (status) { STANDIN_CUBLAS_STATUSES(STANDIN_CASE) }
#undef STANDIN_CASE
  return "<unknown>";
}
#endif

// A real handle owns device memory, so making or destroying one is unsafe during a capture, and
// destroying one waits for the device.
cublasStatus_t cublasCreate(cublasHandle_t* handle) {
  if (handle == nullptr) return CUBLAS_STATUS_INVALID_VALUE;
  void* memory = nullptr;
  const Error error = standin::Allocate(standin::Space::kDevice, standin::kAlignment, &memory);
  if (error == Error::kOutOfMemory) return CUBLAS_STATUS_ALLOC_FAILED;
  if (error != Error::kNone) return CUBLAS_STATUS_NOT_INITIALIZED;
  *handle = new cublasContext{memory};
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasDestroy(cublasHandle_t handle) {
  if (handle == nullptr) return CUBLAS_STATUS_NOT_INITIALIZED;
  const Error error = standin::Free(standin::Space::kDevice, handle->own_memory);
  delete handle;
  return error == Error::kNone ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_INTERNAL_ERROR;
}

cublasStatus_t cublasSetStream(cublasHandle_t handle, cudaStream_t streamId) {
  if (handle == nullptr) return CUBLAS_STATUS_NOT_INITIALIZED;
  if (RefusesInCapture(streamId, "bound")) return CUBLAS_STATUS_INTERNAL_ERROR;
  handle->stream = streamId;
  handle->workspace = nullptr;
  handle->workspace_bytes = 0;
  return CUBLAS_STATUS_SUCCESS;
}

#ifdef STANDIN_BLAS_OF_11
cublasStatus_t cublasSetWorkspace(cublasHandle_t handle, void* workspace,
                                  size_t workspaceSizeInBytes) {
  if (handle == nullptr) return CUBLAS_STATUS_NOT_INITIALIZED;
  if (reinterpret_cast<uintptr_t>(workspace) % standin::kAlignment != 0) {
    return CUBLAS_STATUS_INVALID_VALUE;
  }
  handle->workspace = workspace;
  handle->workspace_bytes = workspace == nullptr ? 0 : workspaceSizeInBytes;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetMathMode(cublasHandle_t handle, cublasMath_t mode) {
  if (handle == nullptr) return CUBLAS_STATUS_NOT_INITIALIZED;
  const int base = mode & ~CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION;
  return base <= CUBLAS_TF32_TENSOR_OP_MATH ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_INVALID_VALUE;
}
#endif

cublasStatus_t cublasGemmEx(cublasHandle_t handle, cublasOperation_t transa,
                            cublasOperation_t transb, int m, int n, int k, const void* alpha,
                            const void* A, cudaDataType Atype, int lda, const void* B,
                            cudaDataType Btype, int ldb, const void* beta, void* C,
                            cudaDataType Ctype, int ldc, STANDIN_SUM_TYPE computeType,
                            cublasGemmAlgo_t /*algo*/) {
  if (handle == nullptr) return CUBLAS_STATUS_NOT_INITIALIZED;
  const bool transpose_a = transa != CUBLAS_OP_N;
  const bool transpose_b = transb != CUBLAS_OP_N;
  if (transa > CUBLAS_OP_C || transb > CUBLAS_OP_C || m < 0 || n < 0 || k < 0 ||
      lda < std::max(1, transpose_a ? k : m) || ldb < std::max(1, transpose_b ? n : k) ||
      ldc < std::max(1, m) || alpha == nullptr || beta == nullptr) {
    return CUBLAS_STATUS_INVALID_VALUE;
  }
  const std::optional<Element> input = ElementOf(Atype);
  const std::optional<Element> output = ElementOf(Ctype);
  if (!input || !output || Btype != Atype || (Ctype != Atype && Ctype != CUDA_R_32F) ||
      !SumsInF32(computeType) || m < STANDIN_BLAS_LEAST_OUTPUTS) {
    return CUBLAS_STATUS_NOT_SUPPORTED;
  }
  if (handle->warm_types.count(*input) == 0 && RefusesInCapture(handle->stream, "first used")) {
    return CUBLAS_STATUS_INTERNAL_ERROR;
  }
  handle->warm_types.insert(*input);
  const Error error = standin::Gemm(
      standin::ToHandle(handle->stream),
      {transpose_a, transpose_b, m, n, k, *static_cast<const float*>(alpha),
       *static_cast<const float*>(beta), *input, *output, A, B, C, lda, ldb, ldc, handle->workspace,
       handle->workspace_bytes, handle->workspace == nullptr ? handle->scratch_in_use : nullptr});
  return error == Error::kNone ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_EXECUTION_FAILED;
}

#ifdef STANDIN_BLAS_BATCHES
// NOLINTBEGIN(google-runtime-int): the SDK's own signature.
cublasStatus_t cublasGemmStridedBatchedEx(cublasHandle_t handle, cublasOperation_t transa,
                                          cublasOperation_t transb, int m, int n, int k,
                                          const void* alpha, const void* A, cudaDataType Atype,
                                          int lda, long long strideA, const void* B,
                                          cudaDataType Btype, int ldb, long long strideB,
                                          const void* beta, void* C, cudaDataType Ctype, int ldc,
                                          long long strideC, int batchCount,
                                          STANDIN_SUM_TYPE computeType, cublasGemmAlgo_t algo) {
  // NOLINTEND(google-runtime-int)
  if (batchCount < 0) return CUBLAS_STATUS_INVALID_VALUE;
  const int64_t input_size = Atype == CUDA_R_32F ? 4 : 2;
  const int64_t output_size = Ctype == CUDA_R_32F ? 4 : 2;
  cublasStatus_t status = CUBLAS_STATUS_SUCCESS;
  for (int i = 0; i < batchCount && status == CUBLAS_STATUS_SUCCESS; ++i) {
    status = cublasGemmEx(handle, transa, transb, m, n, k, alpha,
                          static_cast<const char*>(A) + i * strideA * input_size, Atype, lda,
                          static_cast<const char*>(B) + i * strideB * input_size, Btype, ldb, beta,
                          static_cast<char*>(C) + i * strideC * output_size, Ctype, ldc,
                          computeType, algo);
  }
  return status;
}
#endif
