// RMS, layer and group norm.
#if defined(REPRISE_CPU_KERNELS_NORM_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef REPRISE_CPU_KERNELS_NORM_INL_H_
#undef REPRISE_CPU_KERNELS_NORM_INL_H_
#else
#define REPRISE_CPU_KERNELS_NORM_INL_H_
#endif

#include <cmath>

#include "cpu/kernels/loops-inl.h"

HWY_BEFORE_NAMESPACE();
namespace reprise::cpu::HWY_NAMESPACE {

// What a norm takes from a row's elements, and then multiplies them by.
struct Moments {
  float mean = 0;
  float scale = 1;
};

inline HWY_NOINLINE Moments MomentsOf(DType any, const void* data, int64_t width,
                                      const backend::NormSpec& norm) {
  const float share = 1 / static_cast<float>(width);
  float mean = 0;
  double squares = 0;
  WithType(any, [&](DType dtype) REPRISE_INLINED {
    const auto at = [&](int64_t i, int64_t lanes)
                        REPRISE_INLINED { return StreamLanes(dtype, data, i, lanes); };
    if (norm.kind == ops::NormKind::kLayer) {
      mean = static_cast<float>(SumOverRun(width, at) / static_cast<double>(width));
    }
    squares = SumOverRun(width, [&](int64_t i, int64_t lanes) REPRISE_INLINED {
      const Floats x = at(i, lanes) - Splat(mean);
      return x * x;
    });
  });
  return {mean, 1 / std::sqrt(static_cast<float>(squares) * share + norm.epsilon)};
}

// A row as it reads after a norm, which may be kNone.
class NormedRow {
 public:
  NormedRow() = default;

  NormedRow(DType dtype, const void* data, int64_t width, const backend::NormSpec& norm)
      : dtype_(dtype), data_(data), width_(width), norm_(norm) {
    if (norm.kind != ops::NormKind::kNone) moments_ = MomentsOf(dtype, data, width, norm);
  }

  int64_t width() const { return width_; }

  // Lanes past the row's end are zero.
  HWY_INLINE Floats At(int64_t index) const {
    return index < width_ ? At(dtype_, index, std::min(kLanes, width_ - index)) : Splat(0);
  }

  // The same for a loop that knows the dtype and how many lanes are within the row.
  HWY_INLINE Floats At(DType dtype, int64_t index, int64_t lanes) const {
    Floats x = LoadLanes(dtype, data_, index, lanes);
    if (norm_.kind == ops::NormKind::kNone) return x;
    const Floats gain = LoadLanes(dtype, norm_.weight, index, lanes) + Splat(norm_.weight_offset);
    x = (x - Splat(moments_.mean)) * Splat(moments_.scale) * KeepFirst(gain, lanes, 0);
    return norm_.bias != nullptr ? x + LoadLanes(dtype, norm_.bias, index, lanes) : x;
  }

 private:
  DType dtype_ = DType::kF32;
  const void* data_ = nullptr;
  int64_t width_ = 0;
  backend::NormSpec norm_;
  Moments moments_;
};

HWY_INLINE void NormaliseRow(const backend::NormParams& p, DType dtype, int64_t row) {
  const char* const x = RowAt(dtype, p.x, row);
  char* const y = RowAt(dtype, p.y, row);
  const char* input = x;
  const char* residual = x;
  if (p.residual.data != nullptr) {
    residual = RowAt(dtype, p.residual, row);
    char* const sum = p.sum.data != nullptr ? RowAt(dtype, p.sum, row) : y;
    ForEachVector(p.width, [&](int64_t i, int64_t lanes) REPRISE_INLINED {
      StoreLanes(LoadLanes(dtype, x, i, lanes) + LoadLanes(dtype, residual, i, lanes), dtype, sum,
                 i, lanes);
    });
    input = sum;
  }
  const NormedRow normed(dtype, input, p.width, p.norm);
  const auto size = static_cast<int64_t>(SizeOf(dtype));
  const int64_t next_x = p.x.stride * size;
  const int64_t next_residual = p.residual.stride * size;
  ForEachVector(p.width, [&](int64_t i, int64_t lanes) REPRISE_INLINED {
    Prefetch(x, next_x + i * size);
    Prefetch(residual, next_residual + i * size);
    Prefetch(y, kReadAhead + i * size);
    StoreLanes(normed.At(dtype, i, lanes), dtype, y, i, lanes);
  });
}

inline void RunNorm(const backend::NormParams& p, void* /*scratch*/, Team& team) {
  ForEachSpan(team, p.rows, p.width + 64, [&](int64_t begin, int64_t end, int) HWY_ATTR {
    WithType(p.dtype, [&](DType dtype) REPRISE_INLINED {
      for (int64_t row = begin; row < end; ++row) NormaliseRow(p, dtype, row);
    });
  });
}

HWY_INLINE void NormaliseGroup(const backend::GroupNormParams& p, DType dtype, int64_t sample,
                               int64_t group) {
  const int64_t size = p.channel_size;
  const int64_t first = group * p.group_channels;
  const int64_t group_bytes = p.group_channels * size * static_cast<int64_t>(SizeOf(dtype));
  const char* x = ElementAt(dtype, RowAt(dtype, p.x, sample), first * size);
  char* y = ElementAt(dtype, RowAt(dtype, p.y, sample), first * size);
  const backend::NormSpec norm = p.norm;
  const Moments moments = MomentsOf(dtype, x, p.group_channels * size, norm);
  for (int64_t channel = first, end = first + p.group_channels; channel < end; ++channel) {
    const Floats gain =
        Splat((ValueAt(dtype, norm.weight, channel) + norm.weight_offset) * moments.scale);
    const Floats bias = Splat(norm.bias == nullptr ? 0 : ValueAt(dtype, norm.bias, channel));
    ForEachVector(size, [&](int64_t i, int64_t lanes) REPRISE_INLINED {
      Prefetch(ElementAt(dtype, x, i), group_bytes);
      Prefetch(ElementAt(dtype, y, i), kReadAhead);
      StoreLanes(hn::MulAdd(LoadLanes(dtype, x, i, lanes) - Splat(moments.mean), gain, bias), dtype,
                 y, i, lanes);
    });
    x = ElementAt(dtype, x, size);
    y = ElementAt(dtype, y, size);
  }
}

inline void RunGroupNorm(const backend::GroupNormParams& p, void* /*scratch*/, Team& team) {
  ForEach(team, p.batch * p.groups, p.group_channels * p.channel_size, [&](int64_t task) HWY_ATTR {
    WithType(p.dtype, [&](DType dtype) REPRISE_INLINED {
      NormaliseGroup(p, dtype, task / p.groups, task % p.groups);
    });
  });
}

}  // namespace reprise::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // REPRISE_CPU_KERNELS_NORM_INL_H_
