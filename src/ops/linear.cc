#include "reprise/ops/linear.h"

#include <algorithm>
#include <utility>

#include "ops/arguments.h"
#include "ops/encoded_weight.h"
#include "ops/launcher.h"
#include "ops/matmul.h"

namespace reprise::ops {
namespace {

absl::StatusOr<backend::LinearParams> CheckLinear(const TensorView& y, const TensorView& x,
                                                  const Weight& weight,
                                                  const LinearOptions& options) {
  const DType dtype = x.dtype();
  REPRISE_RETURN_IF_ERROR(CheckProductInput(x));
  REPRISE_RETURN_IF_ERROR(
      CheckEncodable("the weight", weight, dtype, {kAny, x.dim(1)}, /*takes_column_order=*/true));
  const int64_t rows = x.dim(0);
  const int64_t outputs = weight.shape()[0];
  if (options.gated && outputs % 2 != 0) {
    return Invalid("a gated weight needs an even number of rows, but is ",
                   weight.outline().ToString());
  }
  REPRISE_RETURN_IF_ERROR(CheckTensor("y", y, y.dtype() == DType::kF32 ? DType::kF32 : dtype,
                                      {rows, options.gated ? outputs / 2 : outputs}));
  REPRISE_RETURN_IF_ERROR(CheckOptional("the bias", options.bias, dtype, {outputs}));
  const TensorView& residual = options.residual;
  REPRISE_RETURN_IF_ERROR(CheckOptional("the residual", residual, dtype, y.shape()));
  REPRISE_RETURN_IF_ERROR(CheckOutput("y", y, {&x}, {&residual}));
  REPRISE_ASSIGN_OR_RETURN(const backend::NormSpec norm, CheckNorm(options.norm, x));
  return backend::LinearParams{
      {dtype, y.dtype(), rows, x.dim(1), outputs, RowsOf(x), PlainDataOf(weight), RowsOf(y),
       weight.encoded()},
      norm,
      {options.activation, options.gated, ViewOf(options.bias).data(), RowsOf(residual)}};
}

// Scratch for a contiguous x, which `params` then reads in place of its own.
absl::StatusOr<Scratch> ReplaceInput(const Launcher& launcher, backend::MatmulParams& matmul) {
  REPRISE_ASSIGN_OR_RETURN(
      Scratch scratch, launcher.AllocateScratch(static_cast<size_t>(matmul.rows * matmul.inputs) *
                                                SizeOf(matmul.dtype)));
  matmul.x = {scratch.data, matmul.inputs};
  return scratch;
}

absl::Status NormaliseThenProject(const Launcher& launcher, const backend::LinearParams& params) {
  backend::MatmulParams matmul = params.matmul;
  REPRISE_ASSIGN_OR_RETURN(const Scratch normalised, ReplaceInput(launcher, matmul));
  REPRISE_RETURN_IF_ERROR(launcher.Launch(
      &backend::KernelTable::norm, backend::NormParams{matmul.dtype, matmul.rows, matmul.inputs,
                                                       params.matmul.x, matmul.x, params.norm}));
  return LaunchLinear(launcher, {matmul, {}, params.epilogue});
}

// Puts x's columns in the order of the weight's.
absl::Status ReorderThenProject(const Launcher& launcher, const backend::LinearParams& params) {
  backend::MatmulParams matmul = params.matmul;
  const backend::Rows& x = params.matmul.x;
  REPRISE_ASSIGN_OR_RETURN(const Scratch reordered, ReplaceInput(launcher, matmul));
  backend::GatherParams gather = {{},
                                  {reordered.data, matmul.dtype},
                                  {x.data, matmul.dtype},
                                  std::exchange(matmul.encoded.column_order, nullptr),
                                  1,
                                  matmul.inputs};
  gather.shape.Add({matmul.inputs, {1, 0, 1}});
  gather.shape.Add({matmul.rows, {matmul.inputs, x.stride, 0}});
  gather.shape.Simplify();
  REPRISE_RETURN_IF_ERROR(launcher.Launch(&backend::KernelTable::gather, gather));
  return LaunchLinear(launcher, {matmul, {}, params.epilogue});
}

template <class Pointer>
Pointer* ElementsOn(Pointer* data, int64_t count, DType dtype) {
  if (data == nullptr) return nullptr;
  return static_cast<char*>(const_cast<void*>(data)) + count * static_cast<int64_t>(SizeOf(dtype));
}

// The plain product, on one slab of decoded rows after another.
absl::Status DecodeThenProject(const Launcher& launcher, const backend::LinearParams& params) {
  const backend::MatmulParams& matmul = params.matmul;
  const int64_t parts = params.epilogue.gated ? 2 : 1;
  const int64_t width = matmul.outputs / parts;
  const int64_t step = DecodedSlabRows(params) / parts;
  REPRISE_ASSIGN_OR_RETURN(
      const Scratch plain,
      launcher.AllocateScratch(static_cast<size_t>(parts * step * matmul.inputs) *
                               SizeOf(matmul.dtype)));
  for (int64_t first = 0; first < width; first += step) {
    const int64_t count = std::min(step, width - first);
    for (int64_t part = 0; part < parts; ++part) {
      REPRISE_RETURN_IF_ERROR(launcher.Launch(
          &backend::KernelTable::decode_weight,
          backend::DecodeWeightParams{
              matmul.dtype, count, matmul.inputs, matmul.encoded.FromRow(part * width + first),
              ElementsOn(plain.data, part * count * matmul.inputs, matmul.dtype)}));
    }
    backend::LinearParams slab = params;
    slab.matmul.outputs = parts * count;
    slab.matmul.weight = plain.data;
    slab.matmul.encoded = {};
    slab.matmul.y.data = ElementsOn(matmul.y.data, first, matmul.y_dtype);
    slab.epilogue.bias = ElementsOn(params.epilogue.bias, first, matmul.dtype);
    slab.epilogue.residual.data = ElementsOn(params.epilogue.residual.data, first, matmul.dtype);
    REPRISE_RETURN_IF_ERROR(LaunchLinear(launcher, slab));
  }
  return absl::OkStatus();
}

// A product and its epilogue apart, for any back end and shape that has no fused kernel.
absl::Status ComposeLinear(const Launcher& launcher, const backend::LinearParams& params) {
  backend::MatmulParams matmul = params.matmul;
  const auto rows = static_cast<size_t>(matmul.rows);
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

const backend::Kernel<backend::LinearParams>* FindFusedLinear(const LoadedKernels& loaded,
                                                              const backend::LinearParams& params) {
  const backend::EncodedWeight& encoded = params.matmul.encoded;
  if (encoded.column_order != nullptr) return nullptr;
  if (encoded.present()) {
    const auto* kernel = FindEncodedLinear(loaded, params);
    // A norm of its own costs less than losing the tuned product, or reading the plain copy.
    if (params.norm.kind != NormKind::kNone && kernel != &loaded.kernels.tuned.encoded_linear) {
      const auto* apart = FindEncodedLinear(loaded, {params.matmul, {}, params.epilogue});
      if (apart != nullptr && apart != kernel) return nullptr;
    }
    if (kernel != nullptr || params.matmul.weight == nullptr) return kernel;
  }
  for (const auto slot : {&backend::KernelTable::linear, &backend::KernelTable::wide_linear}) {
    if (const auto* kernel = loaded.Find(slot, params)) return kernel;
  }
  return nullptr;
}

absl::Status LaunchLinear(const Launcher& launcher, const backend::LinearParams& params) {
  if (const auto* fused = FindFusedLinear(launcher.loaded(), params)) {
    return launcher.Launch(*fused, params);
  }
  // Each of these takes away one thing that a fused kernel may have lacked, and asks again.
  if (params.norm.kind != NormKind::kNone) return NormaliseThenProject(launcher, params);
  if (params.matmul.encoded.column_order != nullptr) return ReorderThenProject(launcher, params);
  if (params.matmul.weight == nullptr) return DecodeThenProject(launcher, params);
  return ComposeLinear(launcher, params);
}

absl::Status Linear(StreamView stream, const TensorView& y, const TensorView& x,
                    const Weight& weight, const LinearOptions& options, SourceLocation where) {
  const auto run = [&](const Launcher& launcher) -> absl::Status {
    REPRISE_ASSIGN_OR_RETURN(const backend::LinearParams params,
                             CheckLinear(y, x, weight, options));
    if (y.empty()) return absl::OkStatus();
    return LaunchLinear(launcher, params);
  };
  return RunOperator(
      stream, "Linear",
      std::tie(y, x, weight.view(), weight.encoded_memory(), options.residual, ViewOf(options.bias),
               ViewOf(options.norm.weight), ViewOf(options.norm.bias)),
      std::tie(options.norm.kind, options.norm.epsilon, options.norm.weight_offset,
               options.activation, options.gated),
      where, run);
}

}  // namespace reprise::ops
