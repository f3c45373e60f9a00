// What follows a matrix product, shared by the fused and the separate kernel.
#ifndef REPRISE_GPU_KERNELS_EPILOGUE_H_
#define REPRISE_GPU_KERNELS_EPILOGUE_H_

#include "gpu/kernels/elements.h"
#include "reprise/backend/kernel_math.h"
#include "reprise/backend/kernels.h"

namespace reprise::gpu {

// x times the normal distribution at x, by Abramowitz and Stegun's 7.1.26. Its error in
// erf, 1.5e-7, is about f32's own.
__device__ __forceinline__ float TimesNormalShare(float x) {
  const float t = __fdividef(1.0F, fmaf(0.2316418883F, fabsf(x), 1.0F));
  const float series =
      t * (0.127414796F +
           t * (-0.142248368F + t * (0.7107068705F + t * (-0.7265760135F + t * 0.5307027145F))));
  const float tail = series * __expf(-0.5F * x * x);
  return x * (x < 0 ? tail : 1.0F - tail);
}

// backend::Activate, with one branch for all and the device's quick exponential.
template <int kCount>
__device__ __forceinline__ void ActivateAll(ops::Activation activation, float (&values)[kCount]) {
  const auto apply = [&](const auto& function) {
#pragma unroll
    for (float& value : values) value = function(value);
  };
  if (activation == ops::Activation::kSilu) {
    apply([](float x) { return TimesSigmoid(x, x); });
  } else if (activation == ops::Activation::kGeluTanh) {
    apply([](float x) { return TimesSigmoid(x, x * fmaf(0.0713548163F, x * x, 1.5957691216F)); });
  } else if (activation == ops::Activation::kGeluErf) {
    apply([](float x) { return TimesNormalShare(x); });
  }
}

// The terms of one output, loaded apart from their use so that a kernel can fetch them early. They
// keep their own type until then, because converting one would wait for its load.
template <class T>
struct Epilogue {
  __device__ void LoadBias(const backend::EpilogueSpec& spec, int64_t column, int64_t width) {
    if (spec.bias == nullptr) return;
    bias = static_cast<const T*>(spec.bias)[column];
    if (spec.gated) value_bias = static_cast<const T*>(spec.bias)[width + column];
  }

  __device__ void LoadResidual(const backend::EpilogueSpec& spec, int64_t row, int64_t column) {
    if (spec.residual.data == nullptr) return;
    residual = static_cast<const T*>(spec.residual.data)[row * spec.residual.stride + column];
  }

  // `value_sum` counts only with a gate.
  __device__ void Store(const backend::EpilogueSpec& spec, float sum, float value_sum,
                        DType y_dtype, void* y, int64_t index) const {
    float activated[] = {sum + ToFloat(bias)};
    ActivateAll(spec.activation, activated);
    float result = activated[0];
    if (spec.gated) result *= value_sum + ToFloat(value_bias);
    result += ToFloat(residual);
    if (y_dtype == DType::kF32) {
      static_cast<float*>(y)[index] = result;
    } else {
      static_cast<T*>(y)[index] = FromFloat<T>(result);
    }
  }

  T bias = FromFloat<T>(0);
  T value_bias = FromFloat<T>(0);
  T residual = FromFloat<T>(0);
};

}  // namespace reprise::gpu

#endif  // REPRISE_GPU_KERNELS_EPILOGUE_H_
