// Linear: a norm, a matrix product and an epilogue. A few rows stream the weights through dot
// products; more are transposed into panels and multiplied block by block.
#if defined(REPRISE_CPU_KERNELS_LINEAR_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef REPRISE_CPU_KERNELS_LINEAR_INL_H_
#undef REPRISE_CPU_KERNELS_LINEAR_INL_H_
#else
#define REPRISE_CPU_KERNELS_LINEAR_INL_H_
#endif

#include <type_traits>

#include "cpu/kernels/epilogue-inl.h"
#include "cpu/kernels/norm-inl.h"
#include "cpu/kernels/tiles-inl.h"

HWY_BEFORE_NAMESPACE();
namespace reprise::cpu::HWY_NAMESPACE {

constexpr int64_t kMostStreamedRows = kLanes == 16 ? 12 : 6;
// Columns of y in a streaming task, and the most whose sums are held at once.
constexpr int64_t kTaskColumns = 16;
constexpr int64_t kStreamedColumns = 256;

// A task of the blocked product makes kBlockRows by kBlockColumns of y, kBlockSteps at a time so
// that its part of the panels stays in the second-level cache.
constexpr int64_t kBlockRows = kLanes == 16 ? 128 : 64;
constexpr int64_t kBlockColumns = 48;
constexpr int64_t kBlockSteps = 512;
static_assert(kBlockColumns % kOuterRows == 0 && kBlockColumns % kLanes == 0);

// Room for x in the product's lanes.
inline size_t MatmulScratch(const backend::MatmulParams& p, const DeviceProperties& /*device*/) {
  const int64_t rows = p.rows <= kMostStreamedRows ? p.rows : RoundUp(p.rows, kPanelWidth);
  return rows * RoundUp(p.inputs, kLanes) * sizeof(float);
}

inline size_t LinearScratch(const backend::LinearParams& p, const DeviceProperties& device) {
  return MatmulScratch(p.matmul, device);
}

template <class Product>
class LinearRun {
 public:
  LinearRun(const backend::LinearParams& p, void* scratch)
      : p_(p.matmul),
        norm_(p.norm),
        halves_(p.epilogue.gated ? 2 : 1),
        output_{p_.dtype, p_.y_dtype, p_.rows, p_.outputs / halves_, nullptr, p_.y, p.epilogue},
        row_bytes_(p_.inputs * static_cast<int64_t>(SizeOf(p_.dtype))),
        steps_(CeilDiv(p_.inputs, Product::kPerLane)),
        padded_steps_(RoundUp(steps_, kLanes)),
        x_(static_cast<float*>(scratch)) {}

  void Run(Team& team) const {
    if (p_.rows <= kMostStreamedRows) {
      ForEach(team, p_.rows, p_.inputs, [&](int64_t row) HWY_ATTR { PrepareRow(row); });
      team.Run(CeilDiv(output_.width, kTaskColumns), [&](int64_t begin, int64_t end, int) HWY_ATTR {
        const int64_t stop = std::min(end * kTaskColumns, output_.width);
        for (int64_t column = begin * kTaskColumns; column < stop; column += kStreamedColumns) {
          Stream(column, std::min(kStreamedColumns, stop - column));
        }
      });
      return;
    }
    ForEach(team, CeilDiv(p_.rows, kLanes), kLanes * p_.inputs,
            [&](int64_t task) HWY_ATTR { PackRows(task * kLanes); });
    const int64_t across = CeilDiv(output_.width, kBlockColumns);
    ForEach(team, CeilDiv(p_.rows, kBlockRows) * across, kBlockRows * p_.inputs,
            [&](int64_t task) HWY_ATTR {
              MultiplyBlock(task / across * kBlockRows, task % across * kBlockColumns);
            });
  }

  // The two stages for at most kMostStreamedRows, for callers that run many products as one job.
  void PrepareRow(int64_t row) const {
    const NormedRow x = InputRow(row);
    for (int64_t step = 0; step < steps_; step += kLanes) {
      hn::Store(InputLanes(x, step), kFloats, x_ + row * padded_steps_ + step);
    }
  }

  void Stream(int64_t column, int64_t count) const {
    HWY_ALIGN float sums[2][kMostStreamedRows][kStreamedColumns];
    for (int64_t half = 0; half < halves_; ++half) {
      const char* const rows =
          static_cast<const char*>(p_.weight) + (half * output_.width + column) * row_bytes_;
      if (p_.rows == 1) {
        MultiplyStream<Product>(rows, row_bytes_, count, x_, sums[half][0]);
      } else {
        MultiplyDots<Product>(
            {rows, row_bytes_, count, x_, padded_steps_, sums[half][0], kStreamedColumns}, p_.rows);
      }
    }
    for (int64_t row = 0; row < p_.rows; ++row) {
      FinishColumns(output_, row, column, count, sums[0][row], sums[1][row]);
    }
  }

 private:
  static constexpr bool kPaired = Product::kPerLane == 2;
  // Whether a broadcast can take the weights as they are.
  static constexpr bool kNative = kPaired || Product::kDType == DType::kF32;

  NormedRow InputRow(int64_t row) const {
    return NormedRow(p_.dtype, RowAt(p_.dtype, p_.x, row), p_.inputs, norm_);
  }

  // The vector of lanes at `step`. A norm's result is rounded, as the Norm operator's would be.
  static HWY_INLINE Floats InputLanes(const NormedRow& row, int64_t step) {
#if HWY_TARGET == HWY_AVX3
    if constexpr (kPaired) {
      const Words low = ToBf16Bits(row.At(2 * step));
      const Words high = ToBf16Bits(row.At(2 * step + kLanes));
      return hn::BitCast(kFloats, hn::Or(hn::ConcatEven(kWords, high, low),
                                         hn::ShiftLeft<16>(hn::ConcatOdd(kWords, high, low))));
    }
#endif
    return RoundTo(Product::kDType, row.At(step));
  }

