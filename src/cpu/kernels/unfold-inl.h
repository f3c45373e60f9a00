// The patches that turn a convolution into a matrix product.
#if defined(REPRISE_CPU_KERNELS_UNFOLD_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef REPRISE_CPU_KERNELS_UNFOLD_INL_H_
#undef REPRISE_CPU_KERNELS_UNFOLD_INL_H_
#else
#define REPRISE_CPU_KERNELS_UNFOLD_INL_H_
#endif

#include "cpu/kernels/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace reprise::cpu::HWY_NAMESPACE {

// One row of the patches: one tap of one channel of one image.
template <class Bits>
void UnfoldTap(const backend::UnfoldParams& p, int64_t patch_row) {
  const int64_t plane = patch_row / p.across.taps / p.down.taps;
  const int64_t top = patch_row / p.across.taps % p.down.taps * p.down.dilation - p.down.padding;
  const int64_t left = patch_row % p.across.taps * p.across.dilation - p.across.padding;
  const Bits* const x = static_cast<const Bits*>(p.x) + plane / p.channels * p.image_stride +
                        plane % p.channels * p.channel_stride;
  Bits* const patch = static_cast<Bits*>(p.patches.data) + patch_row * p.patches.stride;
  for (int64_t i = 0; i < p.count;) {
    const int64_t row = top + (p.first + i) / p.y_width * p.down.stride;
    const int64_t start = (p.first + i) % p.y_width;
    const int64_t end = std::min(p.count, i + p.y_width - start);
    const int64_t width = row >= 0 && row < p.down.size ? p.across.size : 0;
    for (int64_t column = left + start * p.across.stride; i < end; ++i, column += p.across.stride) {
      patch[i] = column >= 0 && column < width
                     ? x[row * p.down.x_stride + column * p.across.x_stride]
                     : Bits{0};
    }
  }
}

template <class Bits>
void Unfold(const backend::UnfoldParams& p, Team& team) {
  ForEach(team, p.images * p.channels * p.down.taps * p.across.taps, p.count,
          [&](int64_t patch_row) HWY_ATTR { UnfoldTap<Bits>(p, patch_row); });
  if (p.bias == nullptr) return;
  ForEach(team, p.images * p.outputs, p.count, [&](int64_t plane) HWY_ATTR {
    const int64_t output = plane % p.outputs;
    const Bits bias = static_cast<const Bits*>(p.bias)[output];
    Bits* const y = static_cast<Bits*>(p.y.data) + plane / p.outputs * p.y.batch_stride +
                    output * p.y.row_stride;
    for (int64_t i = 0; i < p.count; ++i) y[i * p.y.column_stride] = bias;
  });
}

inline void RunUnfold(const backend::UnfoldParams& p, void* /*scratch*/, Team& team) {
  (p.dtype == DType::kF32 ? Unfold<uint32_t> : Unfold<uint16_t>)(p, team);
}

}  // namespace reprise::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // REPRISE_CPU_KERNELS_UNFOLD_INL_H_
