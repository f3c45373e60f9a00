// BLAS calls whose form differs between SDKs. They are probed like those of signatures.h.
#ifndef REPRISE_GPU_BLAS_SIGNATURES_H_
#define REPRISE_GPU_BLAS_SIGNATURES_H_

#include <algorithm>
#include <climits>

#include "blas_dialect.h"
#include "reprise/backend/kernels.h"
#include "reprise/gpu_call.h"

#define REPRISE_BLAS_CALL(name, ...) \
  ::reprise::gpu::ToBlasResult(REPRISE_BLAS(name)(__VA_ARGS__), REPRISE_BLAS_PREFIX #name)

#define REPRISE_GPU_TRY(...) \
  if (const ::reprise::backend::Result tried = (__VA_ARGS__); !tried.ok()) return tried

namespace reprise::gpu {

using NativeBlas = REPRISE_BLAS(Handle_t);

template <class Status>
backend::Result ToBlasResult(Status status, const char* call) {
  if (status == REPRISE_BLAS_CONSTANT(STATUS_SUCCESS)) return {};
  // The runtime's own error, if there is one, says more: it may be a fatal fault.
  REPRISE_GPU_TRY(ToResult(REPRISE_GPU(GetLastError)(), call));
  const int number = static_cast<int>(status);
  // cuBLAS's names and muBLAS's. Older libraries have no call that gives them.
#define REPRISE_BLAS_ROW(name, code)                                       \
  if (REPRISE_IS_ENUMERATOR(status, REPRISE_BLAS_CONSTANT(STATUS_##name))) \
  return {Code::code, number, call, #name}
  REPRISE_BLAS_ROW(ALLOC_FAILED, kOutOfMemory);
  REPRISE_BLAS_ROW(MEMORY_ERROR, kOutOfMemory);
  REPRISE_BLAS_ROW(NOT_SUPPORTED, kUnsupported);
  REPRISE_BLAS_ROW(NOT_IMPLEMENTED, kUnsupported);
  REPRISE_BLAS_ROW(ARCH_MISMATCH, kUnsupported);
  REPRISE_BLAS_ROW(NOT_INITIALIZED, kInternal);
  REPRISE_BLAS_ROW(INVALID_VALUE, kInternal);
  REPRISE_BLAS_ROW(EXECUTION_FAILED, kInternal);
  REPRISE_BLAS_ROW(INTERNAL_ERROR, kInternal);
#undef REPRISE_BLAS_ROW
  return {Code::kInternal, number, call, "an unlisted status"};
}

// bf16 is asked for only on devices with Feature::kBf16.
inline auto BlasType(DType dtype) {
#if REPRISE_GPU_BLAS_BF16 == 1
  if (dtype == DType::kBf16) return REPRISE_BLAS_TYPE(16BF);
#endif
  return dtype == DType::kF32 ? REPRISE_BLAS_TYPE(32F) : REPRISE_BLAS_TYPE(16F);
}

// Otherwise partial sums may be rounded to a 16-bit output's type.
inline backend::Result KeepSumsWide([[maybe_unused]] NativeBlas handle) {
#if REPRISE_GPU_BLAS_WIDE_SUMS == 1
  return REPRISE_BLAS_CALL(SetMathMode, handle,
                           REPRISE_BLAS_CONSTANT(MATH_DISALLOW_REDUCED_PRECISION_REDUCTION));
#else
  return {};
#endif
}

// Queues the product on the handle's stream.
inline backend::Result Gemm(NativeBlas handle, const backend::MatmulParams& params) {
#if REPRISE_GPU_BLAS == 1
  const auto sums = REPRISE_BLAS_CONSTANT(COMPUTE_32F);
#else
  const auto sums = REPRISE_BLAS_TYPE(32F);
#endif
  // cuBLAS faults when the rows of one call span more bytes than 32 bits can count.
  const int64_t x_pitch = params.x.stride * static_cast<int64_t>(SizeOf(params.dtype));
  const int64_t y_pitch = params.y.stride * static_cast<int64_t>(SizeOf(params.y_dtype));
  const int64_t rows_per_call =
      std::max<int64_t>(INT_MAX / std::max({x_pitch, y_pitch, int64_t{1}}), 1);
  const auto inputs = static_cast<int>(params.inputs);
  const auto outputs = static_cast<int>(params.outputs);
  const float one = 1;
  const float zero = 0;
  for (int64_t row = 0; row < params.rows; row += rows_per_call) {
    const auto rows = static_cast<int>(std::min(rows_per_call, params.rows - row));
    const char* x = static_cast<const char*>(params.x.data) + row * x_pitch;
    char* y = static_cast<char*>(params.y.data) + row * y_pitch;
    // In BLAS's column-major terms, y^T = weight * x^T.
    REPRISE_GPU_TRY(REPRISE_BLAS_CALL(
        GemmEx, handle, REPRISE_BLAS_CONSTANT(OP_T), REPRISE_BLAS_CONSTANT(OP_N), outputs, rows,
        inputs, &one, params.weight, BlasType(params.dtype), inputs, x, BlasType(params.dtype),
        rows > 1 ? static_cast<int>(params.x.stride) : inputs, &zero, y, BlasType(params.y_dtype),
        rows > 1 ? static_cast<int>(params.y.stride) : outputs, sums,
        REPRISE_BLAS_CONSTANT(GEMM_DEFAULT)));
  }
  return {};
}

}  // namespace reprise::gpu

#endif  // REPRISE_GPU_BLAS_SIGNATURES_H_
