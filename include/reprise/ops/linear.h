// A matrix product with its neighbours fused in. The rules for all operators are in reprise/ops.h.
#ifndef REPRISE_OPS_LINEAR_H_
#define REPRISE_OPS_LINEAR_H_

#include "reprise/ops/norm.h"
#include "reprise/ops/types.h"
#include "reprise/ops/weight.h"
#include "reprise/status.h"
#include "reprise/stream.h"
#include "reprise/tensor.h"

namespace reprise::ops {

// An optional Weight may be null or absent.
struct LinearOptions {
  NormArgs norm;                 // Applied to x first.
  const Weight* bias = nullptr;  // [outputs]
  Activation activation = Activation::kNone;
  // The weight's first half gives the gate, which takes the activation, and its second half the
  // values that the gate multiplies. y then has outputs / 2 columns.
  bool gated = false;
  TensorView residual;  // Added last. It has y's shape and x's dtype, and may be y itself.
};

// y = activation(norm(x) * weight^T + bias) + residual, for x [rows, inputs] and weight
// [outputs, inputs]. y has x's dtype or f32. The rows of x must not overlap, as a broadcast's do.
absl::Status Linear(StreamView stream, const TensorView& y, const TensorView& x,
                    const Weight& weight, const LinearOptions& options = {},
                    SourceLocation where = SourceLocation::Current());

}  // namespace reprise::ops

#endif  // REPRISE_OPS_LINEAR_H_