  // Panels are [steps, kPanelWidth], with a row of x in each column.
  float* PanelAt(int64_t row, int64_t step) const {
    return x_ + (row / kPanelWidth * padded_steps_ + step) * kPanelWidth + row % kPanelWidth;
  }

  void PackRows(int64_t first) const {
    const int64_t count = std::min(kLanes, p_.rows - first);
    NormedRow rows[kLanes];
    for (int64_t r = 0; r < count; ++r) rows[r] = InputRow(first + r);
    HWY_ALIGN float square[kLanes * kLanes] = {};
    for (int64_t step = 0; step < steps_; step += kLanes) {
      for (int64_t r = 0; r < count; ++r) {
        hn::Store(InputLanes(rows[r], step), kFloats, square + r * kLanes);
      }
      TransposeSquare(square, kLanes, PanelAt(first, step), kPanelWidth);
    }
  }

  // Adds up to kBlockSteps from `step` to the sums of kOuterRows weight rows.
  void AddSteps(int64_t row, int64_t rows, int64_t weight_row, int64_t step, float* sums) const {
    constexpr int64_t kStepBytes = Product::kPerLane * SizeOf(Product::kDType);
    const char* const weights = static_cast<const char*>(p_.weight) + step * kStepBytes;
    OuterTile tile{{},         sizeof(float), std::min(kBlockSteps, steps_ - step),
                   nullptr,    kPanelWidth,   nullptr,
                   kBlockRows, step > 0};
    PointAtRows(weights, row_bytes_, weight_row, p_.outputs, tile.rows);
    tile.upcoming = weights + std::min(weight_row + kOuterRows, p_.outputs - 1) * row_bytes_;
    tile.upcoming_stride = row_bytes_;
    HWY_ALIGN float widened[kOuterRows][kNative ? 1 : kBlockSteps + kLanes];
    for (int r = 0; r < kOuterRows && !kNative; ++r) {
      Widen(Product::kDType, tile.rows[r], tile.steps, widened[r]);
      tile.rows[r] = reinterpret_cast<const char*>(widened[r]);
    }
    for (int64_t r = 0; r < rows; r += kPanelWidth, tile.upcoming = nullptr) {
      tile.panel = PanelAt(row + r, step);
      tile.sums = sums + r;
      MultiplyOuter<std::conditional_t<kPaired, Product, F32Product>>(
          tile, std::min(kPanelWidth, rows - r));
    }
  }

  void MultiplyBlock(int64_t row, int64_t column) const {
    const int64_t rows = std::min(kBlockRows, p_.rows - row);
    const int64_t columns = std::min(kBlockColumns, output_.width - column);
    HWY_ALIGN float sums[2][kBlockColumns][kBlockRows];
    for (int64_t step = 0; step < steps_; step += kBlockSteps) {
      for (int64_t half = 0; half < halves_; ++half) {
        for (int64_t c = 0; c < RoundUp(columns, kLanes); c += kOuterRows) {
          AddSteps(row, rows, half * output_.width + column + c, step, sums[half][c]);
        }
      }
    }
    HWY_ALIGN float by_row[2][kLanes][kBlockColumns];
    for (int64_t r = 0; r < rows; r += kLanes) {
      for (int64_t half = 0; half < halves_; ++half) {
        for (int64_t c = 0; c < columns; c += kLanes) {
          TransposeSquare(&sums[half][c][r], kBlockRows, &by_row[half][0][c], kBlockColumns);
        }
      }
      for (int64_t i = 0; i < std::min(kLanes, rows - r); ++i) {
        FinishColumns(output_, row + r + i, column, columns, by_row[0][i], by_row[1][i]);
      }
    }
  }

  const backend::MatmulParams p_;
  const backend::NormSpec norm_;
  const int64_t halves_;  // Of the weight: the gate's rows, then the values'.
  const backend::EpilogueParams output_;
  const int64_t row_bytes_;
  const int64_t steps_;  // Lanes in a row.
  const int64_t padded_steps_;
  float* const x_;
};

// Calls `visit` with the product for such rows. kBf16Pairs promises that the processor has
// AVX512-BF16.
template <bool kBf16Pairs, class Visit>
void VisitProduct(DType dtype, [[maybe_unused]] int64_t inputs, const Visit& visit) {
#if HWY_TARGET == HWY_AVX3
  // An odd row's last pair would reach into the next row.
  if (kBf16Pairs && dtype == DType::kBf16 && inputs % 2 == 0) return visit(PairedProduct{});
#endif
  if (dtype == DType::kBf16) return visit(WidenedProduct<DType::kBf16>{});
  if (dtype == DType::kF16) return visit(WidenedProduct<DType::kF16>{});
  visit(F32Product{});
}

template <bool kBf16Pairs>
void RunLinear(const backend::LinearParams& p, void* scratch, Team& team) {
  VisitProduct<kBf16Pairs>(p.matmul.dtype, p.matmul.inputs, [&](auto product) HWY_ATTR {
    LinearRun<decltype(product)>(p, scratch).Run(team);
  });
}

template <bool kBf16Pairs>
void RunMatmul(const backend::MatmulParams& p, void* scratch, Team& team) {
  RunLinear<kBf16Pairs>({p, {}, {}}, scratch, team);
}

}  // namespace reprise::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // REPRISE_CPU_KERNELS_LINEAR_INL_H_
