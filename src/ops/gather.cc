#include "reprise/ops/gather.h"

#include <array>

#include "ops/launcher.h"
#include "ops/strided.h"

namespace reprise::ops {
namespace {

// The axis, once the dtypes and ranks are right.
absl::StatusOr<int> CheckGatherTypes(const TensorView& y, const TensorView& x,
                                     const TensorView& indices, int axis) {
  REPRISE_ASSIGN_OR_RETURN(const int along, ResolveAxis("x", x, axis));
  REPRISE_RETURN_IF_ERROR(RefuseI8("x", x));
  REPRISE_RETURN_IF_ERROR(CheckDType("indices", indices, DType::kI32));
  if (y.dtype() == x.dtype() && y.rank() == x.rank()) return along;
  return Invalid("y is ", y.ToString(), " and x ", x.ToString(),
                 ", but they must have one dtype and rank");
}

// `indices` has y's shape. With `repeat`, an axis of x may be 1 where y's is not.
absl::Status LaunchGatherAlong(const Launcher& launcher, const TensorView& y, const TensorView& x,
                               const TensorView& indices, int axis, bool repeat) {
  backend::Strided<3> shape;
  for (int i = y.rank() - 1; i >= 0; --i) {
    if (i != axis && x.dim(i) != y.dim(i) && !(repeat && x.dim(i) == 1)) {
      return Invalid("y is ", y.ToString(), " and x ", x.ToString(), ", but their axis ", i,
                     " must match");
    }
    shape.Add(
        {y.dim(i), {y.stride(i), i == axis || x.dim(i) == 1 ? 0 : x.stride(i), indices.stride(i)}});
  }
  REPRISE_RETURN_IF_ERROR(CheckOutput("y", y, {&x, &indices}));
  if (y.empty()) return absl::OkStatus();
  shape.Simplify();
  return launcher.Launch(
      &backend::KernelTable::gather,
      backend::GatherParams{shape, ElementsOf(y), ElementsOf(x), DataOf<const int32_t>(indices),
                            x.stride(axis), x.dim(axis)});
}

}  // namespace

absl::Status IndexSelect(StreamView stream, const TensorView& y, const TensorView& x,
                         const TensorView& indices, int axis, SourceLocation where) {
  const auto run = [&](const Launcher& launcher) -> absl::Status {
    REPRISE_ASSIGN_OR_RETURN(const int along, CheckGatherTypes(y, x, indices, axis));
    if (indices.rank() != 1 || indices.dim(0) != y.dim(along)) {
      return Invalid("indices is ", indices.ToString(), ", but must be i32[", y.dim(along),
                     "] to match axis ", along, " of y");
    }
    std::array<int64_t, TensorView::kMaxRank> strides = {};
    strides[along] = indices.stride(0);
    const TensorView repeated(indices.memory(), DType::kI32, y.shape(),
                              {strides.data(), y.shape().size()});
    return LaunchGatherAlong(launcher, y, x, repeated, along, /*repeat=*/false);
  };
  return RunOperator(stream, "IndexSelect", std::tie(y, x, indices), std::tie(axis), where, run);
}

absl::Status Gather(StreamView stream, const TensorView& y, const TensorView& x,
                    const TensorView& indices, int axis, SourceLocation where) {
  const auto run = [&](const Launcher& launcher) -> absl::Status {
    REPRISE_ASSIGN_OR_RETURN(const int along, CheckGatherTypes(y, x, indices, axis));
    if (indices.rank() != y.rank()) {
      return Invalid("indices is ", indices.ToString(), ", but must have y's rank, ", y.rank(),
                     "; IndexSelect takes one list for every row");
    }
    REPRISE_ASSIGN_OR_RETURN(const TensorView repeated, BroadcastTo("indices", indices, "y", y));
    return LaunchGatherAlong(launcher, y, x, repeated, along, /*repeat=*/true);
  };
  return RunOperator(stream, "Gather", std::tie(y, x, indices), std::tie(axis), where, run);
}

}  // namespace reprise::ops
