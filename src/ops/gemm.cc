#include "reprise/ops/gemm.h"

#include "ops/arguments.h"
#include "ops/launcher.h"
#include "ops/matmul.h"

namespace reprise::ops {
namespace {

// Axes count from the last, which is 1, as broadcasting aligns them.
int64_t DimFromLast(const TensorView& view, int axis) {
  return axis <= view.rank() ? view.dim(view.rank() - axis) : 1;
}

int64_t BatchStrideFromLast(const TensorView& view, int axis) {
  return DimFromLast(view, axis) == 1 ? 0 : view.stride(view.rank() - axis);
}

backend::MatrixBatch LastMatrixOf(const TensorView& view) {
  return {view.data(), view.stride(view.rank() - 2), view.stride(view.rank() - 1), 0};
}

absl::Status CheckMatmul(const TensorView& c, const TensorView& a, const TensorView& b,
                         const MatmulOptions& options) {
  REPRISE_RETURN_IF_ERROR(CheckFloat("a", a));
  const auto refuse = [&](const char* rule) {
    return Invalid("c is ", c.ToString(), ", a ", a.ToString(), " and b ", b.ToString(), ", but ",
                   rule);
  };
  if (a.rank() < 2 || b.rank() < 2 || c.rank() < 2) return refuse("each needs two axes or more");
  if (b.dtype() != a.dtype() || (c.dtype() != a.dtype() && c.dtype() != DType::kF32)) {
    return refuse("b must have a's dtype, and c that or f32");
  }
  if (DimFromLast(a, 1) != DimFromLast(b, 2) || DimFromLast(c, 2) != DimFromLast(a, 2) ||
      DimFromLast(c, 1) != DimFromLast(b, 1)) {
    return refuse("they must end in [m, n], [m, k] and [k, n]");
  }
  for (const TensorView* input : {&a, &b}) {
    for (int axis = 3; axis <= input->rank(); ++axis) {
      const int64_t size = DimFromLast(*input, axis);
      if (axis > c.rank() || (size != 1 && size != DimFromLast(c, axis))) {
        return refuse("the leading axes of a and b must broadcast to c's");
      }
    }
  }
  const auto contiguous = [&](int axis) { return c.dim(axis) <= 1 || c.stride(axis) == 1; };
  if (!c.empty() && !contiguous(c.rank() - 1) && !contiguous(c.rank() - 2)) {
    return Invalid("c is ", c.ToString(), ", but its rows or its columns must be contiguous");
  }
  if (!std::isfinite(options.alpha) || !std::isfinite(options.beta)) {
    return Invalid("alpha is ", options.alpha, " and beta ", options.beta,
                   ", but both must be finite");
  }
  return CheckOutput("c", c, {&a, &b});
}

}  // namespace

absl::Status Matmul(StreamView stream, const TensorView& c, const TensorView& a,
                    const TensorView& b, const MatmulOptions& options, SourceLocation where) {
  const auto run = [&](const Launcher& launcher) -> absl::Status {
    REPRISE_RETURN_IF_ERROR(CheckMatmul(c, a, b, options));
    if (c.empty()) return absl::OkStatus();
    BatchAxes axes;
    for (int axis = 3; axis <= c.rank(); ++axis) {
      axes.push_back({DimFromLast(c, axis), BatchStrideFromLast(a, axis),
                      BatchStrideFromLast(b, axis), BatchStrideFromLast(c, axis)});
    }
    return LaunchProducts(
        launcher,
        {a.dtype(), c.dtype(), 1, DimFromLast(c, 2), DimFromLast(c, 1), DimFromLast(a, 1),
         LastMatrixOf(a), LastMatrixOf(b), LastMatrixOf(c), options.alpha, options.beta},
        axes);
  };
  return RunOperator(stream, "Matmul", std::tie(c, a, b), std::tie(options.alpha, options.beta),
                     where, run);
}

}  // namespace reprise::ops
