// How an encoded weight lies in memory, and the scalar arithmetic that defines each format. CPU and
// GPU kernels share it. The layouts are never stored, and may change between versions.
//
// A matrix has two planes, each a row after a row: codes, and 32-bit side words. Numbers are
// little-endian, and a row's inputs are a multiple of kEncodedColumnStep.
//
// kInt8, kInt4: weight = scale * (code - zero), with unsigned codes. Each group of columns has a
//   side word, from AffineWord. A zero is at most one past the top code. Int8 codes are in order.
//   Eight int4 codes share a word, at Int4Shift.
// kPacked: weight = scale * the bf16 that a 12-bit code stands for, which is a sign, four exponent
//   bits above kPackedExponent and the mantissa. A row's codes are all its low bytes, then a word
//   of high nibbles for each eight weights. Its side words are a header, from PackedHeader, and
//   then the exceptions: weights outside the row's 16 binades, each with its column above its
//   bits. An exception's code is zero. Unused side words are zero.
#ifndef REPRISE_BACKEND_WEIGHT_FORMATS_H_
#define REPRISE_BACKEND_WEIGHT_FORMATS_H_

#include <cmath>
#include <cstdint>
#include <cstring>

#include "reprise/backend/kernel_math.h"
#include "reprise/host_device.h"
#include "reprise/ops/types.h"

namespace reprise::backend {

inline constexpr int64_t kEncodedColumnStep = 32;
inline constexpr int64_t kMostPackedColumns = 1 << 16;
inline constexpr int kWholeRowGroupBits = 30;

// Sealed, with both planes 256-byte aligned at the first row.
struct EncodedWeight {
  ops::WeightFormat format = ops::WeightFormat::kPlain;  // kPlain: there is no encoded copy.
  bool may_round_inputs = false;                         // As in ops::WeightEncoding.
  int32_t group_bits = 0;  // Column c is in group c >> group_bits, which is at least 5.
  int32_t row_bytes = 0;   // Of codes.
  int32_t side_words = 0;  // Of a row. For kPacked, a multiple of 4.
  uint8_t* codes = nullptr;
  uint32_t* side = nullptr;
  // May be null. Stored column c is the matrix's column column_order[c]. The operator layer
  // reorders x, so the kernels of a product never see one.
  const int32_t* column_order = nullptr;

