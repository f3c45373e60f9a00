// RMS norm and layer norm.
#if defined(REPRISE_CPU_KERNELS_NORM_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef REPRISE_CPU_KERNELS_NORM_INL_H_
#undef REPRISE_CPU_KERNELS_NORM_INL_H_
#else
#define REPRISE_CPU_KERNELS_NORM_INL_H_
#endif

#include <cmath>

#include "cpu/kernels/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace reprise::cpu::HWY_NAMESPACE {

// A row as it reads after a norm, which may be kNone.
class NormedRow {
 public:
  NormedRow() = default;

  NormedRow(DType dtype, const void* data, int64_t width, const backend::NormSpec& norm)
      : dtype_(dtype), data_(data), width_(width), norm_(norm) {
    if (norm.kind == ops::NormKind::kNone) return;
    if (norm.kind == ops::NormKind::kLayer) {
      Floats sum = Splat(0);
      for (int64_t i = 0; i < width; i += kLanes) sum = sum + LoadAt(dtype, data, i, width);
      mean_ = SumOf(sum) / static_cast<float>(width);
    }
    Floats squares = Splat(0);
    for (int64_t i = 0; i < width; i += kLanes) {
      const Floats x = KeepFirst(LoadAt(dtype, data, i, width) - Splat(mean_), width - i, 0);
      squares = hn::MulAdd(x, x, squares);
    }
    scale_ = 1.0F / std::sqrt(SumOf(squares) / static_cast<float>(width) + norm.epsilon);
  }

  // Lanes past the row's end are zero.
  HWY_INLINE Floats At(int64_t index) const {
    Floats x = LoadAt(dtype_, data_, index, width_);
    if (norm_.kind == ops::NormKind::kNone) return x;
    x = (x - Splat(mean_)) * Splat(scale_) *
        KeepFirst(LoadAt(dtype_, norm_.weight, index, width_) + Splat(norm_.weight_offset),
                  width_ - index, 0);
    return norm_.bias != nullptr ? x + LoadAt(dtype_, norm_.bias, index, width_) : x;
  }

 private:
  DType dtype_ = DType::kF32;
  const void* data_ = nullptr;
  int64_t width_ = 0;
  backend::NormSpec norm_;
  float mean_ = 0;
  float scale_ = 1;
};

inline void RunNorm(const backend::NormParams& p, void* /*scratch*/, Team& team) {
  ForEach(team, p.rows, p.width, [&](int64_t row) HWY_ATTR {
    const NormedRow x(p.dtype, RowAt(p.dtype, p.x, row), p.width, p.norm);
    char* const y = RowAt(p.dtype, p.y, row);
    for (int64_t i = 0; i < p.width; i += kLanes) StoreAt(x.At(i), p.dtype, y, i, p.width);
  });
}

}  // namespace reprise::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // REPRISE_CPU_KERNELS_NORM_INL_H_
