// Softmax, plain and masked. The rules for all operators are in reprise/ops.h.
#ifndef REPRISE_OPS_SOFTMAX_H_
#define REPRISE_OPS_SOFTMAX_H_

#include "reprise/status.h"
#include "reprise/stream.h"
#include "reprise/tensor.h"

namespace reprise::ops {

struct SoftmaxOptions {
  float scale = 1;
  // Optional, with any strides, and broadcast to x's shape. If it is f32 or of x's dtype, it is
  // added after the scale. If it is i32, an element is hidden where the mask is 0.
  TensorView mask = {};
  // With x as [..., queries, keys], hides the keys after query + keys - queries: the last query
  // sees every key.
  bool causal = false;
};

// y = softmax(scale * x + mask) along the last axis, which is contiguous and of any width. The
// other axes have any strides, and y may be x itself.
//
// A hidden element counts as -infinity, whatever x holds there. A row with nothing above -infinity
// gives zeros. A row with NaN or +infinity that is not hidden gives NaN throughout.
absl::Status Softmax(StreamView stream, const TensorView& y, const TensorView& x,
                     const SoftmaxOptions& options = {},
                     SourceLocation where = SourceLocation::Current());

}  // namespace reprise::ops

#endif  // REPRISE_OPS_SOFTMAX_H_
