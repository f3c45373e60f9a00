// Matrix products: the vendor's BLAS where it takes them, and otherwise the portable kernel.
#include <cfloat>
#include <climits>
#include <cstdint>

#include "gpu/portable_kernels.h"
#include "gpu/tiled_matmul.h"
#include "reprise/backend/rounding.h"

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

// cuBLAS wants the outputs to be a multiple of this. A kernel makes the last few.
constexpr int64_t kInt8Step = 4;

// The product as cuBLAS is given it. Its quick kernels want rows of whole aligned vectors, so
// others are first copied to scratch, after its workspace.
struct PaddedInt8Product {
  explicit PaddedInt8Product(const backend::MatmulParams& p) : params(p) {
    constexpr int64_t kVector = 16;
    constexpr int64_t kLine = 128;  // Whole cache lines are quicker still.
    const bool ragged = (reinterpret_cast<uintptr_t>(p.weight) | p.inputs) % kVector != 0;
    const uintptr_t x_bits = reinterpret_cast<uintptr_t>(p.x.data) | (p.rows > 1 ? p.x.stride : 0);
    if (ragged) {
      params.inputs = RoundUp(p.inputs, kLine);
      weight_bytes = p.outputs * params.inputs;
    }
    if (ragged || x_bits % kVector != 0) {
      params.x.stride = params.inputs;
      x_bytes = p.rows * params.inputs;
    }
    workspace_bytes = BlasWorkspaceBytes(backend::AsGemm(params));
  }

  backend::MatmulParams params;
  size_t workspace_bytes = 0, weight_bytes = 0, x_bytes = 0;
};

bool SuitsInt8Blas(const backend::MatmulParams& p, const DeviceProperties& /*device*/) {
  return p.y.stride <= INT_MAX && FitsBlas(backend::AsGemm(PaddedInt8Product(p).params));
}

backend::Result LaunchInt8Blas(const backend::MatmulParams& given,
                               const backend::KernelContext& context) {
  const PaddedInt8Product padded(given);
  backend::MatmulParams p = padded.params;
  char* const copies = static_cast<char*>(context.scratch) + padded.workspace_bytes;
  if (padded.weight_bytes > 0) {
    p.weight = copies;
    REPRISE_GPU_TRY(LaunchPadInt8Rows({copies, p.inputs},
                                      {const_cast<void*>(given.weight), given.inputs}, p.outputs,
                                      given.inputs, context));
  }
  if (padded.x_bytes > 0) {
    p.x.data = copies + padded.weight_bytes;
    REPRISE_GPU_TRY(LaunchPadInt8Rows(p.x, given.x, p.rows, given.inputs, context));
  }
  backend::MatmulParams most = p;
  most.outputs = p.outputs / kInt8Step * kInt8Step;
  const backend::Result result =
      most.outputs == 0 ? backend::Result{} : MultiplyWithBlas(backend::AsGemm(most), context);
  if (result.code == Code::kUnsupported) return LaunchTiledInt8Matmul(p, context);
  if (!result.ok() || most.outputs == p.outputs) return result;
  p.outputs -= most.outputs;
  p.weight = static_cast<const int8_t*>(p.weight) + most.outputs * p.inputs;
  p.y.data = static_cast<int32_t*>(p.y.data) + most.outputs;
  return LaunchNarrowInt8Matmul(p, context);
}

size_t Int8BlasScratch(const backend::MatmulParams& p, const DeviceProperties& /*device*/) {
  const PaddedInt8Product padded(p);
  return padded.workspace_bytes + padded.weight_bytes + padded.x_bytes;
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
