// Wide matrix products: the vendor's BLAS where it takes them, and otherwise the portable kernel.
#include "gpu/portable_kernels.h"

#if REPRISE_GPU_BLAS == 0

void reprise::gpu::AddMatmul(backend::Kernels& kernels) {
  kernels.portable.matmul = {&LaunchTiledMatmul};
}

#else

#include <climits>

#include "gpu_quirks.h"
#if REPRISE_GPU_PROVEN
#include "gpu/blas_workspace.h"
#else
#include "gpu/blas_pool.h"
#endif

namespace reprise::gpu {
namespace {

bool SuitsBlas(const backend::MatmulParams& params, const DeviceProperties& device) {
  return params.rows <= INT_MAX && params.inputs <= INT_MAX && params.outputs <= INT_MAX &&
         (params.dtype != DType::kBf16 || device.Supports(Feature::kBf16));
}

// A library that cannot be told to keep partial sums in f32 is given an f32 output.
bool NeedsF32Output(const backend::MatmulParams& params) {
  return REPRISE_GPU_BLAS_WIDE_SUMS == 0 && params.y_dtype != DType::kF32;
}

size_t MatmulScratch(const backend::MatmulParams& params, const DeviceProperties& device) {
  if (!SuitsBlas(params, device)) return 0;
  const auto sums = static_cast<size_t>(NeedsF32Output(params) ? params.rows * params.outputs : 0);
  return kBlasWorkspaceBytes + sums * sizeof(float);
}

backend::Result LaunchBlas(const backend::MatmulParams& params,
                           const backend::KernelContext& context) {
  if (!NeedsF32Output(params)) return MultiplyWithBlas(params, context);
  backend::MatmulParams wide = params;
  wide.y_dtype = DType::kF32;
  wide.y = {static_cast<char*>(context.scratch) + kBlasWorkspaceBytes, params.outputs};
  REPRISE_GPU_TRY(MultiplyWithBlas(wide, context));
  return LaunchConvert({params.rows,
                        params.outputs,
                        {wide.y.data, DType::kF32, wide.y.stride, 1},
                        {params.y.data, params.y_dtype, params.y.stride, 1}},
                       context);
}

backend::Result LaunchMatmul(const backend::MatmulParams& params,
                             const backend::KernelContext& context) {
  if (SuitsBlas(params, *context.properties)) {
    // Which types and shapes a library implements shows only when it is asked.
    const backend::Result result = LaunchBlas(params, context);
    if (result.code != Code::kUnsupported) return result;
  }
  return LaunchTiledMatmul(params, context);
}

}  // namespace

void AddMatmul(backend::Kernels& kernels) {
  kernels.portable.matmul = {&LaunchMatmul, nullptr, &MatmulScratch};
  kernels.capture = kBlasCaptureSetUp;
}

}  // namespace reprise::gpu

#endif
