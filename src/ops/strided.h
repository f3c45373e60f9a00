// Checks and conversions for operators that take any rank and strides.
#ifndef REPRISE_OPS_STRIDED_H_
#define REPRISE_OPS_STRIDED_H_

#include <cstdint>

#include "ops/arguments.h"

namespace reprise::ops {

static_assert(backend::kMaxAxes == TensorView::kMaxRank);

inline backend::Elements ElementsOf(const TensorView& view) { return {view.data(), view.dtype()}; }

// The index space of the first view, which the others share or are absent from.
template <class... Views>
backend::Strided<1 + sizeof...(Views)> StridedOf(const TensorView& first, const Views&... others) {
  backend::Strided<1 + sizeof...(Views)> shape;
  for (int axis = first.rank() - 1; axis >= 0; --axis) {
    shape.Add({first.dim(axis), {first.stride(axis), others.stride(axis)...}});
  }
  shape.Simplify();
  return shape;
}

struct StridedMatrix {
  void* data;
  DType dtype;
  int64_t row_stride, column_stride;
};

// Convert, for an operator's own scratch.
inline backend::MapParams MapThatCopiesMatrix(const StridedMatrix& dst, const StridedMatrix& src,
                                              int64_t rows, int64_t columns) {
  backend::MapParams map = {{}, {dst.data, dst.dtype}, {src.data, src.dtype}, {}};
  map.shape.Add({columns, {dst.column_stride, src.column_stride, 0}});
  map.shape.Add({rows, {dst.row_stride, src.row_stride, 0}});
  map.shape.Simplify();
  return map;
}

// `axis` of `view`, which counts from the end if it is negative.
absl::StatusOr<int> ResolveAxis(const char* name, const TensorView& view, int axis);

// That `view` is present and has this dtype.
absl::Status CheckDType(const char* name, const TensorView& view, DType dtype);

// For operators that move elements of 16 or 32 bits.
absl::Status RefuseI8(const char* name, const TensorView& view);

// `view`, broadcast to the shape of `target`.
absl::StatusOr<TensorView> BroadcastTo(const char* name, const TensorView& view,
                                       const char* target_name, const TensorView& target);

}  // namespace reprise::ops

#endif  // REPRISE_OPS_STRIDED_H_
