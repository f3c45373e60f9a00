#include "reprise/ops/norm.h"

#include "ops/arguments.h"
#include "ops/launcher.h"

namespace reprise::ops {

absl::Status Norm(StreamView stream, const TensorView& y, const TensorView& x, const NormArgs& norm,
                  SourceLocation where) {
  const auto run = [&](const Launcher& launcher) -> absl::Status {
    REPRISE_RETURN_IF_ERROR(CheckFloat("x", x));
    REPRISE_RETURN_IF_ERROR(CheckTensor("x", x, x.dtype(), {kAny, kAny}));
    REPRISE_RETURN_IF_ERROR(CheckTensor("y", y, x.dtype(), x.shape()));
    REPRISE_RETURN_IF_ERROR(SameElements(y, x) ? CheckOutput("y", y, {})
                                               : CheckOutput("y", y, {&x}));
    if (norm.kind == NormKind::kNone) return Invalid("the norm has no kind");
    REPRISE_ASSIGN_OR_RETURN(const backend::NormSpec spec, CheckNorm(norm, x));
    if (y.empty()) return absl::OkStatus();
    return launcher.Launch(
        &backend::KernelTable::norm,
        backend::NormParams{x.dtype(), x.dim(0), x.dim(1), RowsOf(x), RowsOf(y), spec});
  };
  return RunOperator(stream, "Norm", std::tie(y, x, ViewOf(norm.weight), ViewOf(norm.bias)),
                     std::tie(norm.kind, norm.epsilon, norm.weight_offset), where, run);
}

}  // namespace reprise::ops
