// Kernels that normalise, combine, copy or reduce tensors.
#ifndef REPRISE_BACKEND_KERNELS_TENSOR_H_
#define REPRISE_BACKEND_KERNELS_TENSOR_H_

#include <cstdint>

#include "reprise/backend/kernels/common.h"

namespace reprise::backend {

struct NormParams {
  DType dtype;
  int64_t rows, width;
  Rows x, y;  // May be the same rows.
  NormSpec norm;
};

struct StridedMatrix {
  void* data;
  DType dtype;
  int64_t row_stride, column_stride;
};

struct ConvertParams {
  int64_t rows, columns;
  StridedMatrix src, dst;  // Both hold floating-point types.
};

struct TensorKernels {
  Kernel<NormParams> norm;
  Kernel<ConvertParams> convert;
};

}  // namespace reprise::backend

#endif  // REPRISE_BACKEND_KERNELS_TENSOR_H_
