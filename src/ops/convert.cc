#include "reprise/ops/convert.h"

#include "ops/arguments.h"
#include "ops/launcher.h"

namespace reprise::ops {
namespace {

backend::StridedMatrix MatrixOf(const TensorView& view) {
  return {view.data(), view.dtype(), view.stride(view.rank() - 2), view.stride(view.rank() - 1)};
}

}  // namespace

absl::Status Convert(StreamView stream, const TensorView& dst, const TensorView& src,
                     SourceLocation where) {
  const auto run = [&](const Launcher& launcher) -> absl::Status {
    REPRISE_RETURN_IF_ERROR(CheckFloat("src", src));
    REPRISE_RETURN_IF_ERROR(CheckFloat("dst", dst));
    if (dst.shape() != src.shape() || src.rank() < 1 || src.rank() > 2) {
      return Invalid("dst is ", dst.ToString(), " and src ", src.ToString(),
                     ", but they must have one shape, of rank 1 or 2");
    }
    REPRISE_RETURN_IF_ERROR(CheckOutput("dst", dst, {&src}));
    if (dst.empty()) return absl::OkStatus();
    return launcher.Launch(
        &backend::KernelTable::convert,
        backend::ConvertParams{src.rank() == 2 ? src.dim(0) : 1, src.dim(src.rank() - 1),
                               MatrixOf(src), MatrixOf(dst)});
  };
  return RunOperator(stream, "Convert", std::tie(dst, src), std::tie(), where, run);
}

}  // namespace reprise::ops
