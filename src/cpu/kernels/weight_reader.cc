// The readers of every dtype and format, compiled once for all the kernels that use them.
#include "cpu/kernels/groups.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/kernels/weight_reader.cc"
#include "hwy/foreach_target.h"
// These come after it, to be compiled once for each instruction set.
#include "cpu/kernels/arrange-inl.h"
#include "cpu/kernels/decoders-inl.h"
#include "cpu/kernels/fixed_point_product-inl.h"
#include "cpu/kernels/rounded_product-inl.h"
#include "cpu/kernels/weight_reader-inl.h"

HWY_BEFORE_NAMESPACE();
namespace reprise::cpu::HWY_NAMESPACE {
namespace {

template <class Product>
struct PlainReader {
  static constexpr bool kPaired = Product::kPerLane == 2;

  static void Decode(const WeightRows& weight, int64_t row, int64_t step, int64_t steps,
                     int64_t /*rows_ahead*/, float* lanes) {
    const int64_t first = step * Product::kPerLane;
    ToLanes<Product>(Product::kDType, ElementAt(Product::kDType, weight.RowAt(row), first),
                     std::min(steps * Product::kPerLane, weight.inputs - first), lanes);
  }

  static void Stream(const WeightRows& weight, int64_t row, int64_t count, const float* x,
                     float* sums) {
    MultiplyStream<Product>(weight.RowAt(row), weight.row_bytes, count, x, sums);
  }

  template <bool kInPlace>
  static constexpr WeightReader kReader = {kPaired,
                                           1,
                                           ArrangeInOrder<LaneProduct<Product>>,
                                           kInPlace ? nullptr : Decode,
                                           Stream,
                                           MultiplyDots<Product>,
                                           MultiplyOuter<LaneProduct<Product>>};
};

template <class Decoder>
struct EncodedReader {
  using Product = typename Decoder::Product;
  static constexpr int kVectors = Decoder::kVectors;
  static constexpr int64_t kColumns = Decoder::kPerWord * kLanes;
  static constexpr int64_t kSteps = kVectors * kLanes;
  static constexpr bool kHasExceptions = Decoder::kBits == 12;

  // Calls visit(chunk) on the columns [begin, end).
  template <class Visit>
  static HWY_INLINE void ForEachChunk(int64_t begin, int64_t end, const Visit& visit) {
    for (; begin + kColumns <= end; begin += kColumns) visit(Chunk{begin, kLanes});
    if constexpr (kColumns > backend::kEncodedColumnStep) {
      if (begin < end) visit(Chunk{begin, (end - begin) / Decoder::kPerWord});
    }
  }

  static void Arrange(const NormedRow& x, DType dtype, int64_t step, int64_t steps, float* out) {
    for (int64_t at = 0; at < steps; at += kSteps) {
      Floats columns[Decoder::kPerWord];
      LoadByLane(x, dtype, (step + at) * Product::kPerLane, columns);
      Floats lanes[kVectors];
      Decoder::Arrange(columns, lanes);
      for (int i = 0; i < kVectors; ++i) hn::Store(lanes[i], kFloats, out + at + i * kLanes);
    }
  }

  static void Decode(const WeightRows& weight, int64_t index, int64_t step, int64_t steps,
                     int64_t rows_ahead, float* out) {
    const backend::EncodedWeight row = weight.encoded.FromRow(index);
    const Decoder decoder(row, weight.inputs);
    const int64_t begin = step * Product::kPerLane;
    const int64_t end = std::min((step + steps) * Product::kPerLane, weight.inputs);
    float* next = out;
    const int64_t ahead = rows_ahead * row.row_bytes;
    Prefetch(row.side,
             (rows_ahead * row.side_words + (kHasExceptions ? 0 : begin >> row.group_bits)) * 4);
    ForEachChunk(begin, end, [&](const Chunk& chunk) HWY_ATTR {
      if (ahead != 0) decoder.PrefetchChunk(chunk, ahead);
      Floats lanes[kVectors];
      const Floats scales = decoder.Read(chunk, lanes);
      for (int i = 0; i < kVectors; ++i, next += kLanes) {
        hn::Store(Decoder::kScaled ? lanes[i] * scales : lanes[i], kFloats, next);
      }
    });
    if constexpr (kHasExceptions) {
      for (int i = 1; i <= backend::ExceptionCount(row.side[0]); ++i) {
        const int64_t column = backend::ExceptionColumn(row.side[i]);
        if (column < begin || column >= end) continue;
        const auto bits = static_cast<uint16_t>(row.side[i]);
        std::memcpy(ElementAt(DType::kBf16, out, Decoder::PlaceOf(column - begin)), &bits, 2);
      }
    }
  }

