// The kernels behind Linear.
#ifndef REPRISE_BACKEND_KERNELS_LINEAR_H_
#define REPRISE_BACKEND_KERNELS_LINEAR_H_

#include <cstdint>

#include "reprise/backend/kernels/common.h"
#include "reprise/backend/weight_formats.h"

namespace reprise::backend {

// y = x * weight^T, with `weight` [outputs, inputs] contiguous and 256-byte aligned.
struct MatmulParams {
  DType dtype;    // Of x and weight, and of any norm weight, bias and residual.
  DType y_dtype;  // `dtype` or kF32.
  int64_t rows, inputs, outputs;
  Rows x;
  const void* weight;
  Rows y;
  // Only the encoded_ kernels read it, and only for them may `weight` be null.
  EncodedWeight encoded = {};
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

// Writes both planes of `encoded` from a contiguous, 256-byte aligned matrix.
struct EncodeWeightParams {
  DType dtype;
  int64_t rows, inputs;
  const void* plain;
  EncodedWeight encoded;
  // Raised to the most that a packed row has. Those that its side words cannot hold are left out.
  int32_t* most_exceptions;
};

// Writes a contiguous matrix, in the order of columns that `encoded` gives. The kernels after it
// may treat that matrix as sealed.
struct DecodeWeightParams {
  DType dtype;
  int64_t rows, inputs;
  EncodedWeight encoded;
  void* plain;
};

struct LinearKernels {
  // Tried first for an encoded weight, and optional. It declines where a plain copy that is also
  // there would be faster. Without a plain copy, the operator then decodes into scratch.
  Kernel<LinearParams> encoded_linear;
  // The operator takes the first of these two that accepts. Failing that it runs the norm and asks
  // them again, and failing that it runs matmul and epilogue.
  Kernel<LinearParams> linear;
  Kernel<LinearParams> wide_linear;
  Kernel<MatmulParams> matmul;
  Kernel<EpilogueParams> epilogue;
  Kernel<EncodeWeightParams> encode_weight;
  Kernel<DecodeWeightParams> decode_weight;
};

}  // namespace reprise::backend

#endif  // REPRISE_BACKEND_KERNELS_LINEAR_H_
