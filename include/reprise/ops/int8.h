// Activations and products in eight bits, as in SmoothQuant. The rules for all operators are in
// reprise/ops.h.
#ifndef REPRISE_OPS_INT8_H_
#define REPRISE_OPS_INT8_H_

#include <cstdint>

#include "reprise/ops/norm.h"
#include "reprise/ops/weight.h"
#include "reprise/status.h"
#include "reprise/stream.h"
#include "reprise/tensor.h"

namespace reprise::ops {

// Steps that come before the rounding, in this order. Each is optional.
struct QuantiseOptions {
  // Added to x, and rounded to its dtype as in AddNorm. `sum` may take the result, and may be x or
  // the residual itself.
  TensorView residual = {}, sum = {};
  NormArgs norm = {};                 // Its result stays in f32.
  const Weight* smoothing = nullptr;  // f32 [width]: multiplies each column.
  // The scale of every row, from 2^-126 to 2^126. With 0, each row's is its largest magnitude over
  // 127, and at least 2^-126.
  float static_scale = 0;
};

// Writes i8 codes [rows, width] and f32 scales [rows], whose product is near x. A code is the value
// over its scale, rounded to the nearest even integer and clamped to -127 and 127. A row that holds
// NaN or infinity gets codes of zero and a scale of NaN.
absl::Status Quantise(StreamView stream, const TensorView& codes, const TensorView& scales,
                      const TensorView& x, const QuantiseOptions& options = {},
                      SourceLocation where = SourceLocation::Current());

// What turns integers into floats: y[r][c] = integer * row_scales[r] * column_scales[c] + bias[c].
// Each is optional.
struct Int8Scaling {
  TensorView row_scales = {};             // f32 [rows]
  const Weight* column_scales = nullptr;  // f32 [columns]
  const Weight* bias = nullptr;           // [columns], of y's dtype.
};

// Scales x [rows, columns], which is i8 or i32, into a floating-point y of its shape.
absl::Status Dequantise(StreamView stream, const TensorView& y, const TensorView& x,
                        const Int8Scaling& scaling,
                        SourceLocation where = SourceLocation::Current());

// With more inputs, a sum could overflow.
inline constexpr int64_t kMostInt8Inputs = (1 << 17) - 1;

// y = Dequantise(x * weight^T), for i8 x [rows, inputs] and an i8 weight [outputs, inputs]. The
// sums are exact. An i32 y takes them as they are, and no scaling. The rows of x must not overlap.
absl::Status Int8Linear(StreamView stream, const TensorView& y, const TensorView& x,
                        const Weight& weight, const Int8Scaling& scaling = {},
                        SourceLocation where = SourceLocation::Current());

}  // namespace reprise::ops

#endif  // REPRISE_OPS_INT8_H_
