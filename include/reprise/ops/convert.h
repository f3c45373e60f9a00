// Copying with a change of dtype or layout. The rules for all operators are in reprise/ops.h.
#ifndef REPRISE_OPS_CONVERT_H_
#define REPRISE_OPS_CONVERT_H_

#include "reprise/status.h"
#include "reprise/stream.h"
#include "reprise/tensor.h"

namespace reprise::ops {

// Copies src to dst, rounding to the nearest even value; what is too large for f16 becomes
// infinity. Both are floating-point, of one shape of rank 1 or 2, with any strides: a transposed
// view transposes.
absl::Status Convert(StreamView stream, const TensorView& dst, const TensorView& src,
                     SourceLocation where = SourceLocation::Current());

}  // namespace reprise::ops

#endif  // REPRISE_OPS_CONVERT_H_
