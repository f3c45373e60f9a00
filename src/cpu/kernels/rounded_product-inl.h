// The product of int8 or int4 codes with an x that is rounded to eight bits, for weights that allow
// it. Bytes multiply at twice the rate of bf16.
#if defined(REPRISE_CPU_KERNELS_ROUNDED_PRODUCT_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef REPRISE_CPU_KERNELS_ROUNDED_PRODUCT_INL_H_
#undef REPRISE_CPU_KERNELS_ROUNDED_PRODUCT_INL_H_
#else
#define REPRISE_CPU_KERNELS_ROUNDED_PRODUCT_INL_H_
#endif

#include "cpu/kernels/decoders-inl.h"
#include "cpu/kernels/weight_reader-inl.h"

HWY_BEFORE_NAMESPACE();
namespace reprise::cpu::HWY_NAMESPACE {

#if HWY_TARGET == HWY_AVX3

// A step is a column. A run of x has one scale, and is short so that an outlier coarsens few
// others. A group is the runs that share a weight's scale and zero.
class RoundedProduct {
 public:
  static constexpr int kGroupBits = 7;
  static constexpr int64_t kGroup = 1 << kGroupBits;
  static constexpr int64_t kRun = 32;
  static constexpr int64_t kTileSteps = kGroup * kLanes;
  // A panel has for each group the negated sum of its rounded values, and then for each run its
  // scale and its codes, four to a lane.
  static constexpr int64_t kRunLanes = 1 + kRun / 4;
  static constexpr int64_t kGroupLanes = 1 + kGroup / kRun * kRunLanes;
  static_assert(kGroup == kStepAlignment && backend::kEncodedColumnStep % kRun == 0);

  static void ToPanel(const float* rows, int64_t stride, int64_t steps, float* panel) {
    for (int64_t group = 0; group < steps; group += kGroup, panel += kGroupLanes * kPanelWidth) {
      Floats sum = Splat(0);
      float* out = panel + kPanelWidth;
      for (int64_t run = group; run < std::min(group + kGroup, steps); run += kRun) {
        sum = sum - RoundRun(rows + run, stride, out);
        out += kRunLanes * kPanelWidth;
      }
      hn::Store(sum, kFloats, panel);
    }
  }

  // A decoded row is a vector of its groups' scales, one of their zeros, and a byte for each code.
  template <int kBits>
  static void Decode(const WeightRows& weight, int64_t index, int64_t step, int64_t steps,
                     int64_t /*rows_ahead*/, float* out) {
    const backend::EncodedWeight row = weight.encoded.FromRow(index);
    const Words sides = LoadWords(row.side + step / kGroup, DivideUp(steps, kGroup));
    hn::Store(ScalesOf(sides), kFloats, out);
    hn::Store(hn::ConvertTo(kFloats, hn::BitCast(kInts, hn::And(sides, SplatWord(0xff)))), kFloats,
              out + kLanes);
    const uint8_t* const codes = row.codes + step * kBits / 8;
    ForEachVector(steps / 4, [&](int64_t i, int64_t lanes) REPRISE_INLINED {
      Words bytes = LoadWords(codes + i * kBits / 2, lanes * kBits / 8);
      if constexpr (kBits == 4) bytes = SpreadNibbles(bytes);
      hn::Store(FloatsOf(bytes), kFloats, out + kCodesAt + i);
    });
  }

  static void Multiply(const OuterTile& tile, int64_t columns) {
    ForEachStrip<kVectors>(0, columns, [&](auto vectors, int64_t column) HWY_ATTR {
      MultiplyVectors<decltype(vectors)::value>(tile, column);
    });
  }

 private:
  static constexpr int64_t kCodesAt = 2 * kLanes;
  // Each takes two registers for a row: a run's integers, and the group's sum.
  static constexpr int kVectors = 2;

