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

// One row, which is read three times, in runs.
class SoftmaxRow {
 public:
  using Params = backend::SoftmaxParams;

  SoftmaxRow(const Params& p, int64_t row)
      : p_(p),
        at_(OffsetsAt(p.rows, row)),
        seen_(std::max<int64_t>(p.seen + at_[Params::kQuery], 0)) {}

  void Run() {
    Floats highest = Splat(-kInfinity);
    for (int64_t start = 0; start < seen_; start += kStridedRun) {
      const int64_t count = ReadLogits(start);
      for (int64_t i = 0; i < count; i += kLanes) {
        highest = hn::IfThenElse(Logits(i) > highest, Logits(i), highest);
      }
    }
    const float top = MaxOf(highest);
    const Floats shift = Splat(top == -kInfinity ? 0 : top);
    const auto power = [&](int64_t i) HWY_ATTR { return SafeExp(Logits(i) - shift); };
    double total = 0;
    for (int64_t start = 0; start < seen_; start += kStridedRun) {
      total += SumOverRun(ReadLogits(start), power);
    }
    const Floats factor = Splat(total == 0 ? 0 : static_cast<float>(1 / total));
    for (int64_t start = 0; start < p_.width; start += kStridedRun) {
      WriteRun(p_.y, at_[Params::kY] + start, 1, ReadLogits(start),
               [&](int64_t i) HWY_ATTR { return power(i) * factor; });
    }
  }

 private:
  HWY_INLINE Floats Logits(int64_t index) const { return hn::Load(kFloats, logits_ + index); }

  // Scales and masks the run from `start`, and returns its length.
  int64_t ReadLogits(int64_t start) {
    const int64_t count = std::min(kStridedRun, p_.width - start);
    const RunReader x(p_.x, at_[Params::kX] + start, 1, count);
    const RunReader mask(p_.mask, at_[Params::kMask] + start * p_.mask_stride, p_.mask_stride,
                         count);
    for (int64_t i = 0; i < count; i += kLanes) {
      Floats logits = x.At(i) * Splat(p_.scale);
      if (p_.mask.dtype == DType::kI32) {
        const auto hidden = hn::BitCast(kInts, mask.At(i)) == SplatInt(0);
        logits = hn::IfThenElse(hn::RebindMask(kFloats, hidden), Splat(-kInfinity), logits);
      } else {
        logits = logits + mask.At(i);
      }
      hn::Store(KeepFirst(logits, seen_ - start - i, -kInfinity), kFloats, logits_ + i);
    }
    return count;
  }

  const Params& p_;
  const std::array<int64_t, 4> at_;
  const int64_t seen_;
  HWY_ALIGN float logits_[kStridedRun];
};

inline void RunSoftmax(const backend::SoftmaxParams& p, void* /*scratch*/, Team& team) {
  ForEach(team, p.rows.Count(), p.width, [&](int64_t row) HWY_ATTR { SoftmaxRow(p, row).Run(); });
}

}  // namespace reprise::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // REPRISE_CPU_KERNELS_SOFTMAX_INL_H_