  static float SumOfExceptions(const uint32_t* side, const float* x) {
    float sum = 0;
    for (int i = 1; i <= backend::ExceptionCount(side[0]); ++i) {
      uint16_t bits = 0;
      std::memcpy(&bits,
                  ElementAt(DType::kBf16, x, Decoder::PlaceOf(backend::ExceptionColumn(side[i]))),
                  2);
      sum += backend::ExceptionExcess(side[i], backend::PackedScale(side[0])) *
             backend::FloatOfBits(uint32_t{bits} << 16);
    }
    return sum;
  }

  static void Stream(const WeightRows& weight, int64_t first, int64_t count, const float* x,
                     float* sums) {
    constexpr int64_t kChunkBytes = kColumns * Decoder::kBits / 8;
    const int64_t inputs = weight.inputs;
    // A packed row's nibbles are needed from the start, but lie after its low bytes. Other codes
    // take so many instructions that the processor runs little ahead by itself.
    const int64_t ahead = kReadAhead + (kHasExceptions ? inputs : kReadAhead);
    backend::EncodedWeight row = weight.encoded.FromRow(first);
    for (int64_t r = 0; r < count; ++r, row = row.FromRow(1)) {
      for (int64_t at = 0; at < row.side_words * int64_t{4}; at += kCacheLine) {
        Prefetch(row.side, at + kReadAhead / 4);
      }
      const Decoder decoder(row, inputs);
      const float* input = x;
      int64_t fetched = ahead;
      Floats sum = Splat(0);
      ForEachChunk(0, inputs, [&](const Chunk& chunk) HWY_ATTR {
        for (int64_t at = 0; at < kChunkBytes; at += kCacheLine) Prefetch(row.codes, fetched + at);
        fetched += kChunkBytes;
        Floats lanes[kVectors];
        const Floats scales = decoder.Read(chunk, lanes);
        Floats dot = Splat(0);
        for (int i = 0; i < kVectors; ++i, input += kLanes) {
          dot = Product::MulAdd(lanes[i], hn::Load(kFloats, input), dot);
        }
        sum = Decoder::kScaled ? hn::MulAdd(dot, scales, sum) : sum + dot;
      });
      sums[r] = SumOf(sum);
      if constexpr (kHasExceptions) sums[r] += SumOfExceptions(row.side, x);
    }
  }