  // Rounds a run of kLanes rows, and returns the sums of the results.
  static HWY_INLINE Floats RoundRun(const float* rows, int64_t stride, float* out) {
    HWY_ALIGN float columns[kRun][kLanes];
    for (int64_t i = 0; i < kRun; i += kLanes)
      TransposeSquare(rows + i, stride, columns[i], kLanes);
    // Compared as bits, so a NaN or an infinity reaches the scale. The floor keeps 1 / scale
    // finite.
    Words largest = BitsOf(Splat(0x1p-118F));
    for (const float* column : columns) {
      largest = hn::Max(largest, BitsOf(hn::Abs(hn::Load(kFloats, column))));
    }
    const Floats scale = FloatsOf(largest) * Splat(1 / backend::kLargestInt8Code);
    const Floats inverse = Splat(1) / scale;
    hn::Store(scale, kFloats, out);
    Floats sum = Splat(0);
    for (int64_t quad = 0; quad < kRun / 4; ++quad) {
      Words codes = hn::Zero(kWords);
      for (int i = 0; i < 4; ++i) {
        // The sum's lowest byte is the nearest whole number.
        const Floats shifted = hn::MulAdd(hn::Load(kFloats, columns[4 * quad + i]), inverse,
                                          Splat(backend::kRoundingShift));
        codes =
            hn::OrAnd(codes, hn::ShiftLeftSame(BitsOf(shifted), 8 * i), SplatWord(0xffU << 8 * i));
      }
      hn::Store(FloatsOf(codes), kFloats, out + (1 + quad) * kPanelWidth);
      sum = ByteProduct::MulAdd(FloatsOf(SplatWord(0x01010101)), FloatsOf(codes), sum);
    }
    return IntegersOf(sum) * scale;
  }

  // From words of eight int4 codes, in the lower half of the vector, to bytes in order.
  static HWY_INLINE Words SpreadNibbles(Words words) {
    HWY_ALIGN static constexpr uint32_t kOrder[] = {0x06040200, 0x07050301, 0x0e0c0a08, 0x0f0d0b09};
    const hn::ScalableTag<uint64_t> pairs;
    const auto wide = hn::PromoteTo(pairs, hn::LowerHalf(words));
    const auto bytes =
        hn::And(hn::Or(wide, hn::ShiftLeft<28>(wide)), hn::Set(pairs, 0x0f0f0f0f0f0f0f0f));
    return hn::TableLookupBytes(hn::BitCast(kWords, bytes), hn::LoadDup128(kWords, kOrder));
  }

  static HWY_INLINE Floats IntegersOf(Floats bits) {
    return hn::ConvertTo(kFloats, hn::BitCast(kInts, bits));
  }

  template <int kCount>
  static HWY_NOINLINE void MultiplyVectors(const OuterTile& tile, int64_t column) {
    const auto* const weights = reinterpret_cast<const float*>(tile.rows[0]);
    const auto weight = [&](int r, int64_t lane)
                            REPRISE_INLINED { return Splat(weights[r * kDecodedLanes + lane]); };
    const UpcomingRows* const upcoming = column == 0 ? tile.upcoming : nullptr;
    const float* x = tile.panel + column;
    const auto input = [&](int64_t lane, int v) REPRISE_INLINED {
      return hn::Load(kFloats, x + lane * kPanelWidth + v * kLanes);
    };
    float* const out = tile.sums + column;
    const int64_t steps = tile.steps;
    const int64_t stride = tile.sum_stride;
    for (int64_t group = 0; group * kGroup < steps; ++group) {
      Floats sums[kOuterRows][kCount];
      for (int r = 0; r < kOuterRows; ++r) {
        for (int v = 0; v < kCount; ++v) sums[r][v] = weight(r, kLanes + group) * input(0, v);
      }
      x += kPanelWidth;
      for (int64_t step = group * kGroup, end = std::min(step + kGroup, steps); step < end;
           step += kRun, x += kRunLanes * kPanelWidth) {
        if (upcoming != nullptr && step % kCacheLine == 0) {
          upcoming->Fetch(step / UpcomingRows::kSteps);
        }
        Floats dots[kOuterRows][kCount];
        for (auto& row : dots) std::fill_n(row, kCount, Splat(0));
#pragma GCC unroll 8
        for (int64_t quad = 0; quad < kRun / 4; ++quad) {
          for (int r = 0; r < kOuterRows; ++r) {
            const Floats codes = weight(r, kCodesAt + step / 4 + quad);
            for (int v = 0; v < kCount; ++v) {
              dots[r][v] = ByteProduct::MulAdd(codes, input(1 + quad, v), dots[r][v]);
            }
          }
        }
        for (int r = 0; r < kOuterRows; ++r) {
          for (int v = 0; v < kCount; ++v) {
            sums[r][v] = hn::MulAdd(IntegersOf(dots[r][v]), input(0, v), sums[r][v]);
          }
        }
      }
      const bool accumulate = tile.accumulate || group > 0;
      for (int r = 0; r < kOuterRows; ++r) {
        for (int v = 0; v < kCount; ++v) {
          float* const sum = out + r * stride + v * kLanes;
          const Floats before = accumulate ? hn::Load(kFloats, sum) : Splat(0);
          hn::Store(hn::MulAdd(sums[r][v], weight(r, group), before), kFloats, sum);
        }
      }
    }
  }
};

#endif

}  // namespace reprise::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // REPRISE_CPU_KERNELS_ROUNDED_PRODUCT_INL_H_
