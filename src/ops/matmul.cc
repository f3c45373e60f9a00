#include "ops/matmul.h"

#include <algorithm>
#include <utility>

#include "ops/graph_trial.h"

namespace reprise::ops {
namespace {

// The faulty libraries pick their algorithm by the output's stride, so that counts as width too.
bool NeedsChunks(const Launcher& launcher, const backend::GemmParams& p) {
  return std::max(p.n, p.c.row_stride) > kMatmulChunk && MustChunkWideProducts(launcher.stream());
}

absl::Status LaunchInChunks(const Launcher& launcher, const backend::GemmParams& p) {
  for (int64_t first = 0; first < p.n; first += kMatmulChunk) {
    backend::GemmParams chunk = p;
    chunk.n = std::min(kMatmulChunk, p.n - first);
    chunk.b = p.b.From(first * p.b.column_stride, p.dtype);
    chunk.c = p.c.From(first, p.c_dtype);
    chunk.hide_c = true;
    REPRISE_RETURN_IF_ERROR(launcher.Launch(&backend::KernelTable::gemm, chunk));
  }
  return absl::OkStatus();
}

bool IsLikeLinear(const backend::GemmParams& p) {
  constexpr uintptr_t kWeightAlignment = 256;
  return p.batch == 1 && p.k > 0 && p.alpha == 1 && p.beta == 0 && p.a.column_stride == 1 &&
         p.b.row_stride == 1 && p.b.column_stride == p.k &&
         reinterpret_cast<uintptr_t>(p.b.data) % kWeightAlignment == 0;
}

absl::Status LaunchGemm(const Launcher& launcher, const backend::GemmParams& p) {
  if (!IsLikeLinear(p)) {
    return NeedsChunks(launcher, p) ? LaunchInChunks(launcher, p)
                                    : launcher.Launch(&backend::KernelTable::gemm, p);
  }
  // Linear's kernels are the fastest for this layout. Only the portable ones will do: b is not
  // sealed, and a tuned one may read it before the work ahead has written it.
  REPRISE_ASSIGN_OR_RETURN(const backend::Kernels* kernels, KernelsFor(launcher.stream().device()));
  const backend::Rows x = {p.a.data, p.a.row_stride};
  const backend::Rows y = {p.c.data, p.c.row_stride};
  const backend::LinearParams linear = {
      {p.dtype, p.c_dtype, p.m, p.k, p.n, x, p.b.data, y}, {}, {}};
  const auto& fused = kernels->portable.linear;
  if (fused.accepts != nullptr && fused.accepts(linear, launcher.properties())) {
    return launcher.Launch(fused, linear);
  }
  return NeedsChunks(launcher, p) ? LaunchInChunks(launcher, p)
                                  : launcher.Launch(kernels->portable.matmul, linear.matmul);
}

absl::Status LaunchAlong(const Launcher& launcher, const backend::GemmParams& product,
                         absl::Span<const BatchAxis> axes) {
  if (axes.empty()) return LaunchGemm(launcher, product);
  for (int64_t i = 0; i < axes[0].size; ++i) {
    backend::GemmParams part = product;
    part.a = product.a.From(i * axes[0].a, product.dtype);
    part.b = product.b.From(i * axes[0].b, product.dtype);
    part.c = product.c.From(i * axes[0].c, product.c_dtype);
    REPRISE_RETURN_IF_ERROR(LaunchAlong(launcher, part, axes.subspan(1)));
  }
  return absl::OkStatus();
}

// Lengthens `inner` by `outer`, if that carries on where it ends.
bool Absorb(BatchAxis& inner, const BatchAxis& outer) {
  if (outer.a != inner.size * inner.a || outer.b != inner.size * inner.b ||
      outer.c != inner.size * inner.c) {
    return false;
  }
  inner.size *= outer.size;
  return true;
}

// Leaves the axes that cannot become more rows of the product, merged where they can be.
BatchAxes FoldAxes(backend::GemmParams& product, BatchAxes axes) {
  std::sort(axes.begin(), axes.end(), [](const auto& x, const auto& y) { return x.c < y.c; });
  BatchAxis rows = {product.m, product.a.row_stride, 0, product.c.row_stride};
  BatchAxes left;
  for (const BatchAxis& axis : axes) {
    if (axis.size == 1) continue;
    if (rows.size == 1 && axis.b == 0) {
      rows = axis;
    } else if (!Absorb(rows, axis) && (left.empty() || !Absorb(left.back(), axis))) {
      left.push_back(axis);
    }
  }
  product.m = rows.size;
  product.a.row_stride = rows.a;
  product.c.row_stride = rows.c;
  return left;
}

}  // namespace

absl::Status LaunchMatmul(const Launcher& launcher, const backend::MatmulParams& params) {
  const backend::GemmParams product = backend::AsGemm(params);
  return NeedsChunks(launcher, product) ? LaunchInChunks(launcher, product)
                                        : launcher.Launch(&backend::KernelTable::matmul, params);
}

absl::Status LaunchProducts(const Launcher& launcher, backend::GemmParams product, BatchAxes axes) {
  // One column is better seen as one row, which the matrix-vector kernel takes.
  if (product.n == 1 ? product.c.row_stride == 1 : product.c.column_stride != 1) {
    std::swap(product.m, product.n);
    product.a = std::exchange(product.b, product.a.Transposed()).Transposed();
    product.c = product.c.Transposed();
    for (BatchAxis& axis : axes) std::swap(axis.a, axis.b);
  }
  product.c.column_stride = 1;
  if (product.alpha == 0 || product.k == 0) {
    product.k = 0;
    product.a = product.b = {};
    for (BatchAxis& axis : axes) axis.a = axis.b = 0;
  }
  axes = FoldAxes(product, std::move(axes));
  if (!axes.empty()) {
    const auto longest = std::max_element(
        axes.begin(), axes.end(), [](const auto& x, const auto& y) { return x.size < y.size; });
    product.batch = longest->size;
    product.a.batch_stride = longest->a;
    product.b.batch_stride = longest->b;
    product.c.batch_stride = longest->c;
    axes.erase(longest);
  }
  return LaunchAlong(launcher, product, axes);
}

}  // namespace reprise::ops