  static constexpr WeightReader kOneRow = {
      Product::kPerLane == 2, kSteps, Arrange, nullptr, Stream, nullptr, nullptr};
  static constexpr WeightReader kManyRows = {
      Product::kPerLane == 2, kSteps, Arrange, Decode, nullptr, MultiplyDots<Product>,
      MultiplyOuter<Product>};
};

#if HWY_TARGET == HWY_AVX3
template <>
void EncodedReader<PairedPackedDecoder>::Arrange(const NormedRow& x, DType dtype, int64_t step,
                                                 int64_t steps, float* out) {
  ArrangeInOrder<Product>(x, dtype, step, steps, out);
}
#endif

template <class OneRow, class ManyRows = OneRow>
const WeightReader& ReaderOf(bool one_row) {
  return one_row ? EncodedReader<OneRow>::kOneRow : EncodedReader<ManyRows>::kManyRows;
}

#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2
template <class Product>
constexpr WeightReader kRoundingReader = {false,
                                          1,
                                          ArrangeInOrder<F32Product>,
                                          Product::Decode,
                                          nullptr,
                                          nullptr,
                                          Product::Multiply,
                                          Product::ToPanel,
                                          Product::kGroupLanes,
                                          Product::kTileSteps};

template <int kBits>
const WeightReader& RoundingReader([[maybe_unused]] bool vnni) {
#if HWY_TARGET == HWY_AVX3
  if (vnni) return kRoundingReader<RoundedProduct<kBits, ByteDots>>;
#endif
  return kRoundingReader<RoundedProduct<kBits, NibbleDots>>;
}
#endif

#if HWY_TARGET < HWY_EMU128
template <int kBits, int kPlanes, bool kVnni>
constexpr WeightReader kFixedPointReader = [] {
  using Product = FixedPointProduct<kBits, kPlanes, kVnni>;
  WeightReader reader = {false,   Product::kSpan, Product::Arrange, nullptr,
                         nullptr, nullptr,        nullptr};
  reader.code_dots = Product::Multiply;
  reader.planes = kPlanes;
  return reader;
}();

template <int kBits>
const WeightReader& FixedPointReader(DType dtype, bool vnni) {
  constexpr bool kVnni = HWY_TARGET == HWY_AVX3;
  if (dtype == DType::kBf16) {
    return vnni ? kFixedPointReader<kBits, 1, kVnni> : kFixedPointReader<kBits, 1, false>;
  }
  return vnni ? kFixedPointReader<kBits, 2, kVnni> : kFixedPointReader<kBits, 2, false>;
}
#endif

template <class Decoder>
void DecodeInOrder(const backend::EncodedWeight& row, int64_t inputs, DType dtype, void* out) {
  const Decoder decoder(row, inputs);
  EncodedReader<Decoder>::ForEachChunk(0, inputs, [&](const Chunk& chunk) HWY_ATTR {
    Floats lanes[Decoder::kVectors];
    const Floats scales = decoder.Read(chunk, lanes);
    for (Floats& weights : lanes) weights = weights * scales;
    Interleave(lanes);
    HWY_ALIGN float values[Decoder::kVectors][kLanes];
    for (int i = 0; i < Decoder::kVectors; ++i) hn::Store(lanes[i], kFloats, values[i]);
    ConvertRun(DType::kF32, values, dtype, ElementAt(dtype, out, chunk.column),
               chunk.lanes * Decoder::kPerWord);
  });
}

}  // namespace

const WeightReader& ChooseReader(DType dtype, const WeightRows& weight, int64_t rows,
                                 [[maybe_unused]] bool bf16_pairs) {
  using ops::WeightFormat;
  const WeightFormat format = weight.encoded.format;
  const bool one_row = rows == 1;
#if HWY_TARGET < HWY_EMU128
  // Products of bf16 pairs catch up once there are enough rows to pay for decoding.
  const int64_t most_fixed_rows = bf16_pairs && dtype == DType::kBf16 ? 8 : kMostStreamedRows;
  if (dtype != DType::kF32 && rows <= most_fixed_rows &&
      weight.encoded.group_bits >= kStepAlignmentBits) {
    if (format == WeightFormat::kInt8) return FixedPointReader<8>(dtype, bf16_pairs);
    if (format == WeightFormat::kInt4) return FixedPointReader<4>(dtype, bf16_pairs);
  }
#endif
#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2
  if (weight.encoded.may_round_inputs && dtype != DType::kF32 && rows > kMostStreamedRows &&
      weight.encoded.group_bits == kStepAlignmentBits) {
    if (format == WeightFormat::kInt8) return RoundingReader<8>(bf16_pairs);
    if (format == WeightFormat::kInt4) return RoundingReader<4>(bf16_pairs);
  }
#endif
#if HWY_TARGET == HWY_AVX3
  if (bf16_pairs && dtype == DType::kBf16) {
    if (format == WeightFormat::kPacked) return ReaderOf<PairedPackedDecoder>(one_row);
    if (format == WeightFormat::kInt8) {
      return ReaderOf<AffineDecoder<8>, RoundedDecoder<8>>(one_row);
    }
    if (format == WeightFormat::kInt4) {
      return ReaderOf<PairedInt4Decoder, RoundedDecoder<4>>(one_row);
    }
    // An odd row's last pair would reach into the next row.
    return weight.inputs % 2 == 0 ? PlainReader<PairedProduct>::kReader<true>
                                  : PlainReader<PairedProduct>::kReader<false>;
  }
#endif
  if (format == WeightFormat::kPacked) return ReaderOf<PackedDecoder>(one_row);
  if (format == WeightFormat::kInt8) return ReaderOf<AffineDecoder<8>>(one_row);
  if (format == WeightFormat::kInt4) return ReaderOf<AffineDecoder<4>>(one_row);
  if (dtype == DType::kBf16) return PlainReader<WidenedProduct<DType::kBf16>>::kReader<false>;
  if (dtype == DType::kF16) return PlainReader<WidenedProduct<DType::kF16>>::kReader<false>;
  return PlainReader<F32Product>::kReader<true>;
}

void DecodeStoredRow(const backend::EncodedWeight& row, int64_t inputs, DType dtype, void* out) {
  if (row.format == ops::WeightFormat::kInt8) {
    return DecodeInOrder<AffineDecoder<8>>(row, inputs, dtype, out);
  }
  if (row.format == ops::WeightFormat::kInt4) {
    return DecodeInOrder<AffineDecoder<4>>(row, inputs, dtype, out);
  }
  DecodeInOrder<PackedDecoder>(row, inputs, dtype, out);
  for (int i = 1; i <= backend::ExceptionCount(row.side[0]); ++i) {
    static_cast<uint16_t*>(out)[backend::ExceptionColumn(row.side[i])] =
        static_cast<uint16_t>(row.side[i]);
  }
}

}  // namespace reprise::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
