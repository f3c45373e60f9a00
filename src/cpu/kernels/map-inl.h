// Copies that change dtype or strides.
#if defined(REPRISE_CPU_KERNELS_MAP_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef REPRISE_CPU_KERNELS_MAP_INL_H_
#undef REPRISE_CPU_KERNELS_MAP_INL_H_
#else
#define REPRISE_CPU_KERNELS_MAP_INL_H_
#endif

#include <utility>

#include "cpu/kernels/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace reprise::cpu::HWY_NAMESPACE {

template <size_t kBytes>
void MoveElements(const char* src, int64_t src_stride, char* dst, int64_t dst_stride,
                  int64_t count) {
  for (int64_t i = 0; i < count; ++i) {
    std::memcpy(dst + i * dst_stride * kBytes, src + i * src_stride * kBytes, kBytes);
  }
}

// A strided conversion goes in squares of this side, whose cache lines are then used in full.
constexpr int64_t kConvertSide = 64;

// Converts part of a row: at most kConvertSide elements, unless both sides are contiguous.
inline void ConvertPart(const backend::ConvertParams& p, int64_t row, int64_t column,
                        int64_t count) {
  const auto at = [&](const backend::StridedMatrix& matrix) HWY_ATTR {
    return ElementAt(matrix.dtype, matrix.data,
                     row * matrix.row_stride + column * matrix.column_stride);
  };
  const auto mover = [](DType dtype) HWY_ATTR {
    return SizeOf(dtype) == 2 ? MoveElements<2> : MoveElements<4>;
  };
  HWY_ALIGN char gathered[kConvertSide * sizeof(float)];
  HWY_ALIGN char converted[kConvertSide * sizeof(float)];
  const bool gather = p.src.column_stride != 1;
  const bool scatter = p.dst.column_stride != 1;
  if (gather) mover(p.src.dtype)(at(p.src), p.src.column_stride, gathered, 1, count);
  ConvertRun(p.src.dtype, gather ? gathered : at(p.src), p.dst.dtype,
             scatter ? converted : at(p.dst), count);
  if (scatter) mover(p.dst.dtype)(converted, 1, at(p.dst), p.dst.column_stride, count);
}

inline void RunConvert(const backend::ConvertParams& params, void* /*scratch*/, Team& team) {
  backend::ConvertParams p = params;
  if (p.rows > 1 && (p.columns == 1 || p.dst.row_stride < p.dst.column_stride)) {
    std::swap(p.rows, p.columns);
    std::swap(p.src.row_stride, p.src.column_stride);
    std::swap(p.dst.row_stride, p.dst.column_stride);
  }
  const bool contiguous = p.src.column_stride == 1 && p.dst.column_stride == 1;
  const int64_t height = std::min(p.rows, contiguous ? 1 : kConvertSide);
  const int64_t width = std::min(p.columns, contiguous ? 16384 : kConvertSide);
  const int64_t across = CeilDiv(p.columns, width);
  ForEach(team, CeilDiv(p.rows, height) * across, height * width, [&](int64_t task) HWY_ATTR {
    const int64_t top = task / across * height;
    const int64_t column = task % across * width;
    for (int64_t row = top; row < std::min(p.rows, top + height); ++row) {
      ConvertPart(p, row, column, std::min(width, p.columns - column));
    }
  });
}

}  // namespace reprise::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // REPRISE_CPU_KERNELS_MAP_INL_H_