  REPRISE_HOST_DEVICE bool present() const { return format != ops::WeightFormat::kPlain; }
  REPRISE_HOST_DEVICE EncodedWeight FromRow(int64_t row) const {
    EncodedWeight rest = *this;
    rest.codes += row * row_bytes;
    rest.side += row * side_words;
    return rest;
  }
};

REPRISE_HOST_DEVICE constexpr int CodeBits(ops::WeightFormat format) {
  return format == ops::WeightFormat::kPacked ? 12 : format == ops::WeightFormat::kInt8 ? 8 : 4;
}

// The zero takes the scale's last eight bits, so any f16 or bf16 scale is kept exactly.
REPRISE_HOST_DEVICE inline uint32_t AffineWord(float scale, uint32_t zero) {
  return (BitsOfFloat(scale) & ~0xffU) | zero;
}
REPRISE_HOST_DEVICE inline float AffineScale(uint32_t word) { return FloatOfBits(word & ~0xffU); }
REPRISE_HOST_DEVICE constexpr uint32_t AffineZero(uint32_t word) { return word & 0xffU; }

// Of weight 0 to 7 in its word. Neighbours lie 16 bits apart, as a pair of halves does.
REPRISE_HOST_DEVICE constexpr int Int4Shift(int weight) { return weight / 2 * 4 + weight % 2 * 16; }

// The side word that spreads codes from `least` to `most`, which lie either side of zero.
template <int kBits>
REPRISE_HOST_DEVICE uint32_t AffineWordFor(float least, float most) {
  constexpr float kTop = (1 << kBits) - 1;
  // The floor keeps the inverse finite.
  const float scale = AffineScale(BitsOfFloat(fmaxf(most / kTop - least / kTop, 0x1p-120F)));
  const float zero = fminf(rintf(-least * (1 / scale)), kTop);
  // The farthest code may lie half a step beyond the values, but not where f16 or bf16 has ended.
  const float farthest = fmaxf(-least, most);
  const float limit = farthest <= 65504 ? 65504 : fmaxf(farthest, 0x1.fep127F);
  return AffineWord(fminf(scale, limit / fmaxf(zero, kTop - zero)), static_cast<uint32_t>(zero));
}
inline constexpr uint32_t kNanAffineWord = 0x7fc00000U;

// Spreads a group's codes over its range, and returns its side word. A group with a weight that is
// not finite decodes as NaN. `count` is a multiple of 8.
template <int kBits, class ValueAt>
REPRISE_HOST_DEVICE uint32_t QuantiseGroup(const ValueAt& value_at, int count, uint32_t* codes) {
  constexpr float kTop = (1 << kBits) - 1;
  constexpr int kPerWord = 32 / kBits;
  float least = 0;
  float most = 0;
  bool finite = true;
  for (int i = 0; i < count; ++i) {
    const float value = value_at(i);
    finite &= value - value == 0;
    least = value < least ? value : least;
    most = value > most ? value : most;
  }
  const uint32_t side = AffineWordFor<kBits>(least, most);
  const float inverse = 1 / AffineScale(side);
  const auto zero = static_cast<float>(AffineZero(side));
  for (int first = 0; first < count; first += kPerWord) {
    uint32_t word = 0;
    for (int i = 0; i < kPerWord; ++i) {
      const float code = fminf(fmaxf(rintf(value_at(first + i) * inverse) + zero, 0), kTop);
      word |= static_cast<uint32_t>(code) << (kBits == 4 ? Int4Shift(i) : 8 * i);
    }
    codes[first / kPerWord] = word;
  }
  return finite ? side : kNanAffineWord;
}

inline constexpr int kPackedExponent = 112;
inline constexpr int kPackedBinades = 16;
inline constexpr float kZeroCodeValue = 0x1p-15F;  // Before the scale.

// A row's window is the lowest exponent field that its codes hold, from 1 to 239. Window 0 holds
// only zeros, through a scale of zero.
REPRISE_HOST_DEVICE constexpr bool InWindow(uint32_t bits, int window) {
  return window == 0 ? (bits & 0x7fffU) == 0
                     : (bits >> 7 & 0xffU) - static_cast<uint32_t>(window) < kPackedBinades;
}

// A weight's place in the counts that choose a window: its exponent field, or the last for a zero.
inline constexpr int kExponentBins = 257;
REPRISE_HOST_DEVICE constexpr uint32_t ExponentBin(uint32_t bits) {
  return (bits & 0x7fffU) == 0 ? kExponentBins - 1 : bits >> 7 & 0xffU;
}

// The window that holds the most weights, and the lowest among equals.
REPRISE_HOST_DEVICE inline int ChooseWindow(const uint32_t* bins) {
  int best = 0;
  uint32_t most = bins[kExponentBins - 1];
  uint32_t held = 0;
  for (int top = 1; top < 255; ++top) {
    held += bins[top] - (top > kPackedBinades ? bins[top - kPackedBinades] : 0);
    if (top >= kPackedBinades && held > most) {
      most = held;
      best = top - kPackedBinades + 1;
    }
  }
  return best;
}

// The scale as an f32, whose mantissa holds the number of exceptions instead.
REPRISE_HOST_DEVICE constexpr uint32_t PackedHeader(int window, uint32_t exceptions) {
  return static_cast<uint32_t>(window == 0 ? 0 : window + 127 - kPackedExponent) << 23 | exceptions;
}
REPRISE_HOST_DEVICE inline float PackedScale(uint32_t header) {
  return FloatOfBits(header & 0x7f800000U);
}
REPRISE_HOST_DEVICE constexpr int ExceptionCount(uint32_t header) {
  return static_cast<int>(header & 0x7fffffU);
}
REPRISE_HOST_DEVICE constexpr uint32_t ExceptionWord(uint32_t column, uint32_t bits) {
  return column << 16 | bits;
}
REPRISE_HOST_DEVICE constexpr int ExceptionColumn(uint32_t word) {
  return static_cast<int>(word >> 16);
}
// What a product with the row's codes lacks, for each unit of that column's input.
REPRISE_HOST_DEVICE inline float ExceptionExcess(uint32_t word, float scale) {
  return FloatOfBits(word << 16) - kZeroCodeValue * scale;
}

struct PackedEight {
  uint32_t low[2];
  uint32_t nibbles;
  uint32_t exceptions;  // A bit for each weight.
};

REPRISE_HOST_DEVICE inline PackedEight PackEight(const uint16_t* bits, int window) {
  PackedEight packed = {};
  uint32_t high[2] = {};
  for (int i = 0; i < 8; ++i) {
    const bool held = InWindow(bits[i], window);
    const uint32_t code = held ? bits[i] - (static_cast<uint32_t>(window) << 7) : 0;
    packed.low[i / 4] |= (code & 0xffU) << (i % 4 * 8);
    high[i / 4] |= code >> 8 << (i % 4 * 8);
    packed.exceptions |= (held ? 0U : 1U) << i;
  }
  packed.nibbles = high[0] | high[1] << 4 | high[1] >> 28;
  return packed;
}

// The high bytes of the first or the second four of a word's weights.
REPRISE_HOST_DEVICE constexpr uint32_t PackedHighBytes(uint32_t nibbles, int half) {
  return ((half == 0 ? nibbles : nibbles >> 4 | nibbles << 28) & 0x87878787U) |
         kPackedExponent / 2 * 0x01010101U;
}

// The weight in a stored column of the first row. A packed one's bits are the result's upper half.
REPRISE_HOST_DEVICE inline float WeightAt(const EncodedWeight& weight, int column) {
  const auto word_at = [&](int byte) {
    return *reinterpret_cast<const uint32_t*>(weight.codes + byte);
  };
  if (weight.format == ops::WeightFormat::kPacked) {
    const uint32_t header = weight.side[0];
    for (int i = 1; i <= ExceptionCount(header); ++i) {
      if (ExceptionColumn(weight.side[i]) == column) return FloatOfBits(weight.side[i] << 16);
    }
    const uint32_t nibbles = word_at(weight.row_bytes / 3 * 2 + column / 8 * 4);
    const uint32_t high = PackedHighBytes(nibbles, column / 4 % 2) >> (column % 4 * 8);
    return FloatOfBits(high << 24 | uint32_t{weight.codes[column]} << 16) * PackedScale(header);
  }
  const uint32_t code = weight.format == ops::WeightFormat::kInt8
                            ? weight.codes[column]
                            : word_at(column / 8 * 4) >> Int4Shift(column % 8) & 0xfU;
  const uint32_t side = weight.side[column >> weight.group_bits];
  return AffineScale(side) * (static_cast<float>(code) - static_cast<float>(AffineZero(side)));
}

}  // namespace reprise::backend

#endif  // REPRISE_BACKEND_WEIGHT_FORMATS_H_
