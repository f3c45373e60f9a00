// The int8 product. A few rows of x take dot products along both operands' own rows; more are
// transposed into panels.
#if defined(REPRISE_CPU_KERNELS_INT8_LINEAR_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef REPRISE_CPU_KERNELS_INT8_LINEAR_INL_H_
#undef REPRISE_CPU_KERNELS_INT8_LINEAR_INL_H_
#else
#define REPRISE_CPU_KERNELS_INT8_LINEAR_INL_H_
#endif

#include <numeric>

#include "cpu/kernels/quantise-inl.h"
#include "cpu/kernels/tiles-inl.h"

HWY_BEFORE_NAMESPACE();
namespace reprise::cpu::HWY_NAMESPACE {

// A product loads up to kStep codes at a time, and zeros after them. It reads each weight as
// kWeightOffset more than it is.
#if HWY_TARGET == HWY_SCALAR
struct WideningInt8Product {
  static constexpr int64_t kStep = 1;
  static constexpr int32_t kWeightOffset = 0;
  static HWY_INLINE Ints Load(const int8_t* codes, int64_t /*count*/) { return SplatInt(*codes); }
  static HWY_INLINE Ints AsWeights(Ints codes) { return codes; }
  static HWY_INLINE Ints MulAdd(Ints weights, Ints x, Ints sum) { return sum + weights * x; }
};
#else
struct WideningInt8Product {
  using Pairs = hn::ScalableTag<int16_t>;
  static constexpr int64_t kStep = 2 * kLanes;
  static constexpr int32_t kWeightOffset = 0;
  static HWY_INLINE Ints Load(const int8_t* codes, int64_t count) {
    int8_t padded[kStep] = {};
    if (count != kStep) codes = static_cast<const int8_t*>(std::memcpy(padded, codes, count));
    return hn::BitCast(kInts,
                       hn::PromoteTo(Pairs(), hn::LoadU(hn::Rebind<int8_t, Pairs>(), codes)));
  }
  static HWY_INLINE Ints AsWeights(Ints codes) { return codes; }
  static HWY_INLINE Ints MulAdd(Ints weights, Ints x, Ints sum) {
    Ints rest = hn::Zero(kInts);
    sum = hn::ReorderWidenMulAccumulate(kInts, hn::BitCast(Pairs(), weights),
                                        hn::BitCast(Pairs(), x), sum, rest);
    return sum + rest;
  }
};
#endif

#if HWY_TARGET == HWY_AVX3
struct QuadInt8Product {
  static constexpr int64_t kStep = 4 * kLanes;
  static constexpr int32_t kWeightOffset = 128;
  static HWY_INLINE Ints Load(const int8_t* codes, int64_t count) {
    if (count == kStep) return Ints{_mm512_loadu_si512(codes)};
    return Ints{_mm512_maskz_loadu_epi8((uint64_t{1} << count) - 1, codes)};
  }
  static HWY_INLINE Ints AsWeights(Ints codes) {
    return hn::Xor(codes, hn::BitCast(kInts, hn::Set(kWords, 0x80808080U)));
  }
  static HWY_INLINE Ints MulAdd(Ints weights, Ints x, Ints sum) {
    return hn::BitCast(kInts,
                       ByteProduct::MulAdd(hn::BitCast(kFloats, weights), hn::BitCast(kFloats, x),
                                           hn::BitCast(kFloats, sum)));
  }
};
#else
using QuadInt8Product = WideningInt8Product;
#endif

inline const int8_t* InputCodes(const backend::MatmulParams& p, int64_t row) {
  return static_cast<const int8_t*>(p.x.data) + row * p.x.stride;
}

// Outputs past the end repeat the last one.
inline const int8_t* WeightCodes(const backend::MatmulParams& p, int64_t output) {
  return static_cast<const int8_t*>(p.weight) + std::min(output, p.outputs - 1) * p.inputs;
}

// A row's sums start without what the offset will add, and may wrap round on the way.
template <class Product>
int32_t StartingSum(const backend::MatmulParams& p, int64_t row) {
  const int8_t* const x = InputCodes(p, row);
  return -Product::kWeightOffset * std::accumulate(x, x + p.inputs, 0);
}

inline void WriteSums(const backend::Int8LinearParams& params, const int32_t* sums, int64_t row,
                      int64_t first, int64_t count) {
  const backend::MatmulParams& p = params.matmul;
  if (p.y_dtype != DType::kI32) {
    return ScaleIntegers(sums, params.scaling, p.y_dtype, p.y, row, first, count);
  }
  std::memcpy(ElementAt(p.y_dtype, RowAt(p.y_dtype, p.y, row), first), sums,
              count * sizeof(int32_t));
}

constexpr int64_t kMostInt8DotRows = 2 * kLanes;

// A task is a panel of outputs for all the rows.
template <class Product>
class Int8Dots {
 public:
  static void Run(const backend::Int8LinearParams& p, Team& team) {
    const backend::MatmulParams& matmul = p.matmul;
    int32_t start[kMostInt8DotRows];
    ForEach(team, matmul.rows, matmul.inputs,
            [&](int64_t row) HWY_ATTR { start[row] = StartingSum<Product>(matmul, row); });
    ForEach(team, DivideUp(matmul.outputs, kPanel), kPanel * matmul.inputs,
            [&](int64_t task) HWY_ATTR { RunPanel(p, start, task * kPanel); });
  }

