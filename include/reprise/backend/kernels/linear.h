// The kernels behind Linear.
#ifndef REPRISE_BACKEND_KERNELS_LINEAR_H_
#define REPRISE_BACKEND_KERNELS_LINEAR_H_

#include <cstdint>

#include "reprise/backend/kernels/common.h"

namespace reprise::backend {

// y = x * weight^T, with `weight` [outputs, inputs] contiguous and 256-byte aligned.
struct MatmulParams {
  DType dtype;    // Of x and weight, and of any norm weight, bias and residual.
  DType y_dtype;  // `dtype` or kF32.
  int64_t rows, inputs, outputs;
  Rows x;
  const void* weight;
  Rows y;
};

// y[j] = activation(s[j] + bias[j]) * (gated ? s[n + j] + bias[n + j] : 1) + residual[j], where n
// is y's width: a gated product has 2n sums s.
struct EpilogueSpec {
  ops::Activation activation = ops::Activation::kNone;
  bool gated = false;
  const void* bias = nullptr;  // May be null.
  Rows residual;               // May be null, or the same rows as y.
};

struct EpilogueParams {
  DType dtype, y_dtype;
  int64_t rows, width;  // Of y.
  const float* sums;    // Contiguous.
  Rows y;
  EpilogueSpec epilogue;
};

struct LinearParams {
  MatmulParams matmul;  // With a gate, y has outputs / 2 columns.
  NormSpec norm;
  EpilogueSpec epilogue;
};

struct LinearKernels {
  // The operator takes the first of these two that accepts. Failing that it runs the norm and asks
  // them again, and failing that it runs matmul and epilogue.
  Kernel<LinearParams> linear;
  Kernel<LinearParams> wide_linear;
  Kernel<MatmulParams> matmul;
  Kernel<EpilogueParams> epilogue;
};

}  // namespace reprise::backend

#endif  // REPRISE_BACKEND_KERNELS_LINEAR_H_
