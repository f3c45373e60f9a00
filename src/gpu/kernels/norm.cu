// RMS norm and layer norm.
#include <algorithm>
#include <climits>
#include <cstdint>

#include "gpu/kernels/elements.h"
#include "gpu/kernels/reduce.h"
#include "gpu/portable_kernels.h"

namespace reprise::gpu {
namespace {

template <class T>
__global__ __launch_bounds__(kMaxBlockThreads) void NormRows(const backend::NormParams params) {
  const auto* const gain = static_cast<const T*>(params.norm.weight);
  const auto* const bias = static_cast<const T*>(params.norm.bias);
  const auto count = static_cast<float>(params.width);
  for (int64_t row = blockIdx.x; row < params.rows; row += gridDim.x) {
    const T* const x = static_cast<const T*>(params.x.data) + row * params.x.stride;
    T* const y = static_cast<T*>(params.y.data) + row * params.y.stride;
    float mean = 0;
    if (params.norm.kind == ops::NormKind::kLayer) {
      for (int64_t i = threadIdx.x; i < params.width; i += blockDim.x) mean += ToFloat(x[i]);
      mean = BlockReduce(mean) / count;
    }
    float squares = 0;
    for (int64_t i = threadIdx.x; i < params.width; i += blockDim.x) {
      const float centred = ToFloat(x[i]) - mean;
      squares = fmaf(centred, centred, squares);
    }
    const float scale = rsqrtf(BlockReduce(squares) / count + params.norm.epsilon);
    for (int64_t i = threadIdx.x; i < params.width; i += blockDim.x) {
      y[i] = FromFloat<T>((ToFloat(x[i]) - mean) * scale *
                              (ToFloat(gain[i]) + params.norm.weight_offset) +
                          (bias == nullptr ? 0 : ToFloat(bias[i])));
    }
  }
}

}  // namespace

backend::Result LaunchNorm(const backend::NormParams& params,
                           const backend::KernelContext& context) {
  const auto kernel =
      VisitFloatType(params.dtype, [](auto element) { return &NormRows<decltype(element)>; });
  return Launch(kernel, GridFor(params.rows), RowThreads(params.width), context.stream, params);
}

}  // namespace reprise::gpu
