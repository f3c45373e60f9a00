// The product of int8 or int4 codes with a few rows of x in fixed point. Integers multiply as the
// codes are, so no weight is ever converted to floating point.
#if defined(REPRISE_CPU_KERNELS_FIXED_POINT_PRODUCT_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef REPRISE_CPU_KERNELS_FIXED_POINT_PRODUCT_INL_H_
#undef REPRISE_CPU_KERNELS_FIXED_POINT_PRODUCT_INL_H_
#else
#define REPRISE_CPU_KERNELS_FIXED_POINT_PRODUCT_INL_H_
#endif

#include "cpu/kernels/arrange-inl.h"
#include "cpu/kernels/decoders-inl.h"
#include "cpu/kernels/weight_reader-inl.h"

HWY_BEFORE_NAMESPACE();
namespace reprise::cpu::HWY_NAMESPACE {

#if HWY_TARGET < HWY_EMU128

// Adds up the products of vectors that have two i16s in each lane.
template <bool kVnni>
class PairSums {
 public:
  explicit HWY_INLINE PairSums(Ints start) : start_(start) {}

  HWY_INLINE void Add(Words a, Words b) {
    const hn::ScalableTag<int16_t> pairs;
    first_ = hn::ReorderWidenMulAccumulate(kInts, hn::BitCast(pairs, a), hn::BitCast(pairs, b),
                                           first_, second_);
  }

  HWY_INLINE Ints Total() const { return start_ + hn::RearrangeToOddPlusEven(first_, second_); }

 private:
  Ints start_;
  Ints first_ = hn::Zero(kInts);
  Ints second_ = hn::Zero(kInts);
};

#if HWY_TARGET == HWY_AVX3
template <>
class PairSums<true> {
 public:
  explicit HWY_INLINE PairSums(Ints start) : sum_(start.raw) {}
  HWY_INLINE void Add(Words a, Words b) {
    __m512i sum = sum_;
    asm("vpdpwssd %2, %1, %0" : "+v"(sum) : "v"(a.raw), "vm"(b.raw));
    sum_ = sum;
  }
  HWY_INLINE Ints Total() const { return Ints{sum_}; }

 private:
  __m512i sum_;
};
#endif

// A step is a column, and a span is kSpan of them, within one group of weights. The columns of a
// span that meet in a lane share a unit: the power of two that gives the largest 15 bits. Each
// further plane holds the next 14 bits or more.
template <int kBits, int kPlanes, bool kVnni>
class FixedPointProduct {
 public:
  static constexpr int64_t kSpan = kStepAlignment;

  // A plane of a span is its values in pairs, the negated sum of them, and their unit.
  static void Arrange(const NormedRow& x, DType dtype, int64_t step, int64_t steps, float* out) {
    for (int64_t at = step; at < step + steps; at += kSpan) {
      Floats values[kChunks][kPerWord];
      for (int c = 0; c < kChunks; ++c) LoadByLane(x, dtype, at + c * kPerWord * kLanes, values[c]);
      for (int plane = 0; plane < kPlanes; ++plane, out += kPlaneLanes) TakePlane(values, out);
    }
  }

  static void Multiply(const WeightRows& weight, int64_t first, const DotTile& tile,
                       int64_t input_count) {
    const backend::EncodedWeight matrix = weight.encoded.FromRow(first);
    if (input_count > 1) return MultiplySeveral(matrix, tile, input_count);
    // Memory is quickest for one row after another. Only short int4 rows gain more by sharing x.
    if constexpr (kHas32Registers && kBits == 4) {
      if (matrix.row_bytes <= 2048) return MultiplyOne<kDotRows>(matrix, tile);
    }
    MultiplyOne<1>(matrix, tile);
  }

 private:
  static constexpr int kPerWord = 32 / kBits;
  static constexpr int kChunks = kSpan / (kPerWord * kLanes);
  static constexpr int kPairsPerChunk = kPerWord / 2;
  static constexpr int kPairs = kChunks * kPairsPerChunk;
  static constexpr int64_t kPlaneLanes = (kPairs + 2) * kLanes;
  static constexpr int64_t kSpanBytes = kSpan * kBits / 8;
  static_assert(kPlaneLanes <= kSpan && kPlanes <= kMostPlanes);

  // Leaves in `values` what the plane does not hold.
  static HWY_INLINE void TakePlane(Floats (&values)[kChunks][kPerWord], float* out) {
    // Compared as bits, so that a NaN is the largest. The floor keeps the unit normal.
    Words largest = BitsOf(Splat(0x1p-112F));
    for (const auto& chunk : values) {
      for (const Floats& value : chunk) largest = hn::Max(largest, BitsOf(hn::Abs(value)));
    }
    // No 16-bit float, nor what is left of one, has enough bits to round up to 2^15 units.
    const Words unit = hn::And(largest, SplatWord(0x7f800000)) - SplatWord(14 << 23);
    const Floats inverse = FloatsOf(SplatWord(254 << 23) - unit);
    Ints sum = hn::Zero(kInts);
    const auto take = [&](Floats& value) REPRISE_INLINED {
      const Ints units = hn::NearestInt(value * inverse);
      value = hn::NegMulAdd(hn::ConvertTo(kFloats, units), FloatsOf(unit), value);
      sum = sum - units;
      return hn::BitCast(kWords, units);
    };
    for (auto& chunk : values) {
      for (int i = 0; i < kPairsPerChunk; ++i, out += kLanes) {
        // The two whose codes lie 16 bits apart.
        const Words low = take(chunk[kBits == 4 ? 2 * i : i]);
        const Words high = take(chunk[kBits == 4 ? 2 * i + 1 : i + 2]);
        hn::Store(FloatsOf(hn::OrAnd(hn::ShiftLeft<16>(high), low, SplatWord(0xffff))), kFloats,
                  out);
      }
    }
    hn::Store(hn::BitCast(kFloats, sum), kFloats, out);
    hn::Store(hn::IfThenElse(hn::IsFinite(FloatsOf(largest)), FloatsOf(unit), Splat(kNan)), kFloats,
              out + kLanes);
  }

