// Sum, mean, max and argmax. The terms of each output are cut into pieces by the shape alone, and
// the pieces are combined in order, so the number of threads does not matter.
#if defined(REPRISE_CPU_KERNELS_REDUCTION_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef REPRISE_CPU_KERNELS_REDUCTION_INL_H_
#undef REPRISE_CPU_KERNELS_REDUCTION_INL_H_
#else
#define REPRISE_CPU_KERNELS_REDUCTION_INL_H_
#endif

#include <cmath>

#include "cpu/kernels/strided-inl.h"

HWY_BEFORE_NAMESPACE();
namespace reprise::cpu::HWY_NAMESPACE {

// A sum so far, or the best term so far and its position.
struct ReducedTerms {
  double value;
  int64_t position;
};

class Reduction {
 public:
  using Params = backend::ReduceParams;

  explicit Reduction(const Params& p)
      : p_(p),
        sums_(p.kind == backend::ReduceKind::kSum || p.kind == backend::ReduceKind::kMean),
        columns_(p.AcrossColumns()),
        outputs_(p.kept.Count()),
        terms_(p.reduced.Count()),
        piece_terms_(columns_ ? 256 : 16384),
        pieces_(CeilDiv(terms_, piece_terms_)) {}

  size_t ScratchBytes() const {
    return pieces_ == 1 ? 0 : outputs_ * pieces_ * sizeof(ReducedTerms);
  }

  void Run(void* scratch, Team& team) {
    partial_ = static_cast<ReducedTerms*>(scratch);
    const int64_t cost = std::min(terms_, piece_terms_);
    if (columns_) {
      const int64_t width = p_.kept.axes[0].size;
      const int64_t strips = CeilDiv(width, kStridedRun);
      ForEach(team, outputs_ / width * strips * pieces_, cost * std::min(width, kStridedRun),
              [&](int64_t task) HWY_ATTR {
                const int64_t left = task % strips * kStridedRun;
                ReduceColumns(task / strips / pieces_ * width + left,
                              std::min(kStridedRun, width - left), task / strips % pieces_);
              });
    } else {
      ForEach(team, outputs_ * pieces_, cost,
              [&](int64_t task) HWY_ATTR { ReduceRow(task / pieces_, task % pieces_); });
    }
    if (pieces_ == 1) return;
    ForEach(team, outputs_, pieces_, [&](int64_t output) HWY_ATTR {
      ReducedTerms all = Nothing();
      for (int64_t piece = 0; piece < pieces_; ++piece) {
        Combine(all, partial_[output * pieces_ + piece]);
      }
      WriteRun(p_.y, OffsetsAt(p_.kept, output)[Params::kY], 1, 1,
               [&](int64_t) HWY_ATTR { return Result(all); });
    });
  }

 private:
  ReducedTerms Nothing() const { return {sums_ ? 0 : -kInfinity, INT64_MAX}; }

  void Combine(ReducedTerms& all, const ReducedTerms& more) const {
    if (sums_) {
      all.value += more.value;
      return;
    }
    const bool tie = more.value == all.value || (std::isnan(more.value) && std::isnan(all.value));
    if (tie ? more.position < all.position : more.value > all.value || std::isnan(more.value)) {
      all = more;
    }
  }

  // What y holds. Adding 0 makes a maximum of -0 the same as one of 0.
  HWY_INLINE Floats Result(Floats values, Ints positions) const {
    if (p_.kind == backend::ReduceKind::kArgMax) return hn::BitCast(kFloats, positions);
    return p_.kind == backend::ReduceKind::kMean ? values / Splat(static_cast<float>(terms_))
                                                 : values + Splat(0);
  }
  HWY_INLINE Floats Result(const ReducedTerms& all) const {
    return Result(Splat(static_cast<float>(all.value)),
                  SplatInt(static_cast<int32_t>(all.position)));
  }

  // Where `terms` is higher than `best`, or is the first NaN, takes it and its position.
  static HWY_INLINE void KeepBest(Floats terms, Ints at, Floats& best, Ints& positions) {
    const auto better = hn::Or(terms > best, hn::AndNot(hn::IsNaN(best), hn::IsNaN(terms)));
    best = hn::IfThenElse(better, terms, best);
    positions = hn::IfThenElse(hn::RebindMask(kInts, better), at, positions);
  }

