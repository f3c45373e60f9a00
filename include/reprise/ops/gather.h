// Copying the elements that indices name. The rules for all operators are in reprise/ops.h.
#ifndef REPRISE_OPS_GATHER_H_
#define REPRISE_OPS_GATHER_H_

#include "reprise/status.h"
#include "reprise/stream.h"
#include "reprise/tensor.h"

namespace reprise::ops {

// For both operators: x and y have one dtype, which may be i32, and one rank. `indices` is i32.
// All have any strides. `axis` counts from the end if negative. An index that is negative or past
// the end gives NaN, or -1 in i32, and reads nothing.

// y[..., i, ...] = x[..., indices[i], ...], where `indices` is [count]. y has x's shape, with
// `count` on `axis`.
absl::Status IndexSelect(StreamView stream, const TensorView& y, const TensorView& x,
                         const TensorView& indices, int axis,
                         SourceLocation where = SourceLocation::Current());

// y[a, i, b] = x[a, indices[a, i, b], b], like NumPy's take_along_axis. `indices` has y's rank and
// is broadcast to y's shape, and so is x on every axis but `axis`.
absl::Status Gather(StreamView stream, const TensorView& y, const TensorView& x,
                    const TensorView& indices, int axis,
                    SourceLocation where = SourceLocation::Current());

}  // namespace reprise::ops

#endif  // REPRISE_OPS_GATHER_H_
