// RMS, layer and group norm. The rules for all operators are in reprise/ops.h.
#ifndef REPRISE_OPS_NORM_H_
#define REPRISE_OPS_NORM_H_

#include <cstdint>

#include "reprise/ops/types.h"
#include "reprise/ops/weight.h"
#include "reprise/status.h"
#include "reprise/stream.h"
#include "reprise/tensor.h"

namespace reprise::ops {

// kRms:   x / sqrt(mean(x^2) + epsilon) * weight
// kLayer: (x - mean(x)) / sqrt(variance(x) + epsilon) * weight + bias
struct NormArgs {
  NormKind kind = NormKind::kNone;
  const Weight* weight = nullptr;  // [width]
  const Weight* bias = nullptr;    // [width]; optional, and for kLayer only.
  float epsilon = 1e-5F;
  float weight_offset = 0;  // Added to the weight in f32: 1 for models that store it minus one.
};

// Normalises each row of x [rows, width] into y, which may be x itself.
absl::Status Norm(StreamView stream, const TensorView& y, const TensorView& x, const NormArgs& norm,
                  SourceLocation where = SourceLocation::Current());

inline absl::Status RmsNorm(StreamView stream, const TensorView& y, const TensorView& x,
                            const Weight& weight, float epsilon,
                            SourceLocation where = SourceLocation::Current()) {
  return Norm(stream, y, x, {NormKind::kRms, &weight, nullptr, epsilon}, where);
}

// sum = x + residual, and y = Norm(sum), in one pass over [rows, width]. The sum is rounded to the
// dtype before it is normalised, as by separate calls. `sum` may be absent. Each output may be x or
// residual itself, but they must not be each other.
absl::Status AddNorm(StreamView stream, const TensorView& y, const TensorView& sum,
                     const TensorView& x, const TensorView& residual, const NormArgs& norm,
                     SourceLocation where = SourceLocation::Current());

// Divides the channels of x [batch, channels, ...] into `groups` equal runs, and normalises each
// run of each sample as one row. The weight and bias are [channels]. kLayer is the usual group
// norm. Each sample of x and y must be contiguous, and y may be x itself.
absl::Status GroupNorm(StreamView stream, const TensorView& y, const TensorView& x, int64_t groups,
                       const NormArgs& norm, SourceLocation where = SourceLocation::Current());

}  // namespace reprise::ops

#endif  // REPRISE_OPS_NORM_H_
