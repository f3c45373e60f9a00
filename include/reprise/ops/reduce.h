// Reductions along an axis. The rules for all operators are in reprise/ops.h.
#ifndef REPRISE_OPS_REDUCE_H_
#define REPRISE_OPS_REDUCE_H_

#include <climits>

#include "reprise/status.h"
#include "reprise/stream.h"
#include "reprise/tensor.h"

namespace reprise::ops {

inline constexpr int kAllAxes = INT_MIN;

// Each reduces `axis` of x, which counts from the end if negative, or kAllAxes. y has x's shape,
// with the reduced axes either left out or of size 1. Both have any strides. Except for ArgMax, y
// is f32 or of x's dtype.

// The sum of no elements is 0, and their mean is NaN.
absl::Status Sum(StreamView stream, const TensorView& y, const TensorView& x, int axis,
                 SourceLocation where = SourceLocation::Current());
absl::Status Mean(StreamView stream, const TensorView& y, const TensorView& x, int axis,
                  SourceLocation where = SourceLocation::Current());

// NaN counts as the largest value, and -0 as 0. An empty axis is an error.
absl::Status Max(StreamView stream, const TensorView& y, const TensorView& x, int axis,
                 SourceLocation where = SourceLocation::Current());
// The lowest index of that value, in an i32 y. With kAllAxes it counts in row-major order.
absl::Status ArgMax(StreamView stream, const TensorView& y, const TensorView& x, int axis,
                    SourceLocation where = SourceLocation::Current());

}  // namespace reprise::ops

#endif  // REPRISE_OPS_REDUCE_H_
