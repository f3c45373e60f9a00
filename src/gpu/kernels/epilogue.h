// What follows a matrix product, shared by the fused and the separate kernel.
#ifndef REPRISE_GPU_KERNELS_EPILOGUE_H_
#define REPRISE_GPU_KERNELS_EPILOGUE_H_

#include "gpu/kernels/elements.h"
#include "reprise/backend/kernel_math.h"
#include "reprise/backend/kernels.h"

namespace reprise::gpu {

// The terms of one output, loaded apart from their use so that a kernel can fetch them early.
struct Epilogue {
  __device__ void LoadBias(const backend::EpilogueSpec& spec, DType dtype, int64_t column,
                           int64_t width) {
    if (spec.bias == nullptr) return;
    bias = LoadAs(dtype, spec.bias, column);
    if (spec.gated) value_bias = LoadAs(dtype, spec.bias, width + column);
  }

  __device__ void LoadResidual(const backend::EpilogueSpec& spec, DType dtype, int64_t row,
                               int64_t column) {
    if (spec.residual.data == nullptr) return;
    residual = LoadAs(dtype, spec.residual.data, row * spec.residual.stride + column);
  }

  // `value_sum` counts only with a gate.
  __device__ float Apply(const backend::EpilogueSpec& spec, float sum, float value_sum) const {
    const float activated = backend::Activate(spec.activation, sum + bias);
    return (spec.gated ? activated * (value_sum + value_bias) : activated) + residual;
  }

  float bias = 0;
  float value_bias = 0;
  float residual = 0;
};

}  // namespace reprise::gpu

#endif  // REPRISE_GPU_KERNELS_EPILOGUE_H_