  // The position counts from the start of the run.
  ReducedTerms ReduceRun(const RunReader& run, int64_t count) const {
    if (sums_) return {SumOverRun(count, [&](int64_t i) HWY_ATTR { return run.At(i); }), 0};
    Floats best = Splat(-kInfinity);
    Ints starts = SplatInt(0);
    for (int64_t i = 0; i < count; i += kLanes) {
      KeepBest(KeepFirst(run.At(i), count - i, -kInfinity), SplatInt(static_cast<int32_t>(i)), best,
               starts);
    }
    HWY_ALIGN float values[kLanes];
    HWY_ALIGN int32_t positions[kLanes];
    hn::Store(best, kFloats, values);
    hn::Store(starts, kInts, positions);
    ReducedTerms all = Nothing();
    for (int64_t lane = 0; lane < kLanes; ++lane) {
      Combine(all, {values[lane], positions[lane] + lane});
    }
    return all;
  }

  void ReduceRow(int64_t output, int64_t piece) const {
    const auto origin = OffsetsAt(p_.kept, output);
    const auto& axis = p_.reduced.axes[0];
    const int64_t longest = axis.strides[Params::kX] <= 1 ? piece_terms_ : kStridedRun;
    const int64_t end = std::min(terms_, (piece + 1) * piece_terms_);
    ReducedTerms all = Nothing();
    for (int64_t term = piece * piece_terms_; term < end;) {
      const int64_t count = std::min({longest, end - term, axis.size - term % axis.size});
      const auto at = OffsetsAt(p_.reduced, term);
      const ReducedTerms run = ReduceRun(
          {p_.x, origin[Params::kX] + at[Params::kX], axis.strides[Params::kX], count}, count);
      Combine(all,
              {run.value, at[Params::kPosition] + run.position * axis.strides[Params::kPosition]});
      term += count;
    }
    if (pieces_ == 1) {
      return WriteRun(p_.y, origin[Params::kY], 1, 1,
                      [&](int64_t) HWY_ATTR { return Result(all); });
    }
    partial_[output * pieces_ + piece] = all;
  }

  // One piece of each of `count` neighbouring outputs.
  void ReduceColumns(int64_t output, int64_t count, int64_t piece) const {
    const auto origin = OffsetsAt(p_.kept, output);
    const int64_t* const strides = p_.kept.axes[0].strides;
    const int64_t first = piece * piece_terms_;
    HWY_ALIGN float values[kStridedRun];
    HWY_ALIGN int32_t positions[kStridedRun];
    std::fill_n(values, RoundUp(count, kLanes), static_cast<float>(Nothing().value));
    std::fill_n(positions, RoundUp(count, kLanes), static_cast<int32_t>(first));
    for (int64_t term = first; term < std::min(terms_, first + piece_terms_); ++term) {
      const RunReader run(p_.x, origin[Params::kX] + term * p_.reduced.axes[0].strides[Params::kX],
                          strides[Params::kX], count);
      for (int64_t i = 0; i < count; i += kLanes) {
        Floats so_far = hn::Load(kFloats, values + i);
        if (sums_) {
          so_far = so_far + run.At(i);
        } else {
          Ints at = hn::Load(kInts, positions + i);
          KeepBest(run.At(i), SplatInt(static_cast<int32_t>(term)), so_far, at);
          hn::Store(at, kInts, positions + i);
        }
        hn::Store(so_far, kFloats, values + i);
      }
    }
    if (pieces_ == 1) {
      return WriteRun(
          p_.y, origin[Params::kY], strides[Params::kY], count, [&](int64_t i) HWY_ATTR {
            return Result(hn::Load(kFloats, values + i), hn::Load(kInts, positions + i));
          });
    }
    for (int64_t i = 0; i < count; ++i) {
      partial_[(output + i) * pieces_ + piece] = {values[i], positions[i]};
    }
  }

  const Params& p_;
  const bool sums_;
  const bool columns_;
  const int64_t outputs_, terms_, piece_terms_, pieces_;
  ReducedTerms* partial_ = nullptr;  // [outputs, pieces]
};

inline size_t ReduceScratch(const backend::ReduceParams& p, const DeviceProperties& /*device*/) {
  return Reduction(p).ScratchBytes();
}

inline void RunReduce(const backend::ReduceParams& p, void* scratch, Team& team) {
  Reduction(p).Run(scratch, team);
}

}  // namespace reprise::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // REPRISE_CPU_KERNELS_REDUCTION_INL_H_