 private:
  static constexpr int64_t kPanel = 32;
  static constexpr int64_t kTileOutputs = 4;
  static constexpr int64_t kTileRows = kHas32Registers ? 4 : 2;
  // So many of a tile's weights stay in the first cache while the rows pass.
  static constexpr int64_t kPieceInputs = 2560;

  struct TilePlace {
    int64_t row, output, input, inputs;
  };

  static void RunPanel(const backend::Int8LinearParams& params, const int32_t* start,
                       int64_t first_output) {
    const backend::MatmulParams& p = params.matmul;
    const int64_t rows = p.rows;
    const int64_t outputs = std::min(kPanel, p.outputs - first_output);
    int32_t sums[kMostInt8DotRows][kPanel];
    for (int64_t row = 0; row < rows; ++row) std::fill_n(sums[row], kPanel, start[row]);
    const int64_t pieces = rows < kTileRows ? 1 : DivideUp(p.inputs, kPieceInputs);
    const int64_t piece = RoundUp(DivideUp(p.inputs, pieces), kCacheLine);
    for (int64_t column = 0; column < outputs; column += kTileOutputs) {
      for (int64_t input = 0; input < p.inputs; input += piece) {
        for (int64_t row = 0; row < rows;) {
          const bool whole = rows - row >= kTileRows;
          const TilePlace place = {row, first_output + column, input,
                                   std::min(piece, p.inputs - input)};
          (whole ? AddTile<kTileRows> : AddTile<1>)(p, place, &sums[row][column]);
          row += whole ? kTileRows : 1;
        }
      }
    }
    for (int64_t row = 0; row < rows; ++row) {
      WriteSums(params, sums[row], row, first_output, outputs);
    }
  }

