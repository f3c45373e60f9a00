// Products of any two matrices. The rules for all operators are in reprise/ops.h.
#ifndef REPRISE_OPS_GEMM_H_
#define REPRISE_OPS_GEMM_H_

#include "reprise/status.h"
#include "reprise/stream.h"
#include "reprise/tensor.h"

namespace reprise::ops {

struct MatmulOptions {
  float alpha = 1;  // With 0, a and b are not read.
  float beta = 0;   // With 0, c is not read.
};

// c = alpha * a * b + beta * c, for a [..., m, k], b [..., k, n] and c [..., m, n]. The leading
// axes are batches, and those of a and b broadcast to c's as in NumPy. c has a's dtype or f32.
//
// a and b may have any strides, so TensorView::Transpose gives a transposed operand. Either the
// rows or the columns of c must be contiguous.
absl::Status Matmul(StreamView stream, const TensorView& c, const TensorView& a,
                    const TensorView& b, const MatmulOptions& options = {},
                    SourceLocation where = SourceLocation::Current());

}  // namespace reprise::ops

#endif  // REPRISE_OPS_GEMM_H_
