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
        outputs_(p.kept.Count()),
        terms_(p.reduced.Count()),
        columns_(p.AcrossColumns() ||
                 (p.reduced.rank == 1 && terms_ <= kFewTerms && p.kept.axes[0].size >= kFewTerms)),
        fold_(FoldOf(p)),
        piece_terms_(columns_ ? 256 * fold_ : 32768),
        pieces_(DivideUp(terms_, piece_terms_)) {}

  size_t ScratchBytes() const {
    return pieces_ == 1 ? 0 : outputs_ * pieces_ * sizeof(ReducedTerms);
  }

  void Run(void* scratch, Team& team) {
    partial_ = static_cast<ReducedTerms*>(scratch);
    const int64_t cost = std::min(terms_, piece_terms_);
    if (columns_) {
      const int64_t width = p_.kept.axes[0].size;
      const int64_t strips = DivideUp(width, kStridedRun);
      const int64_t strip = RoundUp(DivideUp(width, strips), 32);
      ForEach(team, outputs_ / width * strips * pieces_, cost * std::min(width, kStridedRun) / 4,
              [&](int64_t task) HWY_ATTR {
                const int64_t left = task % strips * strip;
                ReduceColumns(task / strips / pieces_ * width + left, std::min(strip, width - left),
                              task / strips % pieces_);
              });
    } else {
      ForEach(team, outputs_ * pieces_, cost / 4 + 64,
              [&](int64_t task) HWY_ATTR { ReduceRow(task / pieces_, task % pieces_); });
    }
    if (pieces_ == 1) return;
    ForEach(team, outputs_, 4 * pieces_ + 16, [&](int64_t output) HWY_ATTR {
      ReducedTerms all = Nothing();
      for (int64_t piece = 0; piece < pieces_; ++piece) {
        Combine(all, partial_[piece * outputs_ + output]);
      }
      Write(OffsetsAt(p_.kept, output)[Params::kY], all);
    });
  }

 private:
  // Rows this short go quicker as columns, though those are then strided.
  static constexpr int64_t kFewTerms = 16;

  // How many terms of a few dense columns to take as one row, so that they fill vectors.
  static int64_t FoldOf(const Params& p) {
    const auto& columns = p.kept.axes[0];
    const bool dense = p.AcrossColumns() && columns.strides[Params::kX] == 1 &&
                       p.reduced.axes[0].strides[Params::kX] == columns.size;
    return dense && columns.size < 64 && p.reduced.Count() >= 256 ? 16 : 1;
  }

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

  void Write(int64_t offset, const ReducedTerms& all) const {
    const Floats result =
        Result(Splat(static_cast<float>(all.value)), SplatInt(static_cast<int32_t>(all.position)));
    StoreLanes(result, CarrierOf(p_.y.dtype), p_.y.data, offset, 1);
  }

  // Where `terms` is higher than `best`, or is the first NaN, takes it and its position.
  static HWY_INLINE void KeepBest(Floats terms, Ints at, Floats& best, Ints& positions) {
    const auto better = hn::Or(terms > best, hn::AndNot(hn::IsNaN(best), hn::IsNaN(terms)));
    best = hn::IfThenElse(better, terms, best);
    positions = hn::IfThenElse(hn::RebindMask(kInts, better), at, positions);
  }

  // The position counts from the start of the run.
  ReducedTerms ReduceRun(const void* run, int64_t count) const {
    if (!sums_) {
      const float peak = PeakOfRun(p_.x.dtype, run, count);
      return {peak,
              p_.kind == backend::ReduceKind::kMax ? 0 : FindInRun(p_.x.dtype, run, count, peak)};
    }
    double sum = 0;
    WithType(p_.x.dtype, [&](DType dtype) REPRISE_INLINED {
      sum = SumOverRun(count, [&](int64_t i, int64_t lanes)
                                  REPRISE_INLINED { return StreamLanes(dtype, run, i, lanes); });
    });
    return {sum, 0};
  }

  void ReduceRow(int64_t output, int64_t piece) const {
    const auto origin = OffsetsAt(p_.kept, output);
    const auto& axis = p_.reduced.axes[0];
    const int64_t longest = axis.strides[Params::kX] == 1 ? piece_terms_ : kStridedRun;
    const int64_t end = std::min(terms_, (piece + 1) * piece_terms_);
    ReducedTerms all = Nothing();
    RunBuffer buffer;
    for (int64_t term = piece * piece_terms_; term < end;) {
      const int64_t count = std::min({longest, end - term, axis.size - term % axis.size});
      const auto at = OffsetsAt(p_.reduced, term);
      const ReducedTerms run = ReduceRun(
          buffer.Read(p_.x, origin[Params::kX] + at[Params::kX], axis.strides[Params::kX], count),
          count);
      Combine(all,
              {run.value, at[Params::kPosition] + run.position * axis.strides[Params::kPosition]});
      term += count;
    }
    if (pieces_ == 1) return Write(origin[Params::kY], all);
    partial_[piece * outputs_ + output] = all;
  }

  struct Columns {
    HWY_ALIGN float values[kStridedRun];
    HWY_ALIGN int32_t positions[kStridedRun];
  };

  // Takes in `rows` runs that lie `step` elements apart, and prefetches as many that follow.
  HWY_NOINLINE void AddToColumns(const void* runs, int64_t step, int64_t rows, int64_t count,
                                 int64_t term, Columns& columns) const {
    const bool sums = sums_;
    const int64_t fold = fold_;
    WithType(p_.x.dtype, [&](DType dtype) REPRISE_INLINED {
      const int64_t ahead = rows * step * static_cast<int64_t>(SizeOf(dtype));
      ForEachVector(count, [&](int64_t i, int64_t lanes) REPRISE_INLINED {
        const auto terms = [&](int64_t row) REPRISE_INLINED {
          Prefetch(ElementAt(dtype, runs, row * step + i), ahead);
          return LoadLanes(dtype, runs, row * step + i, lanes);
        };
        Floats so_far = hn::Load(kFloats, columns.values + i);
        if (sums) {
          for (int64_t row = 0; row < rows; ++row) so_far = so_far + terms(row);
        } else {
          Ints at = hn::Load(kInts, columns.positions + i);
          for (int64_t row = 0; row < rows; ++row) {
            KeepBest(KeepFirst(terms(row), lanes, -kInfinity),
                     SplatInt(static_cast<int32_t>(term + row * fold)), so_far, at);
          }
          hn::Store(at, kInts, columns.positions + i);
        }
        hn::Store(so_far, kFloats, columns.values + i);
      });
    });
  }

  // One piece of each of `count` neighbouring outputs.
  void ReduceColumns(int64_t output, int64_t count, int64_t piece) const {
    const auto origin = OffsetsAt(p_.kept, output);
    const int64_t* const strides = p_.kept.axes[0].strides;
    const int64_t step = p_.reduced.axes[0].strides[Params::kX];
    const int64_t first = piece * piece_terms_;
    const int64_t end = std::min(terms_, first + piece_terms_);
    Columns columns;
    RunBuffer buffer;
    std::fill_n(columns.values, RoundUp(count * fold_, kLanes),
                static_cast<float>(Nothing().value));
    std::fill_n(columns.positions, RoundUp(count * fold_, kLanes), static_cast<int32_t>(first));
    for (int64_t term = first, rows = 0; term < end; term += rows * fold_) {
      const int64_t length = count * std::min(fold_, end - term);
      rows = strides[Params::kX] == 1 && end - term >= 4 * fold_ ? 4 : 1;
      AddToColumns(buffer.Read(p_.x, origin[Params::kX] + term * step, strides[Params::kX], length),
                   step * fold_, rows, length, term, columns);
    }
    if (fold_ == 1 && pieces_ == 1) return WriteColumns(origin[Params::kY], count, columns);
    for (int64_t i = 0; i < count; ++i) {
      ReducedTerms all = Nothing();
      for (int64_t row = 0; row < fold_; ++row) {
        Combine(all, {columns.values[row * count + i], columns.positions[row * count + i] + row});
      }
      if (pieces_ == 1) {
        Write(origin[Params::kY] + i * strides[Params::kY], all);
      } else {
        partial_[piece * outputs_ + output + i] = all;
      }
    }
  }

  void WriteColumns(int64_t offset, int64_t count, const Columns& columns) const {
    const DType dtype = CarrierOf(p_.y.dtype);
    HWY_ALIGN char results[kStridedRun * sizeof(float)];
    for (int64_t i = 0; i < count; i += kLanes) {
      StoreWhole(
          Result(hn::Load(kFloats, columns.values + i), hn::Load(kInts, columns.positions + i)),
          dtype, ElementAt(dtype, results, i));
    }
    MoveRun(dtype, results, 1, ElementAt(dtype, p_.y.data, offset),
            p_.kept.axes[0].strides[Params::kY], count);
  }

  const Params& p_;
  const bool sums_;
  const int64_t outputs_, terms_;
  const bool columns_;
  const int64_t fold_, piece_terms_, pieces_;
  ReducedTerms* partial_ = nullptr;  // [pieces, outputs]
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
