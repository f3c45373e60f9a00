// Encoding and decoding of weights.
#if defined(REPRISE_CPU_KERNELS_ENCODING_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef REPRISE_CPU_KERNELS_ENCODING_INL_H_
#undef REPRISE_CPU_KERNELS_ENCODING_INL_H_
#else
#define REPRISE_CPU_KERNELS_ENCODING_INL_H_
#endif

#include <mutex>

#include "cpu/kernels/weight_reader-inl.h"
#include "reprise/backend/weight_formats.h"

HWY_BEFORE_NAMESPACE();
namespace reprise::cpu::HWY_NAMESPACE {

// The packers work on this many columns at a time. Their loops over bytes and words are written for
// the compiler to vectorise.
constexpr int64_t kEncodedRun = 128;

// backend::PackEight for a run. Marks the weights outside the window, and says if there are any.
inline bool PackRun(const uint16_t* HWY_RESTRICT bits, int64_t count, int window,
                    uint8_t* HWY_RESTRICT low, uint32_t* HWY_RESTRICT nibbles,
                    uint8_t* HWY_RESTRICT outside) {
  const auto lowest = static_cast<uint16_t>(window << 7);
  const uint16_t width = window == 0 ? 1 : backend::kPackedBinades << 7;
  uint8_t high[kEncodedRun] = {};
  uint8_t any = 0;
  for (int64_t i = 0; i < count; ++i) {
    const bool held = static_cast<uint16_t>((bits[i] & 0x7fff) - lowest) < width;
    const auto code = static_cast<uint16_t>(held ? bits[i] - lowest : 0);
    low[i] = static_cast<uint8_t>(code);
    high[i] = static_cast<uint8_t>(code >> 8);
    outside[i] = held ? 0 : 1;
    any |= outside[i];
  }
  uint32_t words[kEncodedRun / 4];
  std::memcpy(words, high, sizeof(words));
  for (int64_t i = 0; i < count / 8; ++i) {
    nibbles[i] = words[2 * i] | words[2 * i + 1] << 4 | words[2 * i + 1] >> 28;
  }
  return any != 0;
}

// Returns the number of exceptions.
inline int32_t PackRowIn(int window, const uint16_t* bits, int64_t inputs,
                         const backend::EncodedWeight& row) {
  auto* const nibbles = reinterpret_cast<uint32_t*>(row.codes + inputs);
  std::fill_n(row.side, row.side_words, 0);
  int32_t count = 0;
  for (int64_t run = 0; run < inputs; run += kEncodedRun) {
    const int64_t size = std::min(kEncodedRun, inputs - run);
    uint64_t outside[kEncodedRun / 8];
    if (!PackRun(bits + run, size, window, row.codes + run, nibbles + run / 8,
                 reinterpret_cast<uint8_t*>(outside))) {
      continue;
    }
    for (int64_t eight = 0; eight < size / 8; ++eight) {
      for (uint64_t rest = outside[eight]; rest != 0; rest &= rest - 1) {
        const int64_t column = run + 8 * eight + __builtin_ctzll(rest) / 8;
        if (++count >= row.side_words) continue;
        row.side[count] = backend::ExceptionWord(column, bits[column]);
      }
    }
  }
  row.side[0] = backend::PackedHeader(window, count);
  return count;
}

inline int BestWindow(const uint16_t* bits, int64_t inputs) {
  // Most weights fall in a few bins, so with one set each count would wait for the one before.
  constexpr int kSets = 4;
  uint32_t bins[kSets][backend::kExponentBins] = {};
  for (int64_t i = 0; i < inputs; i += kSets) {
    for (int set = 0; set < kSets; ++set) ++bins[set][backend::ExponentBin(bits[i + set])];
  }
  for (int set = 1; set < kSets; ++set) {
    for (int bin = 0; bin < backend::kExponentBins; ++bin) bins[0][bin] += bins[set][bin];
  }
  return backend::ChooseWindow(bins[0]);
}

// The window that ends at the largest weight nearly always leaves few enough exceptions, and is
// much quicker to find than the best one.
inline int32_t PackRow(const uint16_t* bits, int64_t inputs, const backend::EncodedWeight& row) {
  uint16_t largest = 0;
  for (int64_t i = 0; i < inputs; ++i) largest = std::max<uint16_t>(largest, bits[i] & 0x7fff);
  const int top = std::clamp(largest >> 7, backend::kPackedBinades, 254);
  const int32_t count = PackRowIn(top - backend::kPackedBinades + 1, bits, inputs, row);
  if (count < row.side_words) return count;
  return PackRowIn(BestWindow(bits, inputs), bits, inputs, row);
}

// backend::QuantiseGroup with vectors.
template <int kBits>
uint32_t QuantiseValues(DType dtype, const void* values, int64_t count, uint8_t* codes) {
  const auto value_at = [&](int64_t i)
                            HWY_ATTR { return LoadWhole(dtype, ElementAt(dtype, values, i)); };
  Floats least = Splat(0);
  Floats most = Splat(0);
  auto finite = hn::IsFinite(least);
  for (int64_t i = 0; i < count; i += kLanes) {
    const Floats value = value_at(i);
    least = hn::Min(least, value);
    most = hn::Max(most, value);
    finite = hn::And(finite, hn::IsFinite(value));
  }
  if (!hn::AllTrue(kFloats, finite)) {
    std::memset(codes, 0, count * kBits / 8);
    return backend::kNanAffineWord;
  }
  const uint32_t side = backend::AffineWordFor<kBits>(-MaxOf(hn::Neg(least)), MaxOf(most));
  const Floats inverse = Splat(1 / backend::AffineScale(side));
  const Ints zero = SplatInt(static_cast<int32_t>(backend::AffineZero(side)));
  const hn::Rebind<uint8_t, hn::ScalableTag<float>> bytes;
  for (int64_t run = 0; run < count; run += kEncodedRun) {
    const int64_t size = std::min(kEncodedRun, count - run);
    uint64_t eights[kEncodedRun / 8];
    uint8_t* const out = kBits == 8 ? codes + run : reinterpret_cast<uint8_t*>(eights);
    for (int64_t i = 0; i < size; i += kLanes) {
      const Ints code = hn::NearestInt(value_at(run + i) * inverse) + zero;
      hn::StoreU(hn::DemoteTo(bytes, hn::Min(code, SplatInt((1 << kBits) - 1))), bytes, out + i);
    }
    for (int64_t i = 0; i < size / 8 && kBits == 4; ++i) {
      // Each byte takes the weight two further on as its upper nibble.
      const uint64_t twos = eights[i] | eights[i] >> 12;
      const uint64_t word = (twos & 0xff) | (twos >> 24 & 0xff00) | (twos << 8 & 0xff0000) |
                            (twos >> 16 & 0xff000000);
      reinterpret_cast<uint32_t*>(codes)[run / 8 + i] = static_cast<uint32_t>(word);
    }
  }
  return side;
}

template <int kBits>
void QuantiseRow(DType dtype, const void* values, int64_t inputs,
                 const backend::EncodedWeight& row) {
  const int64_t size = int64_t{1} << row.group_bits;
  for (int64_t first = 0; first < inputs; first += size) {
    row.side[first >> row.group_bits] =
        QuantiseValues<kBits>(dtype, ElementAt(dtype, values, first),
                              std::min(size, inputs - first), row.codes + first * kBits / 8);
  }
}

inline void RunEncodeWeight(const backend::EncodeWeightParams& p, void* /*scratch*/, Team& team) {
  std::mutex mutex;
  team.Run(p.rows, [&](int64_t begin, int64_t end, int) HWY_ATTR {
    int32_t most = 0;
    for (int64_t index = begin; index < end; ++index) {
      const char* const plain = ElementAt(p.dtype, p.plain, index * p.inputs);
      const backend::EncodedWeight row = p.encoded.FromRow(index);
      if (row.format == ops::WeightFormat::kPacked) {
        most = std::max(most, PackRow(reinterpret_cast<const uint16_t*>(plain), p.inputs, row));
      } else if (row.format == ops::WeightFormat::kInt8) {
        QuantiseRow<8>(p.dtype, plain, p.inputs, row);
      } else {
        QuantiseRow<4>(p.dtype, plain, p.inputs, row);
      }
    }
    const std::lock_guard lock(mutex);
    *p.most_exceptions = std::max(*p.most_exceptions, most);
  });
}

// Writes the first row's weights.
inline void DecodeRow(const backend::EncodedWeight& row, int64_t inputs, DType dtype, char* out) {
  if (row.column_order == nullptr) return DecodeStoredRow(row, inputs, dtype, out);
  for (int column = 0; column < inputs; ++column) {
    FillRun(backend::WeightAt(row, column), dtype, ElementAt(dtype, out, row.column_order[column]),
            1);
  }
}

inline void RunDecodeWeight(const backend::DecodeWeightParams& p, void* /*scratch*/, Team& team) {
  ForEach(team, p.rows, p.inputs, [&](int64_t row) HWY_ATTR {
    DecodeRow(p.encoded.FromRow(row), p.inputs, p.dtype,
              ElementAt(p.dtype, p.plain, row * p.inputs));
  });
}

}  // namespace reprise::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // REPRISE_CPU_KERNELS_ENCODING_INL_H_
