// What one thread holds of one weight row, in each format, and how it decodes. The layouts are in
// reprise/backend/weight_formats.h.
#ifndef REPRISE_GPU_KERNELS_WEIGHT_PIECE_H_
#define REPRISE_GPU_KERNELS_WEIGHT_PIECE_H_

#include <cstdint>
#include <type_traits>

#include "gpu/kernels/elements.h"
#include "reprise/backend/weight_formats.h"

namespace reprise::gpu {

// A matrix as kernels address it. A plain one has only codes, which are its elements.
using WeightMatrix = backend::EncodedWeight;

inline WeightMatrix PlainMatrix(const void* data, DType dtype, int64_t inputs) {
  WeightMatrix matrix;
  matrix.codes = static_cast<uint8_t*>(const_cast<void*>(data));
  matrix.row_bytes = static_cast<int32_t>(inputs * static_cast<int64_t>(SizeOf(dtype)));
  return matrix;
}

template <class Unit>
__device__ __forceinline__ const Unit* UnitOf(const WeightMatrix& matrix, int row, int byte) {
  return reinterpret_cast<const Unit*>(matrix.codes + byte + int64_t{row} * matrix.row_bytes);
}

__device__ __forceinline__ const uint32_t* SideOf(const WeightMatrix& matrix, int row, int word) {
  return matrix.side + word + int64_t{row} * matrix.side_words;
}

// Every piece has kSize weights of an Element matrix. Widen gives them as they are before
// `scale()`, which is applied to their sum. `Loads` has the loading functions of a schedule.
template <class T>
struct PlainPiece {
  using Element = T;
  static constexpr ops::WeightFormat kFormat = ops::WeightFormat::kPlain;
  static constexpr int kSize = kVectorSize<T>;

  template <class Loads>
  __device__ __forceinline__ void Load(const WeightMatrix& matrix, int row, int piece) {
    codes = Loads::LoadStreaming(UnitOf<uint4>(matrix, row, piece * 16));
  }
  __device__ __forceinline__ void Widen(float* out) const { Unpack<T>(codes, out); }
  __device__ __forceinline__ float scale() const { return 1; }

  uint4 codes;
};

inline constexpr int kEncodedPieceSize = 16;

// kWords words, loaded as one.
template <int kWords>
using WordRun =
    std::conditional_t<kWords == 4, uint4, std::conditional_t<kWords == 2, uint2, uint32_t>>;

__device__ __forceinline__ unsigned WordOf(uint32_t run, int /*index*/) { return run; }
__device__ __forceinline__ unsigned WordOf(const uint2& run, int index) {
  return index == 0 ? run.x : run.y;
}
__device__ __forceinline__ unsigned WordOf(const uint4& run, int index) {
  return index < 2 ? WordOf(uint2{run.x, run.y}, index) : WordOf(uint2{run.z, run.w}, index - 2);
}

// It lacks its row's scale and exceptions, which other threads apply: see PackedRowTail.
template <int kEights = kEncodedPieceSize / 8>
struct PackedPiece {
  using Element = BFloat16;
  static constexpr ops::WeightFormat kFormat = ops::WeightFormat::kPacked;
  static constexpr int kSize = 8 * kEights;

  template <class Loads>
  __device__ __forceinline__ void Load(const WeightMatrix& matrix, int row, int piece) {
    low = Loads::LoadStreaming(UnitOf<decltype(low)>(matrix, row, piece * kSize));
    nibbles = Loads::LoadStreaming(
        UnitOf<decltype(nibbles)>(matrix, row, matrix.row_bytes / 3 * 2 + piece * kSize / 2));
  }
  __device__ __forceinline__ void Widen(float* out) const {
#pragma unroll
    for (int word = 0; word < 2 * kEights; ++word) {
      const unsigned highs = backend::PackedHighBytes(WordOf(nibbles, word / 2), word % 2);
      // Weights 0 and 2 as a pair, then 1 and 3.
      const unsigned even = (highs << 8 & 0xff00ff00U) | (WordOf(low, word) & 0x00ff00ffU);
      const unsigned odd = (highs & 0xff00ff00U) | (WordOf(low, word) >> 8 & 0x00ff00ffU);
      *out++ = __uint_as_float(even << 16);
      *out++ = __uint_as_float(odd << 16);
      *out++ = __uint_as_float(even & 0xffff0000U);
      *out++ = __uint_as_float(odd & 0xffff0000U);
    }
  }
  __device__ __forceinline__ float scale() const { return 1; }

  WordRun<2 * kEights> low;
  WordRun<kEights> nibbles;
};

// With its row's scale, for a sum that runs over the rows of several matrices.
struct ScaledPackedPiece : PackedPiece<> {
  template <class Loads>
  __device__ __forceinline__ void Load(const WeightMatrix& matrix, int row, int piece) {
    PackedPiece::Load<Loads>(matrix, row, piece);
    header = Loads::LoadShared(SideOf(matrix, row, 0));
  }
  __device__ __forceinline__ float scale() const { return backend::PackedScale(header); }

