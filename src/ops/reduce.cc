#include "reprise/ops/reduce.h"

#include <cstdint>
#include <limits>

#include "absl/container/inlined_vector.h"
#include "absl/strings/str_join.h"
#include "ops/launcher.h"
#include "ops/strided.h"

namespace reprise::ops {
namespace {

// y with an axis of size 1 for each of x's that is reduced: those from `first` to before `end`.
absl::StatusOr<TensorView> WithReducedAxes(const TensorView& y, const TensorView& x, int first,
                                           int end) {
  absl::InlinedVector<int64_t, TensorView::kMaxRank> shape(x.shape().begin(), x.shape().end());
  TensorView deep = y;
  for (int axis = first; axis < end; ++axis) {
    shape[axis] = 1;
    if (y.rank() != x.rank()) deep = deep.InsertAxis(axis);
  }
  if (deep.valid() && deep.shape() == Dims(shape)) return deep;
  return Invalid("y is ", y.ToString(), ", but must be [", absl::StrJoin(shape, ", "),
                 "], with or without the reduced axes");
}

absl::Status CheckReduceTypes(backend::ReduceKind kind, const TensorView& y, const TensorView& x) {
  REPRISE_RETURN_IF_ERROR(CheckFloat("x", x));
  if (kind == backend::ReduceKind::kArgMax) return CheckDType("y", y, DType::kI32);
  if (y.present() && (y.dtype() == x.dtype() || y.dtype() == DType::kF32)) return absl::OkStatus();
  return Invalid("y is ", y.ToString(), ", but must be f32 or of x's dtype, ",
                 DTypeName(x.dtype()));
}

absl::Status ReduceNothing(const Launcher& launcher, backend::ReduceKind kind,
                           const TensorView& y) {
  if (kind == backend::ReduceKind::kMax || kind == backend::ReduceKind::kArgMax) {
    return Invalid("x has no elements along the reduced axes, so it has no maximum");
  }
  const float value =
      kind == backend::ReduceKind::kSum ? 0 : std::numeric_limits<float>::quiet_NaN();
  const backend::Elements number = {nullptr, y.dtype(), value};
  return launcher.Launch(&backend::KernelTable::map,
                         backend::MapParams{StridedOf(y, TensorView(), TensorView()), ElementsOf(y),
                                            number, number, backend::MapKind::kAdd});
}

absl::Status RunReduction(StreamView stream, const char* name, backend::ReduceKind kind,
                          const TensorView& y, const TensorView& x, int axis,
                          SourceLocation where) {
  const auto run = [&](const Launcher& launcher) -> absl::Status {
    REPRISE_RETURN_IF_ERROR(CheckReduceTypes(kind, y, x));
    int first = 0;
    int end = x.rank();
    if (axis != kAllAxes) {
      REPRISE_ASSIGN_OR_RETURN(first, ResolveAxis("x", x, axis));
      end = first + 1;
    }
    REPRISE_ASSIGN_OR_RETURN(const TensorView deep, WithReducedAxes(y, x, first, end));
    REPRISE_RETURN_IF_ERROR(CheckOutput("y", y, {&x}));
    if (y.empty()) return absl::OkStatus();
    if (x.empty()) return ReduceNothing(launcher, kind, y);

    backend::ReduceParams params = {{}, {}, ElementsOf(y), ElementsOf(x), kind};
    const bool counts = kind == backend::ReduceKind::kArgMax;
    int64_t terms = 1;
    for (int i = x.rank() - 1; i >= 0; --i) {
      if (i < first || i >= end) {
        params.kept.Add({x.dim(i), {x.stride(i), deep.stride(i)}});
      } else {
        params.reduced.Add({x.dim(i), {x.stride(i), counts ? terms : 0}});
        terms *= x.dim(i);
      }
    }
    if (counts && terms - 1 > INT32_MAX) {
      return Invalid("an i32 cannot index ", terms, " elements; reduce one axis at a time");
    }
    params.kept.Simplify();
    params.reduced.Simplify();
    return launcher.Launch(&backend::KernelTable::reduce, params);
  };
  return RunOperator(stream, name, std::tie(y, x), std::tie(axis), where, run);
}

}  // namespace

absl::Status Sum(StreamView stream, const TensorView& y, const TensorView& x, int axis,
                 SourceLocation where) {
  return RunReduction(stream, "Sum", backend::ReduceKind::kSum, y, x, axis, where);
}

absl::Status Mean(StreamView stream, const TensorView& y, const TensorView& x, int axis,
                  SourceLocation where) {
  return RunReduction(stream, "Mean", backend::ReduceKind::kMean, y, x, axis, where);
}

absl::Status Max(StreamView stream, const TensorView& y, const TensorView& x, int axis,
                 SourceLocation where) {
  return RunReduction(stream, "Max", backend::ReduceKind::kMax, y, x, axis, where);
}

absl::Status ArgMax(StreamView stream, const TensorView& y, const TensorView& x, int axis,
                    SourceLocation where) {
  return RunReduction(stream, "ArgMax", backend::ReduceKind::kArgMax, y, x, axis, where);
}

}  // namespace reprise::ops
