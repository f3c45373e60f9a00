// Wide matrix products, through the vendor's BLAS.
#include <algorithm>
#include <climits>
#include <map>
#include <mutex>

#include "blas_dialect.h"
#include "gpu/portable_kernels.h"
#include "reprise/gpu_call.h"

#define REPRISE_BLAS_TRY(name, ...)                        \
  if (const auto status = REPRISE_BLAS(name)(__VA_ARGS__); \
      status != REPRISE_BLAS_CONSTANT(STATUS_SUCCESS))     \
  return BlasFailure(status, REPRISE_BLAS_PREFIX #name)

namespace reprise::gpu {
namespace {

using backend::Result;

// Given per call as scratch. The library's own workspace would be shared by every graph.
constexpr size_t kWorkspaceBytes = size_t{4} << 20;

Result BlasFailure(REPRISE_BLAS(Status_t) status, const char* call) {
  // The runtime's own error, if there is one, says more: it may be a fatal fault.
  if (const Result cause = ToResult(REPRISE_GPU(GetLastError)(), call); !cause.ok()) return cause;
  Code code = Code::kInternal;
  if (status == REPRISE_BLAS_CONSTANT(STATUS_ALLOC_FAILED)) code = Code::kOutOfMemory;
  if (status == REPRISE_BLAS_CONSTANT(STATUS_NOT_SUPPORTED) ||
      status == REPRISE_BLAS_CONSTANT(STATUS_ARCH_MISMATCH)) {
    code = Code::kUnsupported;
  }
  return {code, static_cast<int>(status), call, REPRISE_BLAS(GetStatusName)(status)};
}

// One a device, for the life of the process. It is bound to a stream only under its mutex.
struct BlasHandle {
  std::mutex mutex;
  REPRISE_BLAS(Handle_t) native = nullptr;
};

BlasHandle& HandleOf(int device) {
  static auto* const mutex = new std::mutex;
  static auto* const handles = new std::map<int, BlasHandle>;
  const std::lock_guard lock(*mutex);
  return (*handles)[device];
}

Result LaunchMatmul(const backend::MatmulParams& params, const backend::KernelContext& context) {
  BlasHandle& handle = HandleOf(context.device);
  const std::lock_guard lock(handle.mutex);
  if (handle.native == nullptr) {
    REPRISE_BLAS_TRY(Create, &handle.native);
  }
  // Otherwise partial sums may be rounded to a 16-bit output's type.
  REPRISE_BLAS_TRY(SetMathMode, handle.native,
                   REPRISE_BLAS_CONSTANT(MATH_DISALLOW_REDUCED_PRECISION_REDUCTION));
  REPRISE_BLAS_TRY(SetStream, handle.native, static_cast<NativeStream>(context.stream));
  REPRISE_BLAS_TRY(SetWorkspace, handle.native, context.scratch, kWorkspaceBytes);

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
    REPRISE_BLAS_TRY(
        GemmEx, handle.native, REPRISE_BLAS_CONSTANT(OP_T), REPRISE_BLAS_CONSTANT(OP_N), outputs,
        rows, inputs, &one, params.weight, BlasType(params.dtype), inputs, x,
        BlasType(params.dtype), rows > 1 ? static_cast<int>(params.x.stride) : inputs, &zero, y,
        BlasType(params.y_dtype), rows > 1 ? static_cast<int>(params.y.stride) : outputs,
        REPRISE_BLAS_CONSTANT(COMPUTE_32F), REPRISE_BLAS_CONSTANT(GEMM_DEFAULT));
  }
  return {};
}

}  // namespace

void AddMatmul(backend::KernelTable& table) {
  table.matmul = {
      &LaunchMatmul,
      [](const backend::MatmulParams& params, const DeviceProperties&) {
        return params.rows <= INT_MAX && params.inputs <= INT_MAX && params.outputs <= INT_MAX;
      },
      [](const backend::MatmulParams&, const DeviceProperties&) { return kWorkspaceBytes; }};
}

}  // namespace reprise::gpu
