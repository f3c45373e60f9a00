// RMS, layer and group norm.
#if defined(REPRISE_CPU_KERNELS_NORM_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef REPRISE_CPU_KERNELS_NORM_INL_H_
#undef REPRISE_CPU_KERNELS_NORM_INL_H_
#else
#define REPRISE_CPU_KERNELS_NORM_INL_H_
#endif

#include <cmath>

#include "cpu/kernels/strided-inl.h"

HWY_BEFORE_NAMESPACE();
namespace reprise::cpu::HWY_NAMESPACE {

// A row as it reads after a norm, which may be kNone.
class NormedRow {
 public:
  NormedRow() = default;

  NormedRow(DType dtype, const void* data, int64_t width, const backend::NormSpec& norm)
      : dtype_(dtype), data_(data), width_(width), norm_(norm) {
    if (norm.kind == ops::NormKind::kNone) return;
    const auto count = static_cast<float>(width);
    const auto at = [&](int64_t i)
                        HWY_ATTR { return LoadAt(dtype, data, i, width) - Splat(mean_); };
    if (norm.kind == ops::NormKind::kLayer) mean_ = SumOverRun(width, at) / count;
    const float squares = SumOverRun(width, [&](int64_t i) HWY_ATTR {
      const Floats x = at(i);
      return x * x;
    });
    scale_ = 1.0F / std::sqrt(squares / count + norm.epsilon);
  }

  // Before the weight and the bias.
  HWY_INLINE Floats Standardised(Floats x) const { return (x - Splat(mean_)) * Splat(scale_); }

  // Lanes past the row's end are zero.
  HWY_INLINE Floats At(int64_t index) const {
    Floats x = LoadAt(dtype_, data_, index, width_);
    if (norm_.kind == ops::NormKind::kNone) return x;
    x = Standardised(x) *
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
    const char* input = RowAt(p.dtype, p.x, row);
    char* const y = RowAt(p.dtype, p.y, row);
    if (p.residual.data != nullptr) {
      const char* const residual = RowAt(p.dtype, p.residual, row);
      char* const sum = p.sum.data != nullptr ? RowAt(p.dtype, p.sum, row) : y;
      for (int64_t i = 0; i < p.width; i += kLanes) {
        StoreAt(LoadAt(p.dtype, input, i, p.width) + LoadAt(p.dtype, residual, i, p.width), p.dtype,
                sum, i, p.width);
      }
      input = sum;
    }
    const NormedRow x(p.dtype, input, p.width, p.norm);
    for (int64_t i = 0; i < p.width; i += kLanes) StoreAt(x.At(i), p.dtype, y, i, p.width);
  });
}

inline void RunGroupNorm(const backend::GroupNormParams& p, void* /*scratch*/, Team& team) {
  const int64_t size = p.channel_size;
  ForEach(team, p.batch * p.groups, p.group_channels * size, [&](int64_t task) HWY_ATTR {
    const int64_t first = task % p.groups * p.group_channels;
    const auto channel_of = [&](const backend::Rows& samples, int64_t channel) HWY_ATTR {
      return ElementAt(p.dtype, RowAt(p.dtype, samples, task / p.groups), channel * size);
    };
    const NormedRow group(p.dtype, channel_of(p.x, first), p.group_channels * size, p.norm);
    for (int64_t channel = first; channel < first + p.group_channels; ++channel) {
      const auto repeated = [&](const void* data) HWY_ATTR {
        return Splat(data == nullptr ? 0
                                     : hn::GetLane(LoadAt(p.dtype, data, channel, channel + 1)));
      };
      const Floats gain = repeated(p.norm.weight) + Splat(p.norm.weight_offset);
      const Floats bias = repeated(p.norm.bias);
      const char* const x = channel_of(p.x, channel);
      char* const y = channel_of(p.y, channel);
      for (int64_t i = 0; i < size; i += kLanes) {
        StoreAt(hn::MulAdd(group.Standardised(LoadAt(p.dtype, x, i, size)), gain, bias), p.dtype, y,
                i, size);
      }
    }
  });
}

}  // namespace reprise::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // REPRISE_CPU_KERNELS_NORM_INL_H_
