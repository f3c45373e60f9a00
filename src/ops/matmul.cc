#include "ops/matmul.h"

#include <algorithm>
#include <utility>

#include "ops/graph_trial.h"
#include "ops/strided.h"
#include "reprise/backend/rounding.h"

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

// The CPU's Linear first lays out all of a for every thread, which so few columns do not repay.
bool IsNarrowOnCpu(const Launcher& launcher, const backend::GemmParams& p) {
  return p.n <= 64 && p.m > 16 && launcher.properties().Supports(Feature::kHostAddressable);
}

absl::Status LaunchGemm(const Launcher& launcher, const backend::GemmParams& p) {
  if (!IsLikeLinear(p) || IsNarrowOnCpu(launcher, p)) {
    return NeedsChunks(launcher, p) ? LaunchInChunks(launcher, p)
                                    : launcher.Launch(&backend::KernelTable::gemm, p);
  }
  // Linear's kernels are the fastest for this layout. Only the portable ones will do: b is not
  // sealed, and a tuned one may read it before the work ahead has written it.
  const backend::KernelTable& portable = launcher.loaded().kernels.portable;
  const backend::Rows x = {p.a.data, p.a.row_stride};
  const backend::Rows y = {p.c.data, p.c.row_stride};
  const backend::LinearParams linear = {
      {p.dtype, p.c_dtype, p.m, p.k, p.n, x, p.b.data, y}, {}, {}};
  const auto& fused = portable.linear;
  if (fused.accepts != nullptr && fused.accepts(linear, launcher.properties())) {
    return launcher.Launch(fused, linear);
  }
  return NeedsChunks(launcher, p) ? LaunchInChunks(launcher, p)
                                  : launcher.Launch(portable.matmul, linear.matmul);
}

// On 16-bit elements, BLAS is several times slower unless sizes and strides are multiples of this.
constexpr int64_t kBlasMultiple = 8;

int64_t PaddedForBlas(int64_t size) { return RoundUp(size, kBlasMultiple); }

// Whether the product takes long enough to pay for copies of its matrices.
bool IsWorthPadding(const Launcher& launcher, const backend::GemmParams& p) {
  return std::min({p.m, p.n, p.k}) >= 256 &&
         static_cast<double>(p.m * p.n) * static_cast<double>(p.k) >= 4e8 && p.batch == 1 &&
         p.dtype != DType::kF32 && !launcher.properties().Supports(Feature::kHostAddressable);
}

// A matrix as it is if that suits BLAS, and otherwise a padded one in scratch.
class PaddedMatrix {
 public:
  PaddedMatrix(const Launcher& launcher, const backend::MatrixBatch& matrix, DType dtype,
               int64_t rows, int64_t columns)
      : launcher_(launcher),
        original_(matrix),
        padded_(matrix),
        dtype_(dtype),
        rows_(rows),
        columns_(columns) {}

  const backend::MatrixBatch& matrix() const { return padded_; }

  absl::Status Allocate() {
    const int64_t rows = PaddedForBlas(rows_);
    const int64_t columns = PaddedForBlas(columns_);
    const auto [step, pitch] = std::minmax(original_.row_stride, original_.column_stride);
    if (rows == rows_ && columns == columns_ && step == 1 && pitch % kBlasMultiple == 0 &&
        reinterpret_cast<uintptr_t>(original_.data) % (2 * kBlasMultiple) == 0) {
      return absl::OkStatus();
    }
    REPRISE_ASSIGN_OR_RETURN(
        scratch_, launcher_.AllocateScratch(static_cast<size_t>(rows * columns) * SizeOf(dtype_)));
    const bool by_rows = original_.column_stride == step;
    padded_ = {scratch_.data, by_rows ? columns : 1, by_rows ? 1 : rows, 0};
    return absl::OkStatus();
  }

  absl::Status CopyIn() const { return CopyMatrix(padded_, original_); }
  absl::Status CopyOut() const { return CopyMatrix(original_, padded_); }

  // Zeroes the added columns, as a product of no terms. The added rows may hold anything, since
  // they reach only the result's own padding.
  absl::Status ClearAddedColumns() const {
    const int64_t added = PaddedForBlas(columns_) - columns_;
    if (added == 0) return absl::OkStatus();
    return LaunchProducts(launcher_,
                          {dtype_,
                           dtype_,
                           1,
                           rows_,
                           added,
                           0,
                           {},
                           {},
                           padded_.From(columns_ * padded_.column_stride, dtype_)},
                          {});
  }

 private:
  absl::Status CopyMatrix(const backend::MatrixBatch& to, const backend::MatrixBatch& from) const {
    if (scratch_.data == nullptr) return absl::OkStatus();
    return launcher_.Launch(
        &backend::KernelTable::map,
        MapThatCopiesMatrix({to.data, dtype_, to.row_stride, to.column_stride},
                            {from.data, dtype_, from.row_stride, from.column_stride}, rows_,
                            columns_));
  }

  const Launcher& launcher_;
  backend::MatrixBatch original_, padded_;
  DType dtype_;
  int64_t rows_, columns_;
  Scratch scratch_;
};

absl::Status LaunchPadded(const Launcher& launcher, const backend::GemmParams& p) {
  PaddedMatrix a(launcher, p.a, p.dtype, p.m, p.k);
  PaddedMatrix b_transposed(launcher, p.b.Transposed(), p.dtype, p.n, p.k);
  PaddedMatrix c(launcher, p.c, p.c_dtype, p.m, p.n);
  for (PaddedMatrix* input : {&a, &b_transposed}) {
    REPRISE_RETURN_IF_ERROR(input->Allocate());
    REPRISE_RETURN_IF_ERROR(input->CopyIn());
    REPRISE_RETURN_IF_ERROR(input->ClearAddedColumns());
  }
  REPRISE_RETURN_IF_ERROR(c.Allocate());
  if (p.beta != 0) REPRISE_RETURN_IF_ERROR(c.CopyIn());
  REPRISE_RETURN_IF_ERROR(LaunchGemm(
      launcher, {p.dtype, p.c_dtype, 1, PaddedForBlas(p.m), PaddedForBlas(p.n), PaddedForBlas(p.k),
                 a.matrix(), b_transposed.matrix().Transposed(), c.matrix(), p.alpha, p.beta}));
  return c.CopyOut();
}

absl::Status LaunchAlong(const Launcher& launcher, const backend::GemmParams& product,
                         absl::Span<const BatchAxis> axes) {
  if (axes.empty()) {
    return IsWorthPadding(launcher, product) ? LaunchPadded(launcher, product)
                                             : LaunchGemm(launcher, product);
  }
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