  // Adds to sums whose rows are kPanel apart.
  template <int64_t kRows>
  static void AddTile(const backend::MatmulParams& p, const TilePlace& place, int32_t* out) {
    const int8_t* weights[kTileOutputs];
    for (int64_t j = 0; j < kTileOutputs; ++j) {
      weights[j] = WeightCodes(p, place.output + j) + place.input;
    }
    const int8_t* x[kRows];
    for (int64_t r = 0; r < kRows; ++r) x[r] = InputCodes(p, place.row + r) + place.input;
    Ints sums[kRows * kTileOutputs];
    for (Ints& sum : sums) sum = hn::Zero(kInts);
    const auto step = [&](int64_t i, int64_t count) REPRISE_INLINED {
      Ints loaded[kTileOutputs];
      for (int64_t j = 0; j < kTileOutputs; ++j) {
        loaded[j] = Product::AsWeights(Product::Load(weights[j] + i, count));
      }
      for (int64_t r = 0; r < kRows; ++r) {
        const Ints codes = Product::Load(x[r] + i, count);
        for (int64_t j = 0; j < kTileOutputs; ++j) {
          Ints& sum = sums[r * kTileOutputs + j];
          sum = Product::MulAdd(loaded[j], codes, sum);
        }
      }
    };
    const int64_t whole = place.inputs / Product::kStep * Product::kStep;
    if (whole < place.inputs) step(whole, place.inputs - whole);
    // Tiles of several rows take turns to prefetch the next outputs' weights.
    [[maybe_unused]] const int64_t ahead =
        (kTileOutputs + place.row / kRows % kTileOutputs) * p.inputs;
    for (int64_t i = 0; i < whole; i += Product::kStep) {
      if constexpr (kRows == 1) {
        for (const int8_t* row : weights) Prefetch(row + i, kTileOutputs * p.inputs);
      } else {
        Prefetch(weights[0] + i, ahead);
      }
      step(i, Product::kStep);
    }
    int32_t totals[RoundUp(kRows * kTileOutputs, kLanes)];
    StoreTotals(kInts, sums, totals);
    for (int64_t r = 0; r < kRows; ++r) {
      for (int64_t j = 0; j < kTileOutputs; ++j) {
        int32_t& sum = out[r * kPanel + j];
        sum = static_cast<int32_t>(static_cast<uint32_t>(sum) + totals[r * kTileOutputs + j]);
      }
    }
  }
};

// A step is a lane of the product's vectors. A panel is [1 + steps, kPanelWidth], with a row's
// starting sum and then its codes in each column.
template <class Product>
class Int8Panels {
 public:
  Int8Panels(const backend::Int8LinearParams& params, void* scratch)
      : params_(params),
        p_(params.matmul),
        steps_(DivideUp(p_.inputs, Product::kStep) * kLanes),
        panels_(static_cast<float*>(scratch)) {}

  size_t Bytes() const { return sizeof(float) * RoundUp(p_.rows, kPanelWidth) * (1 + steps_); }

  void Run(Team& team) const {
    ForEach(team, DivideUp(p_.rows, kLanes), kLanes * p_.inputs,
            [&](int64_t task) HWY_ATTR { PackRows(task * kLanes); });
    const int64_t across = DivideUp(p_.outputs, kColumns);
    ForEach(team, DivideUp(p_.rows, kRows) * across, kRows * p_.inputs, [&](int64_t task) HWY_ATTR {
      MultiplyBlock(task / across * kRows, task % across * kColumns);
    });
  }

  // For MultiplyOuter, whose lanes are only bits.
  static HWY_INLINE Floats MulAdd(Floats weights, Floats x, Floats sum) {
    return hn::BitCast(kFloats, Product::MulAdd(hn::BitCast(kInts, weights), hn::BitCast(kInts, x),
                                                hn::BitCast(kInts, sum)));
  }

 private:
  static constexpr int64_t kRows = 2 * kPanelWidth;
  static constexpr int64_t kColumns = 48;
  static constexpr int64_t kSteps = 512;
  static constexpr int64_t kPerLane = Product::kStep / kLanes;

  float* PanelAt(int64_t row, int64_t step) const {
    return panels_ + (row / kPanelWidth * (1 + steps_) + 1 + step) * kPanelWidth +
           row % kPanelWidth;
  }

  HWY_INLINE Ints LoadStep(const int8_t* codes, int64_t step) const {
    const int64_t left = p_.inputs - step * kPerLane;
    return left >= Product::kStep ? Product::Load(codes + step * kPerLane, Product::kStep)
                                  : Product::Load(codes + step * kPerLane, left);
  }

  // Rows past the end repeat the last one.
  void PackRows(int64_t first) const {
    const auto row = [&](int64_t r) { return std::min(first + r, p_.rows - 1); };
    for (int64_t r = 0; r < kLanes; ++r) {
      const int32_t start = StartingSum<Product>(p_, row(r));
      std::memcpy(PanelAt(first + r, -1), &start, sizeof(start));
    }
    HWY_ALIGN float square[kLanes][kLanes];
    for (int64_t step = 0; step < steps_; step += kLanes) {
      for (int64_t r = 0; r < kLanes; ++r) {
        hn::Store(hn::BitCast(kFloats, LoadStep(InputCodes(p_, row(r)), step)), kFloats, square[r]);
      }
      TransposeSquare(square[0], kLanes, PanelAt(first, step), kPanelWidth);
    }
  }