  // `words` of the span's codes exist.
  static HWY_INLINE void Unpack(const uint8_t* codes, int64_t words, Words (&pairs)[kPairs]) {
    const hn::ScalableTag<uint16_t> halves;
    for (int c = 0; c < kChunks; ++c) {
      const auto chunk = hn::BitCast(halves, LoadWords(codes + c * kLanes * 4, words - c * kLanes));
      for (int i = 0; i < kPairsPerChunk; ++i) {
        auto pair = i == 0 ? chunk : hn::ShiftRightSame(chunk, i * kBits);
        if (i + 1 < kPairsPerChunk) pair = hn::And(pair, hn::Set(halves, (1 << kBits) - 1));
        pairs[c * kPairsPerChunk + i] = hn::BitCast(kWords, pair);
      }
    }
  }

  // Before the weights' scale.
  static HWY_INLINE Floats DotOfSpan(const Words (&pairs)[kPairs], Ints zero, const float* x) {
    const auto lanes = [&](int i) REPRISE_INLINED { return hn::Load(kFloats, x + i * kLanes); };
    Floats dot = Splat(0);
    for (int plane = 0; plane < kPlanes; ++plane, x += kPlaneLanes) {
      PairSums<kVnni> sums(zero * hn::BitCast(kInts, lanes(kPairs)));
      for (int i = 0; i < kPairs; ++i) sums.Add(pairs[i], BitsOf(lanes(i)));
      const Floats units = hn::ConvertTo(kFloats, sums.Total());
      dot = plane == 0 ? units * lanes(kPairs + 1) : hn::MulAdd(units, lanes(kPairs + 1), dot);
    }
    return dot;
  }

  // kDotRows rows from the tile's `row`, kTogether at a time, with kInputs inputs from `input`.
  template <int kInputs, int kTogether>
  static HWY_INLINE void MultiplyRows(const backend::EncodedWeight& matrix, const DotTile& tile,
                                      int64_t row, int64_t input) {
    const int64_t row_bytes = matrix.row_bytes;
    backend::EncodedWeight rows[kDotRows] = {matrix.FromRow(row)};
    for (int r = 1; r < kDotRows; ++r) {
      rows[r] = row + r < tile.row_count ? rows[r - 1].FromRow(1) : rows[r - 1];
    }
    for (int64_t at = 0; at < int64_t{kDotRows} * 4 * matrix.side_words; at += kCacheLine) {
      Prefetch(rows[0].side, at + kReadAhead / 4);
    }
    Floats sums[kInputs][kDotRows];
    for (auto& of_input : sums) {
      for (Floats& sum : of_input) sum = Splat(0);
    }
    // Whatever the order of reads, later rows are asked for in address order.
    const int64_t ahead = kReadAhead + (kTogether == 1 ? kReadAhead : kTogether * row_bytes);
    // The processor prefetches best when one instruction reads all the rows.
#pragma GCC unroll 1
    for (int first = 0; first < kDotRows; first += kTogether) {
      const float* x = tile.inputs + input * tile.input_stride;
      const auto add_span = [&](int64_t at, int64_t bytes) REPRISE_INLINED {
        const int64_t group = at * (8 / kBits) >> matrix.group_bits;
        for (int64_t line = 0; line < kTogether * bytes; line += kCacheLine) {
          Prefetch(rows[first].codes, kTogether * at + line + ahead);
        }
#pragma GCC unroll 4
        for (int r = first; r < first + kTogether; ++r) {
          Words pairs[kPairs];
          Unpack(rows[r].codes + at, bytes / 4, pairs);
          const Words side = SplatWord(rows[r].side[group]);
          const Ints zero = hn::BitCast(kInts, hn::And(side, SplatWord(0xff)));
          for (int i = 0; i < kInputs; ++i) {
            sums[i][r] = hn::MulAdd(DotOfSpan(pairs, zero, x + i * tile.input_stride),
                                    ScalesOf(side), sums[i][r]);
          }
        }
        x += kPlanes * kPlaneLanes;
      };
      int64_t at = 0;
      for (; at + kSpanBytes <= row_bytes; at += kSpanBytes) add_span(at, kSpanBytes);
      if (at < row_bytes) add_span(at, row_bytes - at);
    }
    StoreDots(sums, tile, row, input);
  }

  // These take copies, which the stores cannot be taken to change.
  template <int kTogether>
  static HWY_NOINLINE void MultiplyOne(const backend::EncodedWeight matrix, const DotTile tile) {
    for (int64_t row = 0; row < tile.row_count; row += kDotRows) {
      MultiplyRows<1, kTogether>(matrix, tile, row, 0);
    }
  }

  static HWY_NOINLINE void MultiplySeveral(const backend::EncodedWeight matrix, const DotTile tile,
                                           int64_t input_count) {
    for (int64_t row = 0; row < tile.row_count; row += kDotRows) {
      int64_t input = 0;
      for (; input + 2 <= input_count; input += 2) {
        MultiplyRows<2, kDotRows>(matrix, tile, row, input);
      }
      if (input < input_count) MultiplyRows<1, kDotRows>(matrix, tile, row, input);
    }
  }
};

#endif

}  // namespace reprise::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // REPRISE_CPU_KERNELS_FIXED_POINT_PRODUCT_INL_H_
