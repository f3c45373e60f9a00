#include "reprise/ops/linear.h"

#include "ops/arguments.h"
#include "ops/launcher.h"
#include "ops/matmul.h"

namespace reprise::ops {
namespace {

absl::StatusOr<backend::LinearParams> CheckLinear(const TensorView& y, const TensorView& x,
                                                  const TensorView& weight,
                                                  const LinearOptions& options) {
  const DType dtype = x.dtype();
  REPRISE_RETURN_IF_ERROR(CheckProductInput(x));
  REPRISE_RETURN_IF_ERROR(CheckTensor("the weight", weight, dtype, {kAny, x.dim(1)}));
  const int64_t rows = x.dim(0);
  const int64_t outputs = weight.dim(0);
  if (options.gated && outputs % 2 != 0) {
    return Invalid("a gated weight needs an even number of rows, but is ", weight.ToString());
  }
  REPRISE_RETURN_IF_ERROR(CheckTensor("y", y, y.dtype() == DType::kF32 ? DType::kF32 : dtype,
                                      {rows, options.gated ? outputs / 2 : outputs}));
  REPRISE_RETURN_IF_ERROR(CheckOptional("the bias", options.bias, dtype, {outputs}));
  const TensorView& residual = options.residual;
  if (residual.present()) {
    REPRISE_RETURN_IF_ERROR(CheckTensor("the residual", residual, dtype, y.shape()));
  }
  REPRISE_RETURN_IF_ERROR(CheckOutput("y", y, {&x}, {&residual}));
  REPRISE_ASSIGN_OR_RETURN(const backend::NormSpec norm, CheckNorm(options.norm, x));
  return backend::LinearParams{
      {dtype, y.dtype(), rows, x.dim(1), outputs, RowsOf(x), weight.data(), RowsOf(y)},
      norm,
      {options.activation, options.gated, ViewOf(options.bias).data(), RowsOf(residual)}};
}

const backend::Kernel<backend::LinearParams>* FindFusedLinear(const Launcher& launcher,
                                                              const backend::LinearParams& params) {
  const auto* kernel = launcher.Find(&backend::KernelTable::linear, params);
  return kernel != nullptr ? kernel : launcher.Find(&backend::KernelTable::wide_linear, params);
}

// Linear from its parts, for any back end and shape that has no fused kernel.
absl::Status ComposeLinear(const Launcher& launcher, const backend::LinearParams& params) {
  backend::MatmulParams matmul = params.matmul;
  const auto rows = static_cast<size_t>(matmul.rows);
  Scratch normalised;
  if (params.norm.kind != NormKind::kNone) {
    REPRISE_ASSIGN_OR_RETURN(
        normalised,
        launcher.AllocateScratch(rows * static_cast<size_t>(matmul.inputs) * SizeOf(matmul.dtype)));
    matmul.x = {normalised.data, matmul.inputs};
    REPRISE_RETURN_IF_ERROR(launcher.Launch(
        &backend::KernelTable::norm, backend::NormParams{matmul.dtype, matmul.rows, matmul.inputs,
                                                         params.matmul.x, matmul.x, params.norm}));
    // The norm may have been all that the fused kernel lacked.
    const backend::LinearParams rest = {matmul, {}, params.epilogue};
    if (const auto* fused = FindFusedLinear(launcher, rest)) {
      return launcher.Launch(*fused, rest);
    }
  }
  const backend::EpilogueSpec& epilogue = params.epilogue;
  if (epilogue.activation == Activation::kNone && !epilogue.gated && epilogue.bias == nullptr) {
    if (epilogue.residual.data == nullptr) return LaunchMatmul(launcher, matmul);
    // The product's own kernel can add what y holds, which saves a pass over the sums.
    if (epilogue.residual.data == matmul.y.data) {
      backend::GemmParams product = backend::AsGemm(matmul);
      product.beta = 1;
      return LaunchProducts(launcher, product, {});
    }
  }
  REPRISE_ASSIGN_OR_RETURN(
      const Scratch sums,
      launcher.AllocateScratch(rows * static_cast<size_t>(matmul.outputs) * sizeof(float)));
  matmul.y_dtype = DType::kF32;
  matmul.y = {sums.data, matmul.outputs};
  REPRISE_RETURN_IF_ERROR(LaunchMatmul(launcher, matmul));
  return launcher.Launch(
      &backend::KernelTable::epilogue,
      backend::EpilogueParams{matmul.dtype, params.matmul.y_dtype, matmul.rows,
                              epilogue.gated ? matmul.outputs / 2 : matmul.outputs,
                              static_cast<const float*>(sums.data), params.matmul.y, epilogue});
}

}  // namespace

absl::Status LaunchLinear(const Launcher& launcher, const backend::LinearParams& params) {
  const auto* fused = FindFusedLinear(launcher, params);
  return fused != nullptr ? launcher.Launch(*fused, params) : ComposeLinear(launcher, params);
}

absl::Status Linear(StreamView stream, const TensorView& y, const TensorView& x,
                    const Weight& weight, const LinearOptions& options, SourceLocation where) {
  const auto run = [&](const Launcher& launcher) -> absl::Status {
    REPRISE_ASSIGN_OR_RETURN(const backend::LinearParams params,
                             CheckLinear(y, x, weight.view(), options));
    if (y.empty()) return absl::OkStatus();
    return LaunchLinear(launcher, params);
  };
  return RunOperator(stream, "Linear",
                     std::tie(y, x, weight.view(), options.residual, ViewOf(options.bias),
                              ViewOf(options.norm.weight), ViewOf(options.norm.bias)),
                     std::tie(options.norm.kind, options.norm.epsilon, options.norm.weight_offset,
                              options.activation, options.gated),
                     where, run);
}

}  // namespace reprise::ops
