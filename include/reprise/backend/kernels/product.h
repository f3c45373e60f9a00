// The kernels behind Matmul and Conv2d.
#ifndef REPRISE_BACKEND_KERNELS_PRODUCT_H_
#define REPRISE_BACKEND_KERNELS_PRODUCT_H_

#include <cstdint>

#include "reprise/backend/kernels/common.h"
#include "reprise/backend/kernels/linear.h"

namespace reprise::backend {

struct MatrixBatch {
  MatrixBatch Transposed() const { return {data, column_stride, row_stride, batch_stride}; }
  // The matrices that start so many elements further on.
  MatrixBatch From(int64_t offset, DType dtype) const {
    return {static_cast<char*>(data) + offset * static_cast<int64_t>(SizeOf(dtype)), row_stride,
            column_stride, batch_stride};
  }

  void* data;
  int64_t row_stride, column_stride, batch_stride;
};

// c = alpha * a * b + beta * c, for each of a batch of a [m, k], b [k, n] and c [m, n]. k may be 0.
struct GemmParams {
  DType dtype;    // Of a and b.
  DType c_dtype;  // `dtype` or kF32.
  int64_t batch, m, n, k;
  MatrixBatch a, b;
  MatrixBatch c;  // Its column stride is 1.
  float alpha = 1;
  float beta = 0;  // With 0, c is not read.
  // A vendor's library must write to contiguous scratch, and never sees c's strides.
  bool hide_c = false;
};

inline GemmParams AsGemm(const MatmulParams& p) {
  const MatrixBatch x = {p.x.data, p.x.stride, 1, 0};
  const MatrixBatch weight = {const_cast<void*>(p.weight), 1, p.inputs, 0};
  const MatrixBatch y = {p.y.data, p.y.stride, 1, 0};
  return {p.dtype, p.y_dtype, 1, p.rows, p.outputs, p.inputs, x, weight, y};
}

// One spatial axis of a convolution.
struct ConvAxis {
  int64_t size, x_stride;  // Of x.
  int64_t taps, stride, padding, dilation;
};

// Readies a convolution at `count` consecutive pixels of y, from `first`, for a matrix product:
// patches[image][channel][tap down][tap across][i] is the element of x that the tap meets at pixel
// first + i, or 0 in the padding. With a bias, it also sets those pixels of y to it.
struct UnfoldParams {
  DType dtype;
  int64_t images, channels, outputs;
  const void* x;
  int64_t image_stride, channel_stride;
  ConvAxis down, across;
  int64_t y_width, first, count;
  Rows patches;
  const void* bias;  // May be null.
  MatrixBatch y;     // For each image, [outputs, count].
};

struct ProductKernels {
  Kernel<GemmParams> gemm;
  Kernel<UnfoldParams> unfold;
};

}  // namespace reprise::backend

#endif  // REPRISE_BACKEND_KERNELS_PRODUCT_H_
