#include "reprise/ops/int8.h"

#include "ops/arguments.h"
#include "ops/launcher.h"
#include "reprise/backend/rounding.h"

namespace reprise::ops {
namespace {

absl::StatusOr<backend::QuantiseParams> CheckQuantise(const TensorView& codes,
                                                      const TensorView& scales, const TensorView& x,
                                                      const QuantiseOptions& options) {
  const TensorView& residual = options.residual;
  const TensorView& sum = options.sum;
  REPRISE_RETURN_IF_ERROR(CheckFloatTensor("x", x, {kAny, kAny}));
  if (x.dim(1) == 0) return Invalid("x has no columns");
  REPRISE_RETURN_IF_ERROR(CheckTensor("codes", codes, DType::kI8, x.shape()));
  REPRISE_RETURN_IF_ERROR(CheckTensor("scales", scales, DType::kF32, {x.dim(0)}));
  if (residual.present() || sum.present()) {
    REPRISE_RETURN_IF_ERROR(CheckTensor("the residual", residual, x.dtype(), x.shape()));
  }
  if (sum.present()) {
    REPRISE_RETURN_IF_ERROR(CheckTensor("sum", sum, x.dtype(), x.shape()));
    REPRISE_RETURN_IF_ERROR(CheckOutput("sum", sum, {}, {&x, &residual}));
  }
  REPRISE_RETURN_IF_ERROR(CheckOutput("codes", codes, {&x, &residual, &sum, &scales}));
  REPRISE_RETURN_IF_ERROR(CheckOutput("scales", scales, {&x, &residual, &sum}));
  REPRISE_ASSIGN_OR_RETURN(const backend::NormSpec norm, CheckNorm(options.norm, x));
  REPRISE_RETURN_IF_ERROR(CheckOptional("smoothing", options.smoothing, DType::kF32, {x.dim(1)}));
  const float scale = options.static_scale;
  const bool has_inverse =
      scale >= backend::kLeastInt8Scale && scale <= 1 / backend::kLeastInt8Scale;
  if (scale != 0 && !has_inverse) {
    return Invalid("static_scale is ", scale,
                   ", but must be from 2^-126 to 2^126, or 0 to find each row's own");
  }
  return backend::QuantiseParams{x.dtype(),
                                 x.dim(0),
                                 x.dim(1),
                                 RowsOf(x),
                                 RowsOf(codes),
                                 DataOf<float>(scales),
                                 RowsOf(residual),
                                 RowsOf(sum),
                                 norm,
                                 DataOf<const float>(ViewOf(options.smoothing)),
                                 scale};
}

// For a y whose shape has been checked.
absl::StatusOr<backend::ScalingSpec> CheckScaling(const Int8Scaling& scaling, const TensorView& y,
                                                  const TensorView& x) {
  const TensorView& row_scales = scaling.row_scales;
  REPRISE_RETURN_IF_ERROR(CheckOptional("row_scales", row_scales, DType::kF32, {y.dim(0)}));
  REPRISE_RETURN_IF_ERROR(
      CheckOptional("column_scales", scaling.column_scales, DType::kF32, {y.dim(1)}));
  REPRISE_RETURN_IF_ERROR(CheckOptional("the bias", scaling.bias, y.dtype(), {y.dim(1)}));
  REPRISE_RETURN_IF_ERROR(CheckOutput("y", y, {&x, &row_scales}));
  return backend::ScalingSpec{DataOf<const float>(row_scales),
                              DataOf<const float>(ViewOf(scaling.column_scales)),
                              ViewOf(scaling.bias).data()};
}

absl::StatusOr<backend::Int8LinearParams> CheckInt8Linear(const TensorView& y, const TensorView& x,
                                                          const Weight& weight,
                                                          const Int8Scaling& scaling) {
  REPRISE_RETURN_IF_ERROR(CheckTensor("x", x, DType::kI8, {kAny, kAny}));
  const int64_t rows = x.dim(0);
  const int64_t inputs = x.dim(1);
  if (inputs == 0 || inputs > kMostInt8Inputs) {
    return Invalid("x is ", x.ToString(), ", but must have from 1 to ", kMostInt8Inputs,
                   " columns, so that i32 holds its sums");
  }
  if (rows > 1 && x.stride(0) < inputs) {
    return Invalid("x is ", x.ToString(), ", whose rows overlap; give each row its own memory");
  }
  if (weight.format() != WeightFormat::kPlain) {
    return Invalid("the weight is encoded, which is for Linear; make an i8 one with Quantise");
  }
  REPRISE_RETURN_IF_ERROR(CheckTensor("the weight", weight.view(), DType::kI8, {kAny, inputs}));
  const int64_t outputs = weight.shape()[0];
  if (!y.present() || y.dtype() != DType::kI32) {
    REPRISE_RETURN_IF_ERROR(CheckFloat("y", y));
  } else if (scaling.row_scales.present() || ViewOf(scaling.column_scales).present() ||
             ViewOf(scaling.bias).present()) {
    return Invalid("y is i32, which takes no scales or bias; make it f32, f16 or bf16");
  }
  REPRISE_RETURN_IF_ERROR(CheckTensor("y", y, y.dtype(), {rows, outputs}));
  REPRISE_ASSIGN_OR_RETURN(const backend::ScalingSpec spec, CheckScaling(scaling, y, x));
  return backend::Int8LinearParams{
      {DType::kI8, y.dtype(), rows, inputs, outputs, RowsOf(x), weight.view().data(), RowsOf(y)},
      spec};
}

absl::Status LaunchInt8Linear(const Launcher& launcher, const backend::Int8LinearParams& params) {
  using Table = backend::KernelTable;
  if (const auto* fused = launcher.Find(&Table::int8_linear, params)) {
    return launcher.Launch(*fused, params);
  }
  backend::MatmulParams matmul = params.matmul;
  if (matmul.y_dtype == DType::kI32) return launcher.Launch(&Table::int8_matmul, matmul);
  const int64_t stride = RoundUp(matmul.outputs, 4);  // Rows of whole vectors suit BLAS.
  REPRISE_ASSIGN_OR_RETURN(const size_t bytes, ByteSize(DType::kI32, {matmul.rows, stride}));
  REPRISE_ASSIGN_OR_RETURN(const Scratch sums, launcher.AllocateScratch(bytes));
  matmul.y_dtype = DType::kI32;
  matmul.y = {sums.data, stride};
  REPRISE_RETURN_IF_ERROR(launcher.Launch(&Table::int8_matmul, matmul));
  return launcher.Launch(
      &Table::dequantise,
      backend::DequantiseParams{DType::kI32, params.matmul.y_dtype, matmul.rows, matmul.outputs,
                                matmul.y, params.matmul.y, params.scaling});
}

}  // namespace

absl::Status Quantise(StreamView stream, const TensorView& codes, const TensorView& scales,
                      const TensorView& x, const QuantiseOptions& options, SourceLocation where) {
  const auto run = [&](const Launcher& launcher) -> absl::Status {
    REPRISE_ASSIGN_OR_RETURN(const backend::QuantiseParams params,
                             CheckQuantise(codes, scales, x, options));
    return x.empty() ? absl::OkStatus() : launcher.Launch(&backend::KernelTable::quantise, params);
  };
  const NormArgs& norm = options.norm;
  return RunOperator(stream, "Quantise",
                     std::tie(codes, scales, x, options.residual, options.sum, ViewOf(norm.weight),
                              ViewOf(norm.bias), ViewOf(options.smoothing)),
                     std::tie(norm.kind, norm.epsilon, norm.weight_offset, options.static_scale),
                     where, run);
}

absl::Status Dequantise(StreamView stream, const TensorView& y, const TensorView& x,
                        const Int8Scaling& scaling, SourceLocation where) {
  const auto run = [&](const Launcher& launcher) -> absl::Status {
    const DType dtype = x.dtype() == DType::kI32 ? DType::kI32 : DType::kI8;
    REPRISE_RETURN_IF_ERROR(CheckTensor("x", x, dtype, {kAny, kAny}));
    REPRISE_RETURN_IF_ERROR(CheckFloatTensor("y", y, x.shape()));
    REPRISE_ASSIGN_OR_RETURN(const backend::ScalingSpec spec, CheckScaling(scaling, y, x));
    if (y.empty()) return absl::OkStatus();
    return launcher.Launch(&backend::KernelTable::dequantise,
                           backend::DequantiseParams{dtype, y.dtype(), x.dim(0), x.dim(1),
                                                     RowsOf(x), RowsOf(y), spec});
  };
  return RunOperator(
      stream, "Dequantise",
      std::tie(y, x, scaling.row_scales, ViewOf(scaling.column_scales), ViewOf(scaling.bias)),
      std::tie(), where, run);
}

absl::Status Int8Linear(StreamView stream, const TensorView& y, const TensorView& x,
                        const Weight& weight, const Int8Scaling& scaling, SourceLocation where) {
  const auto run = [&](const Launcher& launcher) -> absl::Status {
    REPRISE_ASSIGN_OR_RETURN(const backend::Int8LinearParams params,
                             CheckInt8Linear(y, x, weight, scaling));
    return y.empty() ? absl::OkStatus() : LaunchInt8Linear(launcher, params);
  };
  return RunOperator(stream, "Int8Linear",
                     std::tie(y, x, weight.view(), scaling.row_scales,
                              ViewOf(scaling.column_scales), ViewOf(scaling.bias)),
                     std::tie(), where, run);
}

}  // namespace reprise::ops
