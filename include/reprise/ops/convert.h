// Copying with a change of dtype or layout. The rules for all operators are in reprise/ops.h.
#ifndef REPRISE_OPS_CONVERT_H_
#define REPRISE_OPS_CONVERT_H_

#include "absl/types/span.h"
#include "reprise/status.h"
#include "reprise/stream.h"
#include "reprise/tensor.h"

namespace reprise::ops {

// Copies src to dst. They have one shape and any strides, so a view from Transpose, Permute or
// Broadcast transposes, permutes or repeats. Each is f32, f16, bf16 or i32:
//   to the same dtype: every bit is kept.
//   to a float: the nearest value, ties to even. What is too large becomes infinity.
//   to i32: rounded towards zero, and clamped to the range of i32. NaN becomes 0.
absl::Status Convert(StreamView stream, const TensorView& dst, const TensorView& src,
                     SourceLocation where = SourceLocation::Current());

// Copies `parts` into y, one after another along `axis`, which counts from the end if negative.
// They have y's dtype, which may be i32, its shape on the other axes, and any strides.
absl::Status Concat(StreamView stream, const TensorView& y, absl::Span<const TensorView> parts,
                    int axis, SourceLocation where = SourceLocation::Current());

}  // namespace reprise::ops

#endif  // REPRISE_OPS_CONVERT_H_
