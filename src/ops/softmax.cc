#include "reprise/ops/softmax.h"

#include <cmath>

#include "ops/launcher.h"
#include "ops/strided.h"

namespace reprise::ops {
namespace {

// The mask in x's shape, or absent.
absl::StatusOr<TensorView> CheckSoftmaxOptions(const SoftmaxOptions& options, const TensorView& x) {
  if (!std::isfinite(options.scale)) {
    return Invalid("the scale is ", options.scale, ", but must be finite");
  }
  if (options.causal && x.rank() < 2) {
    return Invalid("x is ", x.ToString(), ", but a causal softmax needs [..., queries, keys]");
  }
  const TensorView& mask = options.mask;
  if (!mask.present()) return mask;
  if (mask.dtype() != x.dtype() && mask.dtype() != DType::kF32 && mask.dtype() != DType::kI32) {
    return Invalid("the mask is ", mask.ToString(), ", but must be i32, f32 or of x's dtype, ",
                   DTypeName(x.dtype()));
  }
  return BroadcastTo("the mask", mask, "x", x);
}

}  // namespace

absl::Status Softmax(StreamView stream, const TensorView& y, const TensorView& x,
                     const SoftmaxOptions& options, SourceLocation where) {
  const auto run = [&](const Launcher& launcher) -> absl::Status {
    REPRISE_RETURN_IF_ERROR(CheckFloat("x", x));
    REPRISE_ASSIGN_OR_RETURN(const int last, ResolveAxis("x", x, -1));
    REPRISE_RETURN_IF_ERROR(CheckTensor("x", x, x.dtype(), x.shape()));
    REPRISE_RETURN_IF_ERROR(CheckTensor("y", y, x.dtype(), x.shape()));
    REPRISE_ASSIGN_OR_RETURN(const TensorView mask, CheckSoftmaxOptions(options, x));
    REPRISE_RETURN_IF_ERROR(CheckOutput("y", y, {&mask}, {&x}));
    if (y.empty()) return absl::OkStatus();

    backend::Strided<4> rows;
    for (int axis = last - 1; axis >= 0; --axis) {
      const int64_t query = options.causal && axis == last - 1 ? 1 : 0;
      rows.Add({x.dim(axis), {y.stride(axis), x.stride(axis), mask.stride(axis), query}});
    }
    rows.Simplify();
    const int64_t width = x.dim(last);
    return launcher.Launch(
        &backend::KernelTable::softmax,
        backend::SoftmaxParams{rows, width, ElementsOf(y), ElementsOf(x), ElementsOf(mask),
                               mask.stride(last), options.scale,
                               options.causal ? width - x.dim(last - 1) + 1 : width});
  };
  return RunOperator(stream, "Softmax", std::tie(y, x, options.mask),
                     std::tie(options.scale, options.causal), where, run);
}

}  // namespace reprise::ops
