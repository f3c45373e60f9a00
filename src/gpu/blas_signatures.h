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

#if REPRISE_GPU_BLAS_BATCHES == 1
inline constexpr bool kBlasTakesBatches = true;
#else
inline constexpr bool kBlasTakesBatches = false;
#endif

// A matrix as BLAS takes it: lines of contiguous elements, which are its rows unless `transposed`.
struct BlasLayout {
  BlasLayout(const backend::MatrixBatch& matrix, int64_t rows, int64_t columns) {
    const auto lay_out = [&](int64_t count, int64_t between, int64_t size, int64_t within) {
      lines = count;
      length = size;
      stride = count > 1 ? between : size;
      return (size == 1 || within == 1) && stride >= size && stride <= INT_MAX;
    };
    transposed = !lay_out(rows, matrix.row_stride, columns, matrix.column_stride);
    valid = !transposed || lay_out(columns, matrix.column_stride, rows, matrix.row_stride);
  }

  // cuBLAS faults when gaps spread one call's lines over more bytes than 32 bits can count.
  bool TooSpread(DType dtype) const {
    return stride > length && lines * stride > INT_MAX / static_cast<int64_t>(SizeOf(dtype));
  }
  auto operation() const {
    return transposed ? REPRISE_BLAS_CONSTANT(OP_T) : REPRISE_BLAS_CONSTANT(OP_N);
  }

  int64_t lines = 0, length = 0, stride = 0;
  bool transposed, valid;
};

// Whether Gemm can put the product in BLAS's terms.
inline bool FitsBlas(const backend::GemmParams& p) {
  const BlasLayout a(p.a, p.m, p.k);
  const BlasLayout b(p.b, p.k, p.n);
  return p.k > 0 && std::max({p.m, p.n, p.k}) <= INT_MAX && a.valid && b.valid &&
         !(a.transposed && a.TooSpread(p.dtype)) && !b.TooSpread(p.dtype);
}

// In BLAS's column-major terms, c^T = b^T * a^T.
inline backend::Result CallGemm(NativeBlas handle, const backend::GemmParams& p) {
#if REPRISE_GPU_BLAS == 1
  const auto sums = REPRISE_BLAS_CONSTANT(COMPUTE_32F);
#else
  const auto sums = REPRISE_BLAS_TYPE(32F);
#endif
  const BlasLayout a(p.a, p.m, p.k);
  const BlasLayout b(p.b, p.k, p.n);
  const auto m = static_cast<int>(p.m);
  const auto n = static_cast<int>(p.n);
  const auto k = static_cast<int>(p.k);
  const auto a_stride = static_cast<int>(a.stride);
  const auto b_stride = static_cast<int>(b.stride);
  const int c_stride = m > 1 ? static_cast<int>(p.c.row_stride) : n;
#ifdef REPRISE_HAVE_INT8_BLAS
  if (p.dtype == DType::kI8) {
    const int32_t one = 1;
    const int32_t zero = 0;
    return REPRISE_BLAS_CALL(GemmEx, handle, b.operation(), a.operation(), n, m, k, &one, p.b.data,
                             REPRISE_BLAS_TYPE(8I), b_stride, p.a.data, REPRISE_BLAS_TYPE(8I),
                             a_stride, &zero, p.c.data, REPRISE_BLAS_TYPE(32I), c_stride,
                             REPRISE_BLAS_CONSTANT(COMPUTE_32I),
                             REPRISE_BLAS_CONSTANT(GEMM_DEFAULT));
  }
#endif
  const auto type = BlasType(p.dtype);
#if REPRISE_GPU_BLAS_BATCHES == 1
  if (p.batch > 1) {
    return REPRISE_BLAS_CALL(GemmStridedBatchedEx, handle, b.operation(), a.operation(), n, m, k,
                             &p.alpha, p.b.data, type, b_stride, p.b.batch_stride, p.a.data, type,
                             a_stride, p.a.batch_stride, &p.beta, p.c.data, BlasType(p.c_dtype),
                             c_stride, p.c.batch_stride, static_cast<int>(p.batch), sums,
                             REPRISE_BLAS_CONSTANT(GEMM_DEFAULT));
  }
#endif
  return REPRISE_BLAS_CALL(GemmEx, handle, b.operation(), a.operation(), n, m, k, &p.alpha,
                           p.b.data, type, b_stride, p.a.data, type, a_stride, &p.beta, p.c.data,
                           BlasType(p.c_dtype), c_stride, sums,
                           REPRISE_BLAS_CONSTANT(GEMM_DEFAULT));
}

// Queues a product that FitsBlas on the handle's stream. After kUnsupported, it may be done again
// in another way.
inline backend::Result Gemm(NativeBlas handle, const backend::GemmParams& p) {
  constexpr int64_t kBatchPerCall = kBlasTakesBatches ? 65535 : 1;
  // The rows of one call span no more bytes than 32 bits can count.
  const int64_t a_pitch = p.a.row_stride * static_cast<int64_t>(SizeOf(p.dtype));
  const int64_t c_pitch = p.c.row_stride * static_cast<int64_t>(SizeOf(p.c_dtype));
  const int64_t rows_per_call =
      std::max<int64_t>(INT_MAX / std::max({a_pitch, c_pitch, int64_t{1}}), 1);
  for (int64_t first = 0; first < p.batch; first += kBatchPerCall) {
    for (int64_t row = 0; row < p.m; row += rows_per_call) {
      backend::GemmParams part = p;
      part.batch = std::min(kBatchPerCall, p.batch - first);
      part.m = std::min(rows_per_call, p.m - row);
      part.a = p.a.From(first * p.a.batch_stride + row * p.a.row_stride, p.dtype);
      part.b = p.b.From(first * p.b.batch_stride, p.dtype);
      part.c = p.c.From(first * p.c.batch_stride + row * p.c.row_stride, p.c_dtype);
      backend::Result result = CallGemm(handle, part);
      // Starting again would add to the finished part of c twice.
      if (result.code == Code::kUnsupported && p.beta != 0 && first + row > 0) {
        result.code = Code::kInternal;
      }
      REPRISE_GPU_TRY(result);
    }
  }
  return {};
}

}  // namespace reprise::gpu

#endif  // REPRISE_GPU_BLAS_SIGNATURES_H_
