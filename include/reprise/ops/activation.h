// SiLU and GELU. The rules for all operators are in reprise/ops.h.
#ifndef REPRISE_OPS_ACTIVATION_H_
#define REPRISE_OPS_ACTIVATION_H_

#include "reprise/ops/types.h"
#include "reprise/status.h"
#include "reprise/stream.h"
#include "reprise/tensor.h"

namespace reprise::ops {

// y = activation(x), computed in f32 and rounded once:
//   kSilu:     x / (1 + exp(-x))
//   kGeluTanh: x * (1 + tanh(sqrt(2 / pi) * (x + 0.044715 * x^3))) / 2
//   kGeluErf:  x * (1 + erf(x / sqrt(2))) / 2
// Kernels approximate exp and erf, the latter to within 1.5e-7.
// Tensors have any rank and strides, and inputs are broadcast to y's shape. y may be x itself.
absl::Status Activate(StreamView stream, const TensorView& y, const TensorView& x,
                      Activation activation, SourceLocation where = SourceLocation::Current());

// y = activation(gate) * value, by the same rules. The two may be slices of one projection, and y
// may be either.
absl::Status ActivateGated(StreamView stream, const TensorView& y, const TensorView& gate,
                           const TensorView& value, Activation activation,
                           SourceLocation where = SourceLocation::Current());

}  // namespace reprise::ops

#endif  // REPRISE_OPS_ACTIVATION_H_