  uint32_t header;
};

template <class Piece>
using SelfScaled =
    std::conditional_t<std::is_same_v<Piece, PackedPiece<>>, ScaledPackedPiece, Piece>;

template <class T, int kBits>
struct IntegerPiece {
  using Element = T;
  using Codes = WordRun<kBits / 2>;
  static constexpr ops::WeightFormat kFormat =
      kBits == 8 ? ops::WeightFormat::kInt8 : ops::WeightFormat::kInt4;
  static constexpr int kSize = kEncodedPieceSize;

  template <class Loads>
  __device__ __forceinline__ void Load(const WeightMatrix& matrix, int row, int piece) {
    codes = Loads::LoadStreaming(UnitOf<Codes>(matrix, row, piece * 2 * kBits));
    side = Loads::LoadShared(SideOf(matrix, row, piece * kSize >> matrix.group_bits));
  }
  // A code set into the mantissa of 2^23 is quicker than a conversion.
  __device__ __forceinline__ void Widen(float* out) const {
    constexpr unsigned kBase = 0x4b000000U;
    constexpr int kPerWord = 32 / kBits;
    const float zero = __uint_as_float(kBase | backend::AffineZero(side));
#pragma unroll
    for (int i = 0; i < kSize; ++i) {
      const int shift = kBits == 8 ? i % 4 * 8 : backend::Int4Shift(i % 8);
      out[i] =
          __uint_as_float(kBase | (WordOf(codes, i / kPerWord) >> shift & ((1U << kBits) - 1))) -
          zero;
    }
  }
  __device__ __forceinline__ float scale() const { return backend::AffineScale(side); }

  Codes codes;
  uint32_t side;
};

// One element of x, times any norm's weight. Its loads come apart from their use.
template <class T>
struct GainedInput {
  struct Loaded {
    T x, gain;
  };

  __device__ __forceinline__ Loaded Load(int column) const {
    return {x[column], normed ? gains[column] : T{}};
  }
  __device__ __forceinline__ float Of(const Loaded& loaded) const {
    return ToFloat(loaded.x) * (normed ? ToFloat(loaded.gain) + gain_offset : 1);
  }

  const T* x;
  bool normed = false;
  const T* gains = nullptr;
  float gain_offset = 0;
};

// What a packed row's sum still needs once its codes are multiplied: its scale, and then its
// exceptions, which kThreads share out. Few rows have more than the four that are loaded ahead.
template <class T, int kThreads>
class PackedRowTail {
 public:
  template <class Loads>
  __device__ __forceinline__ void Load(const WeightMatrix& matrix, int row) {
    side_ = SideOf(matrix, row, 0);
    header_ = Loads::LoadShared(side_);
#pragma unroll
    for (int i = 0; i < kHeld; ++i) words_[i] = Loads::LoadShared(side_ + Slot(i));
  }

  __device__ __forceinline__ float scale() const { return backend::PackedScale(header_); }

  __device__ __forceinline__ void LoadInputs(const GainedInput<T>& input) {
#pragma unroll
    for (int i = 0; i < kHeld; ++i) inputs_[i] = input.Load(backend::ExceptionColumn(words_[i]));
  }

  // This thread's share, after LoadInputs.
  __device__ __forceinline__ float Exceptions(const GainedInput<T>& input) const {
    const int count = backend::ExceptionCount(header_);
    float sum = 0;
#pragma unroll
    for (int i = 0; i < kHeld; ++i) {
      sum += (Slot(i) <= count ? backend::ExceptionExcess(words_[i], scale()) : 0) *
             input.Of(inputs_[i]);
    }
#pragma unroll 1
    for (int slot = Slot(kHeld); slot <= count; slot += kThreads) {
      const uint32_t word = side_[slot];
      sum += backend::ExceptionExcess(word, scale()) *
             input.Of(input.Load(backend::ExceptionColumn(word)));
    }
    return sum;
  }

 private:
  static constexpr int kHeld = 4 / kThreads;

  __device__ static int Slot(int i) {
    return 1 + static_cast<int>(threadIdx.x) % kThreads + i * kThreads;
  }

  const uint32_t* side_;
  uint32_t header_;
  uint32_t words_[kHeld];
  typename GainedInput<T>::Loaded inputs_[kHeld];
};

template <class Piece>
inline constexpr bool kIsPacked = Piece::kFormat == ops::WeightFormat::kPacked;
template <class Piece>
inline constexpr bool kIsPlain = Piece::kFormat == ops::WeightFormat::kPlain;

// Vectors of x that one piece meets.
template <class Piece>
inline constexpr int kInputVectors = Piece::kSize / kVectorSize<typename Piece::Element>;

inline int PieceSize(DType dtype, bool encoded) {
  return encoded ? kEncodedPieceSize : static_cast<int>(sizeof(uint4) / SizeOf(dtype));
}

// Calls `visit` with a value of the piece's type.
template <class T, class Visit>
auto VisitEncodedPiece(ops::WeightFormat format, const Visit& visit) {
  if constexpr (std::is_same_v<T, BFloat16>) {
    if (format == ops::WeightFormat::kPacked) return visit(PackedPiece<>{});
  }
  return format == ops::WeightFormat::kInt8 ? visit(IntegerPiece<T, 8>{})
                                            : visit(IntegerPiece<T, 4>{});
}

}  // namespace reprise::gpu

#endif  // REPRISE_GPU_KERNELS_WEIGHT_PIECE_H_
