// Products of matrices with any strides. Each task widens a block of both operands, and so needs
// no scratch.
#if defined(REPRISE_CPU_KERNELS_GEMM_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef REPRISE_CPU_KERNELS_GEMM_INL_H_
#undef REPRISE_CPU_KERNELS_GEMM_INL_H_
#else
#define REPRISE_CPU_KERNELS_GEMM_INL_H_
#endif

#include "cpu/kernels/tiles-inl.h"

HWY_BEFORE_NAMESPACE();
namespace reprise::cpu::HWY_NAMESPACE {

constexpr int64_t kGemmRows = 96;
constexpr int64_t kGemmColumns = 128;
constexpr int64_t kGemmDepth = 128;
static_assert(kGemmRows % kOuterRows == 0 && kGemmRows % kLanes == 0);

// Widens the top left [rows, columns] of `matrix`. The rest of each row's last vector becomes zero,
// and rows up to a multiple of kLanes may be overwritten.
inline void WidenBlock(DType dtype, const backend::MatrixBatch& matrix, int64_t rows,
                       int64_t columns, float* out, int64_t stride) {
  const auto at = [&](int64_t row, int64_t column) {
    return ElementAt(dtype, matrix.data, row * matrix.row_stride + column * matrix.column_stride);
  };
  if (matrix.column_stride == 1) {
    for (int64_t r = 0; r < rows; ++r) Widen(dtype, at(r, 0), columns, out + r * stride);
    return;
  }
  for (int64_t column = 0; column < columns; column += kLanes) {
    const int64_t count = std::min(kLanes, columns - column);
    HWY_ALIGN float square[kLanes * kLanes] = {};
    if (matrix.row_stride == 1) {
      for (int64_t row = 0; row < rows; row += kLanes) {
        for (int64_t c = 0; c < count; ++c) {
          hn::Store(LoadAt(dtype, at(0, column + c), row, rows), kFloats, square + c * kLanes);
        }
        TransposeSquare(square, kLanes, out + row * stride + column, stride);
      }
      continue;
    }
    for (int64_t row = 0; row < rows; ++row) {
      for (int64_t c = 0; c < count; ++c) {
        std::memcpy(ElementAt(dtype, square, c), at(row, column + c), SizeOf(dtype));
      }
      hn::StoreU(LoadWhole(dtype, square), kFloats, out + row * stride + column);
    }
  }
}

inline void MultiplyGemmBlock(const backend::GemmParams& p, int64_t batch, int64_t row,
                              int64_t column) {
  const int64_t rows = std::min(kGemmRows, p.m - row);
  const int64_t columns = std::min(kGemmColumns, p.n - column);
  HWY_ALIGN float a[kGemmRows][kGemmDepth];
  HWY_ALIGN float b[kGemmDepth][kGemmColumns];
  HWY_ALIGN float sums[kGemmRows][kGemmColumns];
  for (int64_t step = 0; step < p.k; step += kGemmDepth) {
    const int64_t steps = std::min(kGemmDepth, p.k - step);
    const int64_t in_a = batch * p.a.batch_stride + row * p.a.row_stride + step * p.a.column_stride;
    const int64_t in_b =
        batch * p.b.batch_stride + step * p.b.row_stride + column * p.b.column_stride;
    WidenBlock(p.dtype, p.a.From(in_a, p.dtype), rows, steps, a[0], kGemmDepth);
    WidenBlock(p.dtype, p.b.From(in_b, p.dtype), steps, columns, b[0], kGemmColumns);
    for (int64_t r = 0; r < rows; r += kOuterRows) {
      OuterTile tile{{}, sizeof(float), steps, b[0], kGemmColumns, sums[r], kGemmColumns, step > 0};
      PointAtRows(a, sizeof(a[0]), r, rows, tile.rows);
      MultiplyOuter<F32Product>(tile, columns);
    }
  }
  for (int64_t r = 0; r < rows; ++r) {
    char* const c = ElementAt(p.c_dtype, p.c.data,
                              batch * p.c.batch_stride + (row + r) * p.c.row_stride + column);
    for (int64_t i = 0; i < columns; i += kLanes) {
      Floats result = p.k == 0 ? Splat(0) : Splat(p.alpha) * hn::Load(kFloats, &sums[r][i]);
      if (p.beta != 0) result = hn::MulAdd(Splat(p.beta), LoadAt(p.c_dtype, c, i, columns), result);
      StoreAt(result, p.c_dtype, c, i, columns);
    }
  }
}

inline void RunGemm(const backend::GemmParams& p, void* /*scratch*/, Team& team) {
  const int64_t down = CeilDiv(p.m, kGemmRows);
  const int64_t across = CeilDiv(p.n, kGemmColumns);
  ForEach(team, p.batch * down * across, std::min(p.n, kGemmColumns) * p.k,
          [&](int64_t task) HWY_ATTR {
            MultiplyGemmBlock(p, task / across / down, task / across % down * kGemmRows,
                              task % across * kGemmColumns);
          });
}

}  // namespace reprise::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // REPRISE_CPU_KERNELS_GEMM_INL_H_