  void MultiplyBlock(int64_t row, int64_t column) const {
    const int64_t rows = std::min(kRows, p_.rows - row);
    const int64_t columns = std::min(kColumns, p_.outputs - column);
    HWY_ALIGN float sums[kColumns][kRows];
    for (int64_t r = 0; r < rows; r += kLanes) {
      const Floats start = hn::Load(kFloats, PanelAt(row + r, -1));
      for (float* of_column : sums) hn::Store(start, kFloats, of_column + r);
    }
    for (int64_t step = 0; step < steps_; step += kSteps) {
      for (int64_t c = 0; c < columns; c += kOuterRows) {
        const int8_t* const next =
            c + kOuterRows < columns ? WeightCodes(p_, column + c + kOuterRows) + step * kPerLane
            : step + kSteps < steps_ ? WeightCodes(p_, column) + (step + kSteps) * kPerLane
                                     : WeightCodes(p_, column + kColumns);
        AddTile(row, rows, column + c, step, next, sums[c]);
      }
    }
    HWY_ALIGN float by_row[kLanes][kColumns];
    int32_t integers[kColumns];
    for (int64_t r = 0; r < rows; r += kLanes) {
      for (int64_t c = 0; c < columns; c += kLanes) {
        TransposeSquare(&sums[c][r], kRows, &by_row[0][c], kColumns);
      }
      for (int64_t i = 0; i < std::min(kLanes, rows - r); ++i) {
        std::memcpy(integers, by_row[i], sizeof(integers));
        WriteSums(params_, integers, row + r + i, column, columns);
      }
    }
  }

  // Adds the products of kOuterRows outputs to `sums`, and prefetches those at `next`.
  void AddTile(int64_t row, int64_t rows, int64_t output, int64_t step, const int8_t* next,
               float* sums) const {
    const UpcomingRows upcoming = {reinterpret_cast<const char*>(next), nullptr, p_.inputs,
                                   UpcomingRows::kSteps * kPerLane};
    OuterTile tile{{},      sizeof(float), std::min(kSteps, steps_ - step),
                   nullptr, kPanelWidth,   nullptr,
                   kRows,   true,          &upcoming};
    HWY_ALIGN float weights[kOuterRows][kSteps + kLanes];
    for (int r = 0; r < kOuterRows; ++r) {
      const int8_t* const codes = WeightCodes(p_, output + r);
      for (int64_t i = 0; i < tile.steps; i += kLanes) {
        hn::Store(hn::BitCast(kFloats, Product::AsWeights(LoadStep(codes, step + i))), kFloats,
                  weights[r] + i);
      }
      tile.rows[r] = reinterpret_cast<const char*>(weights[r]);
    }
    for (int64_t r = 0; r < rows; r += kPanelWidth, tile.upcoming = nullptr) {
      tile.panel = PanelAt(row + r, step);
      tile.sums = sums + r;
      MultiplyOuter<Int8Panels>(tile, std::min(kPanelWidth, rows - r));
    }
  }

  const backend::Int8LinearParams& params_;
  const backend::MatmulParams p_;
  const int64_t steps_;
  float* const panels_;
};

template <class Product>
size_t Int8LinearScratch(const backend::Int8LinearParams& p, const DeviceProperties& /*device*/) {
  return p.matmul.rows <= kMostInt8DotRows ? 0 : Int8Panels<Product>(p, nullptr).Bytes();
}

template <class Product>
void RunInt8Linear(const backend::Int8LinearParams& p, void* scratch, Team& team) {
  if (p.matmul.rows <= kMostInt8DotRows) return Int8Dots<Product>::Run(p, team);
  Int8Panels<Product>(p, scratch).Run(team);
}

}  // namespace reprise::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // REPRISE_CPU_KERNELS_INT8_LINEAR_INL_H_
