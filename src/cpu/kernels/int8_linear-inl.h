// The int8 product, as tiles of dot products along both operands' own rows.
#if defined(REPRISE_CPU_KERNELS_INT8_LINEAR_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef REPRISE_CPU_KERNELS_INT8_LINEAR_INL_H_
#undef REPRISE_CPU_KERNELS_INT8_LINEAR_INL_H_
#else
#define REPRISE_CPU_KERNELS_INT8_LINEAR_INL_H_
#endif

#include <numeric>

#include "cpu/kernels/quantise-inl.h"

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
// VNNI, which every processor with AVX-512's bf16 instructions has. One operand is unsigned.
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
    __m512i raw = sum.raw;
    asm("vpdpbusd %2, %1, %0" : "+v"(raw) : "v"(weights.raw), "v"(x.raw));
    return Ints{raw};
  }
};
#else
using QuadInt8Product = WideningInt8Product;
#endif

// Writes the sum of each vector's lanes, and fills up the last vector of `totals`. Each round adds
// neighbouring lanes, which halves the vectors.
template <int kCount, int64_t kPartials = kLanes>
HWY_INLINE void StoreTotals(const Ints (&sums)[kCount], int32_t* totals) {
  if constexpr (kPartials == 1) {
    for (int i = 0; i < kCount; ++i) hn::StoreU(sums[i], kInts, totals + i * kLanes);
  } else {
#if HWY_TARGET != HWY_SCALAR
    Ints halved[(kCount + 1) / 2];
    for (int i = 0; i < kCount; i += 2) {
      const Ints next = sums[std::min(i + 1, kCount - 1)];
      halved[i / 2] = hn::ConcatEven(kInts, next, sums[i]) + hn::ConcatOdd(kInts, next, sums[i]);
    }
    StoreTotals<(kCount + 1) / 2, kPartials / 2>(halved, totals);
#endif
  }
}

// A task is a panel of outputs for a band of rows, which stays in the cache for the next panel.
template <class Product>
class Int8Tiles {
 public:
  static size_t Scratch(const backend::Int8LinearParams& p, const DeviceProperties& /*device*/) {
    return p.matmul.rows * sizeof(int32_t);
  }

  static void Run(const backend::Int8LinearParams& p, void* scratch, Team& team) {
    const backend::MatmulParams& matmul = p.matmul;
    // A row's sums start without what the offset will add, and may wrap round on the way.
    auto* const start = static_cast<int32_t*>(scratch);
    ForEach(team, matmul.rows, matmul.inputs, [&](int64_t row) HWY_ATTR {
      const int8_t* const x = InputRow(matmul, row);
      start[row] = -Product::kWeightOffset * std::accumulate(x, x + matmul.inputs, 0);
    });
    const int64_t panels = CeilDiv(matmul.outputs, kPanel);
    ForEach(team, CeilDiv(matmul.rows, kBand) * panels, kPanel * matmul.inputs,
            [&](int64_t task)
                HWY_ATTR { RunPanel(p, start, task / panels * kBand, task % panels * kPanel); });
  }

 private:
  static constexpr int64_t kBand = 64;
  static constexpr int64_t kPanel = 32;
  static constexpr int64_t kTileOutputs = 4;
  static constexpr int64_t kTileRows = HWY_TARGET == HWY_AVX3 || HWY_ARCH_ARM_A64 ? 4 : 2;
  // So many of a tile's weights stay in the first cache while the band's rows pass.
  static constexpr int64_t kPieceInputs = 2560;

  struct TilePlace {
    int64_t row, output, input, inputs;
  };

  static const int8_t* InputRow(const backend::MatmulParams& p, int64_t row) {
    return static_cast<const int8_t*>(p.x.data) + row * p.x.stride;
  }

  static void RunPanel(const backend::Int8LinearParams& params, const int32_t* start,
                       int64_t first_row, int64_t first_output) {
    const backend::MatmulParams& p = params.matmul;
    const int64_t rows = std::min(kBand, p.rows - first_row);
    const int64_t outputs = std::min(kPanel, p.outputs - first_output);
    int32_t sums[kBand][kPanel];
    for (int64_t row = 0; row < rows; ++row) std::fill_n(sums[row], kPanel, start[first_row + row]);
    const int64_t pieces = rows < kTileRows ? 1 : CeilDiv(p.inputs, kPieceInputs);
    const int64_t piece = RoundUp(CeilDiv(p.inputs, pieces), kCacheLine);
    for (int64_t column = 0; column < outputs; column += kTileOutputs) {
      for (int64_t input = 0; input < p.inputs; input += piece) {
        for (int64_t row = 0; row < rows;) {
          const bool whole = rows - row >= kTileRows;
          const TilePlace place = {first_row + row, first_output + column, input,
                                   std::min(piece, p.inputs - input)};
          (whole ? AddTile<kTileRows> : AddTile<1>)(p, place, &sums[row][column]);
          row += whole ? kTileRows : 1;
        }
      }
    }
    for (int64_t row = 0; row < rows; ++row) {
      if (p.y_dtype == DType::kI32) {
        std::memcpy(ElementAt(p.y_dtype, RowAt(p.y_dtype, p.y, first_row + row), first_output),
                    sums[row], outputs * sizeof(int32_t));
      } else {
        ScaleIntegers(sums[row], params.scaling, p.y_dtype, p.y, first_row + row, first_output,
                      outputs);
      }
    }
  }

  // Adds to sums whose rows are kPanel apart. Outputs past the end repeat the last one.
  template <int64_t kRows>
  static void AddTile(const backend::MatmulParams& p, const TilePlace& place, int32_t* out) {
    const int8_t* weights[kTileOutputs];
    for (int64_t j = 0; j < kTileOutputs; ++j) {
      weights[j] = static_cast<const int8_t*>(p.weight) +
                   std::min(place.output + j, p.outputs - 1) * p.inputs + place.input;
    }
    const int8_t* x[kRows];
    for (int64_t r = 0; r < kRows; ++r) x[r] = InputRow(p, place.row + r) + place.input;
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
    const int64_t ahead = (kTileOutputs + place.row / kRows % kTileOutputs) * p.inputs;
    for (int64_t i = 0; i < whole; i += Product::kStep) {
      if constexpr (kRows == 1) {
        for (const int8_t* row : weights) Prefetch(row + i, kTileOutputs * p.inputs);
      } else {
        Prefetch(weights[0] + i, ahead);
      }
      step(i, Product::kStep);
    }
    int32_t totals[RoundUp(kRows * kTileOutputs, kLanes)];
    StoreTotals(sums, totals);
    for (int64_t r = 0; r < kRows; ++r) {
      for (int64_t j = 0; j < kTileOutputs; ++j) {
        int32_t& sum = out[r * kPanel + j];
        sum = static_cast<int32_t>(static_cast<uint32_t>(sum) + totals[r * kTileOutputs + j]);
      }
    }
  }
};

}  // namespace reprise::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // REPRISE_CPU_KERNELS_INT8_LINEAR_INL_H_
