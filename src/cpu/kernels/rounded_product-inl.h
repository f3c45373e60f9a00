// The product of int8 or int4 codes with an x that is rounded to eight bits, for weights that allow
// it. Bytes multiply at twice the rate of bf16, and at two to four times that of f32.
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

#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2

// The dot products of a run, four bytes to a lane. Without VNNI the sums have only 16 bits, which
// is enough for eight products with codes of four bits.
struct NibbleDots {
  static constexpr int kCodeBits = 4;
  static constexpr hn::ScalableTag<int16_t> kShorts{};

  static HWY_INLINE Floats MulAdd(Floats codes, Floats x, Floats sum) {
    // Assembly, or the compiler reorders the sums and spills them.
    auto raw = sum.raw;
    decltype(raw) product;
    asm("vpmaddubsw %3, %2, %1; vpaddw %1, %0, %0"
        : "+v"(raw), "=&v"(product)
        : "v"(codes.raw), "v"(x.raw));
    return Floats{raw};
  }

  // Times 2^`shift`.
  static HWY_INLINE Floats Total(Floats sum, int shift) {
    Ints unused = hn::Zero(kInts);
    const auto factor = hn::Set(kShorts, static_cast<int16_t>(1 << shift));
    return hn::ConvertTo(kFloats, hn::ReorderWidenMulAccumulate(kInts, hn::BitCast(kShorts, sum),
                                                                factor, hn::Zero(kInts), unused));
  }
};

#if HWY_TARGET == HWY_AVX3
struct ByteDots : ByteProduct {
  static constexpr int kCodeBits = 8;
  static HWY_INLINE Floats Total(Floats sum, int /*shift*/) {
    return hn::ConvertTo(kFloats, hn::BitCast(kInts, sum));
  }
};
#endif

// A step is a column. A run of x has one scale, and is short so that an outlier coarsens few
// others. A group is the runs that share a weight's scale and zero.
template <int kBits, class Dots>
class RoundedProduct {
 public:
  static constexpr int64_t kGroup = kStepAlignment;
  static constexpr int64_t kRun = 32;
  // A code that is too wide for Dots is multiplied a nibble at a time.
  static constexpr int kParts = DivideUp(kBits, Dots::kCodeBits);
  static constexpr int64_t kTileSteps = std::min(kGroup * kLanes, 4 * kTileLanes / kParts);
  // A panel has for each group the negated sum of its rounded values, and then for each run its
  // scale and its codes, four to a lane.
  static constexpr int64_t kRunLanes = 1 + kRun / 4;
  static constexpr int64_t kGroupLanes = 1 + kGroup / kRun * kRunLanes;
  static_assert(backend::kEncodedColumnStep % kRun == 0);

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

  // A decoded row is a vector of its groups' scales, one of their zeros, and then for each part a
  // byte for each code.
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
      if constexpr (kParts == 2) {
        const Words nibbles = SplatWord(0x0f0f0f0f);
        hn::Store(FloatsOf(hn::And(hn::ShiftRight<4>(bytes), nibbles)), kFloats,
                  out + kCodesAt + kPartLanes + i);
        bytes = hn::And(bytes, nibbles);
      }
      hn::Store(FloatsOf(bytes), kFloats, out + kCodesAt + i);
    });
  }

  static void Multiply(const OuterTile& tile, int64_t columns) {
    ForEachStrip<kVectors>(0, columns, [&](auto vectors, int64_t column) HWY_ATTR {
      for (int row = 0; row < kOuterRows; row += kRowsAtOnce) {
        MultiplyVectors<decltype(vectors)::value>(tile, row, column);
      }
    });
  }

 private:
  static constexpr int64_t kCodesAt = 2 * kLanes;
  static constexpr int64_t kPartLanes = kTileSteps / 4;
  // Each takes two registers for a row: a run's integers, and the group's sum.
  static constexpr int kVectors = 2;
  static constexpr int kRowsAtOnce = kHas32Registers ? kOuterRows : kOuterRows / 2;

  static HWY_INLINE Floats PanelVector(const float* x, int64_t lane, int vector) {
    return hn::Load(kFloats, x + lane * kPanelWidth + vector * kLanes);
  }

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
      sum = Dots::MulAdd(FloatsOf(SplatWord(0x01010101)), FloatsOf(codes), sum);
    }
    return Dots::Total(sum, 0) * scale;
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

  // Adds one part of a run, for kRowsAtOnce rows whose codes start at `codes`.
  template <int kCount>
  static HWY_INLINE void AddRun(const float* codes, const float* x, int part,
                                Floats (&sums)[kRowsAtOnce][kCount]) {
    Floats dots[kRowsAtOnce][kCount];
    for (auto& row : dots) std::fill_n(row, kCount, Splat(0));
#pragma GCC unroll 8
    for (int64_t quad = 0; quad < kRun / 4; ++quad) {
      for (int r = 0; r < kRowsAtOnce; ++r) {
        const Floats four = Splat(codes[r * kDecodedLanes + part * kPartLanes + quad]);
        for (int v = 0; v < kCount; ++v) {
          dots[r][v] = Dots::MulAdd(four, PanelVector(x, 1 + quad, v), dots[r][v]);
        }
      }
    }
    for (int r = 0; r < kRowsAtOnce; ++r) {
      for (int v = 0; v < kCount; ++v) {
        sums[r][v] =
            hn::MulAdd(Dots::Total(dots[r][v], 4 * part), PanelVector(x, 0, v), sums[r][v]);
      }
    }
  }

  // kRowsAtOnce rows from `row`, and kCount vectors of columns from `column`.
  template <int kCount>
  static HWY_NOINLINE void MultiplyVectors(const OuterTile& tile, int row, int64_t column) {
    const auto* const weights = reinterpret_cast<const float*>(tile.rows[row]);
    const auto weight = [&](int r, int64_t lane)
                            REPRISE_INLINED { return Splat(weights[r * kDecodedLanes + lane]); };
    const UpcomingRows* const upcoming = row == 0 && column == 0 ? tile.upcoming : nullptr;
    const float* x = tile.panel + column;
    const int64_t steps = tile.steps;
    const int64_t stride = tile.sum_stride;
    float* const out = tile.sums + row * stride + column;
    for (int64_t group = 0; group * kGroup < steps; ++group) {
      Floats sums[kRowsAtOnce][kCount];
      for (int r = 0; r < kRowsAtOnce; ++r) {
        for (int v = 0; v < kCount; ++v) {
          sums[r][v] = weight(r, kLanes + group) * PanelVector(x, 0, v);
        }
      }
      x += kPanelWidth;
      for (int64_t step = group * kGroup, end = std::min(step + kGroup, steps); step < end;
           step += kRun, x += kRunLanes * kPanelWidth) {
        if (upcoming != nullptr && step % kCacheLine == 0) {
          upcoming->Fetch(step / UpcomingRows::kSteps);
        }
        for (int part = 0; part < kParts; ++part) {
          const float* run = x;
          // Or the compiler keeps the whole run for the next part, on the stack.
          asm volatile("" : "+r"(run));
          AddRun(weights + kCodesAt + step / 4, run, part, sums);
        }
      }
      const bool accumulate = tile.accumulate || group > 0;
      for (int r = 0; r < kRowsAtOnce; ++r) {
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
