// Softmax.
#if defined(REPRISE_CPU_KERNELS_SOFTMAX_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef REPRISE_CPU_KERNELS_SOFTMAX_INL_H_
#undef REPRISE_CPU_KERNELS_SOFTMAX_INL_H_
#else
#define REPRISE_CPU_KERNELS_SOFTMAX_INL_H_
#endif

#include "cpu/kernels/exponential-inl.h"
#include "cpu/kernels/strided-inl.h"

HWY_BEFORE_NAMESPACE();
namespace reprise::cpu::HWY_NAMESPACE {

// One row, in blocks. A row of several blocks is read twice.
class SoftmaxRow {
 public:
  using Params = backend::SoftmaxParams;

  SoftmaxRow(const Params& p, int64_t row)
      : p_(p),
        at_(OffsetsAt(p.rows, row)),
        seen_(std::clamp<int64_t>(p.seen + at_[Params::kQuery], 0, p.width)) {}

  void Run() {
    // A finite start: subtracting it from a masked logit gives no NaN.
    float peak = std::numeric_limits<float>::lowest();
    double total = 0;
    for (int64_t start = 0; start < seen_; start += kBlock) {
      const float highest = std::max(peak, ReadLogits(start));
      if (start > 0) total *= std::exp(double{peak} - highest);
      peak = highest;
      total += Exponentiate(start, peak);
    }
    const float factor = total == 0 ? 0 : static_cast<float>(1 / total);
    for (int64_t start = 0; start < seen_; start += kBlock) {
      if (seen_ > kBlock) {
        ReadLogits(start);
        Exponentiate(start, peak);
      }
      Write(start, factor);
    }
    // A row with a NaN is NaN throughout.
    char* const hidden = ElementAt(p_.y.dtype, p_.y.data, at_[Params::kY] + seen_);
    if (std::isnan(factor)) return FillRun(kNan, p_.y.dtype, hidden, p_.width - seen_);
    if (seen_ < p_.width) std::memset(hidden, 0, (p_.width - seen_) * SizeOf(p_.y.dtype));
  }

 private:
  static constexpr int64_t kBlock = 4 * kStridedRun;

  int64_t CountFrom(int64_t start) const { return std::min(kBlock, seen_ - start); }

  // Scales and masks a block. Returns its highest logit, or anything if it has a NaN.
  HWY_NOINLINE float ReadLogits(int64_t start) {
    const int64_t count = CountFrom(start);
    const char* const x = ElementAt(p_.x.dtype, p_.x.data, at_[Params::kX] + start);
    const Floats scale = Splat(p_.scale);
    Floats peaks = Splat(-kInfinity);
    const auto keep = [&](Floats logits, int64_t i, int64_t lanes) REPRISE_INLINED {
      logits = KeepFirst(logits, lanes, -kInfinity);
      hn::Store(logits, kFloats, logits_ + i);
      peaks = hn::Max(peaks, logits);
    };
    WithType(p_.x.dtype, [&](DType dtype) REPRISE_INLINED {
      ForEachVector(count, [&](int64_t i, int64_t lanes) REPRISE_INLINED {
        keep(LoadLanes(dtype, x, i, lanes) * scale, i, lanes);
      });
    });
    if (p_.mask.data == nullptr) return MaxOf(peaks);

    peaks = Splat(-kInfinity);
    const bool boolean = p_.mask.dtype == DType::kI32;
    RunBuffer buffer;
    for (int64_t first = 0; first < count; first += kStridedRun) {
      const int64_t length = std::min(kStridedRun, count - first);
      const void* const mask = buffer.Read(
          p_.mask, at_[Params::kMask] + (start + first) * p_.mask_stride, p_.mask_stride, length);
      WithType(CarrierOf(p_.mask.dtype), [&](DType dtype) REPRISE_INLINED {
        ForEachVector(length, [&](int64_t i, int64_t lanes) REPRISE_INLINED {
          const Floats logits = hn::Load(kFloats, logits_ + first + i);
          const Floats term = StreamLanes(dtype, mask, i, lanes);
          const auto hidden = hn::RebindMask(kFloats, hn::BitCast(kInts, term) == SplatInt(0));
          keep(dtype == DType::kF32 && boolean ? hn::IfThenElse(hidden, Splat(-kInfinity), logits)
                                               : logits + term,
               first + i, lanes);
        });
      });
    }
    return MaxOf(peaks);
  }

  // Returns the powers' sum. Memory would be idle, so it fetches this block's y and the next x.
  HWY_NOINLINE float Exponentiate(int64_t start, float peak) {
    const int64_t count = CountFrom(start);
    const auto size = static_cast<int64_t>(SizeOf(p_.x.dtype));
    const char* const x = ElementAt(p_.x.dtype, p_.x.data, at_[Params::kX]);
    const char* const y = ElementAt(p_.y.dtype, p_.y.data, at_[Params::kY] + start);
    const int64_t next =
        size * (start + kBlock < seen_ ? start + kBlock : p_.rows.axes[0].strides[Params::kX]);
    return static_cast<float>(SumOverRun(count, [&](int64_t i, int64_t) REPRISE_INLINED {
      Prefetch(x, next + i * size);
      Prefetch(y, i * size);
      const Floats power = BoundedExp(hn::Load(kFloats, logits_ + i) - Splat(peak));
      hn::Store(power, kFloats, logits_ + i);
      return power;
    }));
  }

  HWY_NOINLINE void Write(int64_t start, float factor) const {
    char* const y = ElementAt(p_.y.dtype, p_.y.data, at_[Params::kY] + start);
    WithType(p_.y.dtype, [&](DType dtype) REPRISE_INLINED {
      ForEachVector(CountFrom(start), [&](int64_t i, int64_t lanes) REPRISE_INLINED {
        StoreLanes(hn::Load(kFloats, logits_ + i) * Splat(factor), dtype, y, i, lanes);
      });
    });
  }

  const Params& p_;
  const std::array<int64_t, 4> at_;
  const int64_t seen_;
  HWY_ALIGN float logits_[kBlock];
};

inline void RunSoftmax(const backend::SoftmaxParams& p, void* /*scratch*/, Team& team) {
  ForEach(team, p.rows.Count(), p.width + 64,
          [&](int64_t row) HWY_ATTR { SoftmaxRow(p, row).Run(); });
}

}  // namespace reprise::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // REPRISE_CPU_KERNELS_SOFTMAX_INL_H_
