// The kernels of reprise/ops/int8.h. See reprise/backend/kernels.h.
#ifndef REPRISE_BACKEND_KERNELS_INT8_H_
#define REPRISE_BACKEND_KERNELS_INT8_H_

#include <cmath>
#include <cstdint>

#include "reprise/backend/kernels/common.h"
#include "reprise/backend/kernels/linear.h"
#include "reprise/host_device.h"

namespace reprise::backend {

inline constexpr float kLargestInt8Code = 127;
inline constexpr float kLeastInt8Scale = 0x1p-126F;
// A sum with this is rounded to an integer, which its lowest bits then hold.
inline constexpr float kRoundingShift = 0x1.8p23F;

// Of a row whose largest magnitude is finite.
REPRISE_HOST_DEVICE inline float Int8Scale(float largest, float static_scale) {
  return static_scale != 0 ? static_scale : fmaxf(largest / kLargestInt8Code, kLeastInt8Scale);
}

struct QuantiseParams {
  DType dtype;
  int64_t rows, width;
  Rows x, codes;
  float* scales;
  Rows residual = {}, sum = {};  // `sum` is absent if the residual is.
  NormSpec norm = {};
  const float* smoothing = nullptr;
  float static_scale = 0;
};

// Each may be null.
struct ScalingSpec {
  const float* row_scales = nullptr;  // The kernel before may have written them.
  const float* column_scales = nullptr;
  const void* bias = nullptr;
};

struct DequantiseParams {
  DType dtype, y_dtype;
  int64_t rows, width;
  Rows x, y;
  ScalingSpec scaling = {};
};

struct Int8LinearParams {
  MatmulParams matmul;  // Its dtype is i8. With an i32 y there is no scaling.
  ScalingSpec scaling = {};
};

struct Int8Kernels {
  Kernel<QuantiseParams> quantise;
  Kernel<DequantiseParams> dequantise;
  // Where it is absent or declines, the operator runs int8_matmul, whose y is i32, and dequantise.
  Kernel<Int8LinearParams> int8_linear;
  Kernel<MatmulParams> int8_matmul;
};

}  // namespace reprise::backend

#endif  // REPRISE_BACKEND_KERNELS_INT8_H_
