// Matrix products: the vendor's BLAS where it takes them, and otherwise the portable kernel.
#include <cfloat>
#include <climits>
#include <cstdint>

#include "gpu/portable_kernels.h"
#include "gpu/tiled_matmul.h"

#if REPRISE_GPU_BLAS != 0
#include "gpu_quirks.h"
#if REPRISE_GPU_PROVEN
#include "gpu/blas_workspace.h"
#else
#include "gpu/blas_pool.h"
#endif
#endif

namespace reprise::gpu {
namespace {

#if REPRISE_GPU_BLAS == 0

constexpr backend::CaptureSetUp kBlasCaptureSetUp;
constexpr auto LaunchGemm = &LaunchTiledMatmul;  // NOLINT(readability-identifier-naming)
size_t GemmScratch(const backend::GemmParams& /*p*/, const DeviceProperties& /*device*/) {
  return 0;
}

#else

// Below this many multiplications, a call for each of a batch costs more than the portable kernel.
constexpr float kLeastWorkOfACall = 1 << 21;

bool SuitsBlas(const backend::GemmParams& p, const DeviceProperties& device) {
  const float work = static_cast<float>(p.m * p.n) * static_cast<float>(p.k);
  return FitsBlas(p) && (p.dtype != DType::kBf16 || device.Supports(Feature::kBf16)) &&
         (p.batch == 1 || kBlasTakesBatches || work >= kLeastWorkOfACall);
}

// A library that cannot be told to keep partial sums in f32 is given an f32 output.
bool SumsInScratch(const backend::GemmParams& p) {
  return p.hide_c || (REPRISE_GPU_BLAS_WIDE_SUMS == 0 && p.c_dtype != DType::kF32);
}

size_t GemmScratch(const backend::GemmParams& p, const DeviceProperties& device) {
  if (!SuitsBlas(p, device)) return 0;
  const auto sums = static_cast<size_t>(SumsInScratch(p) ? p.batch * p.m * p.n : 0);
  return BlasWorkspaceBytes(p) + sums * sizeof(float);
}

backend::Result LaunchBlas(const backend::GemmParams& p, const backend::KernelContext& context) {
  backend::GemmParams wide = p;
  if (!SumsInScratch(p)) {
    // With a beta of exactly 1, cuBLAS may round the product to 16 bits and then add it to c. The
    // next f32 keeps that sum in f32, and is off by no more than its rounding.
    if (p.beta == 1 && p.c_dtype != DType::kF32) wide.beta += FLT_EPSILON;
    return MultiplyWithBlas(wide, context);
  }
  wide.c_dtype = DType::kF32;
  wide.c = {static_cast<char*>(context.scratch) + BlasWorkspaceBytes(p), p.n, 1, p.m * p.n};
  wide.alpha = 1;
  wide.beta = 0;
  REPRISE_GPU_TRY(MultiplyWithBlas(wide, context));
  return LaunchStoreSums(p, static_cast<const float*>(wide.c.data), context);
}

backend::Result LaunchGemm(const backend::GemmParams& p, const backend::KernelContext& context) {
  if (SuitsBlas(p, *context.properties)) {
    // Which types and shapes a library implements shows only when it is asked.
    const backend::Result result = LaunchBlas(p, context);
    if (result.code != Code::kUnsupported) return result;
  }
  return LaunchTiledMatmul(p, context);
}

#endif

#ifdef REPRISE_HAVE_INT8_BLAS

// cuBLAS wants i8 addresses, strides and lengths to be multiples of this, and outputs too.
constexpr int64_t kInt8Step = 4;

bool SuitsInt8Blas(const backend::MatmulParams& p, const DeviceProperties& /*device*/) {
  const uintptr_t bits =
      reinterpret_cast<uintptr_t>(p.x.data) | p.inputs | (p.rows > 1 ? p.x.stride : 0);
  return bits % kInt8Step == 0 && p.outputs >= kInt8Step && p.y.stride <= INT_MAX &&
         FitsBlas(backend::AsGemm(p));
}

backend::Result LaunchInt8Blas(const backend::MatmulParams& p,
                               const backend::KernelContext& context) {
  const auto multiply = [&](int64_t first, int64_t outputs) {
    backend::GemmParams part = backend::AsGemm(p);
    part.n = outputs;
    part.b = part.b.From(first * p.inputs, p.dtype);
    part.c = part.c.From(first, p.y_dtype);
    return MultiplyWithBlas(part, context);
  };
  backend::Result result = multiply(0, p.outputs / kInt8Step * kInt8Step);
  // The last few overlap the others, and write the same sums there.
  if (result.ok() && p.outputs % kInt8Step != 0) {
    result = multiply(p.outputs - kInt8Step, kInt8Step);
  }
  return result.code == Code::kUnsupported ? LaunchTiledInt8Matmul(p, context) : result;
}

size_t Int8BlasScratch(const backend::MatmulParams& p, const DeviceProperties& /*device*/) {
  return BlasWorkspaceBytes(backend::AsGemm(p));
}

#endif

}  // namespace

void AddMatmul(backend::Kernels& kernels) {
  const auto launch = [](const backend::MatmulParams& p, const backend::KernelContext& context) {
    return LaunchGemm(backend::AsGemm(p), context);
  };
  const auto scratch = [](const backend::MatmulParams& p, const DeviceProperties& device) {
    return GemmScratch(backend::AsGemm(p), device);
  };
  kernels.portable.gemm = {LaunchGemm, nullptr, &GemmScratch};
  kernels.portable.matmul = {launch, nullptr, scratch};
#ifdef REPRISE_HAVE_INT8_BLAS
  kernels.tuned.int8_matmul = {&LaunchInt8Blas, &SuitsInt8Blas, &Int8BlasScratch};
#endif
  kernels.capture = kBlasCaptureSetUp;
}

}  // namespace reprise::gpu
