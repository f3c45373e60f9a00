#include "reprise/ops/fill_normal.h"

#include "ops/arguments.h"
#include "ops/launcher.h"

namespace reprise::ops {

absl::Status FillNormal(StreamView stream, const TensorView& out, uint64_t seed, float mean,
                        float deviation, SourceLocation where) {
  const auto run = [&](const Launcher& launcher) -> absl::Status {
    REPRISE_RETURN_IF_ERROR(CheckFloat("out", out));
    if (!out.contiguous()) return Invalid("out is ", out.ToString(), ", but must be contiguous");
    REPRISE_RETURN_IF_ERROR(CheckOutput("out", out, {}));
    if (out.empty()) return absl::OkStatus();
    return launcher.Launch(
        &backend::KernelTable::fill_normal,
        backend::FillNormalParams{out.dtype(), out.elements(), out.data(), seed, mean, deviation});
  };
  return RunOperator(stream, "FillNormal", std::tie(out), std::tie(seed, mean, deviation), where,
                     run);
}

}  // namespace reprise::ops
