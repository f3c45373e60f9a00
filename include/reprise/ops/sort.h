// Ranking the elements of each row. The rules for all operators are in reprise/ops.h.
//
// As in PyTorch, every NaN is above +infinity, and the two zeros are equal. Equal elements come in
// the order of their indices, in either direction. A row has at most 2^30 elements.
#ifndef REPRISE_OPS_SORT_H_
#define REPRISE_OPS_SORT_H_

#include "reprise/ops/types.h"
#include "reprise/status.h"
#include "reprise/stream.h"
#include "reprise/tensor.h"

namespace reprise::ops {

// The first k elements of each row of x [rows, width] in `order`: by default the largest, largest
// first. `values` is [rows, k] in x's dtype, and may be absent. `indices` is i32 [rows, k], for any
// k up to the width.
absl::Status TopK(StreamView stream, const TensorView& values, const TensorView& indices,
                  const TensorView& x, SortOrder order = SortOrder::kDescending,
                  SourceLocation where = SourceLocation::Current());

// The indices that sort each row of x [rows, width], as i32 of the same shape.
absl::Status Argsort(StreamView stream, const TensorView& indices, const TensorView& x,
                     SortOrder order = SortOrder::kAscending,
                     SourceLocation where = SourceLocation::Current());

}  // namespace reprise::ops

#endif  // REPRISE_OPS_SORT_H_
