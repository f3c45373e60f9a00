// One thread's share of an input row, and its products with pieces of weight rows.
#ifndef REPRISE_GPU_KERNELS_PIECE_DOT_H_
#define REPRISE_GPU_KERNELS_PIECE_DOT_H_

#include "gpu/kernels/reduce.h"
#include "gpu/kernels/schedule.h"
#include "gpu/kernels/weight_piece.h"

namespace reprise::gpu {

// The vectors of x, or of a norm's weight, that one piece meets.
template <class Piece>
struct InputPiece {
  template <class Loads>
  __device__ __forceinline__ void Load(const void* row, int piece) {
#pragma unroll
    for (int i = 0; i < kInputVectors<Piece>; ++i) {
      vectors[i] =
          Loads::LoadShared(static_cast<const uint4*>(row) + piece * kInputVectors<Piece> + i);
    }
  }
  __device__ __forceinline__ void Widen(float* out) const {
    using T = typename Piece::Element;
#pragma unroll
    for (int i = 0; i < kInputVectors<Piece>; ++i) Unpack<T>(vectors[i], out + i * kVectorSize<T>);
  }

  uint4 vectors[kInputVectors<Piece>];
};

__device__ __forceinline__ float SumOfFour(const float* aligned) {
  const float4 four = *reinterpret_cast<const float4*>(aligned);
  return (four.x + four.y) + (four.z + four.w);
}

// Unlike +0, it changes no number that it is added to, so the compiler can leave that out.
inline constexpr float kNoSum = -0.0F;

// Multiplies in fp32. Every thread of the block must make each call, since a vendor's own form may
// work across lanes.
template <class Piece>
class FloatDot {
 public:
  using Lanes = LaneRun<>;

  __device__ __forceinline__ explicit FloatDot(const InputPiece<Piece>& x) { x.Widen(input_); }

  // Multiplies x by a norm's weight, and returns the sum of its squares before that.
  __device__ __forceinline__ float ApplyGain(const InputPiece<Piece>& gain, float offset) {
    float factors[Piece::kSize];
    gain.Widen(factors);
    float squares = 0;
#pragma unroll
    for (int e = 0; e < Piece::kSize; ++e) {
      squares = fmaf(input_[e], input_[e], squares);
      input_[e] *= factors[e] + offset;
    }
    return squares;
  }

  template <int kRows>
  __device__ __forceinline__ void AddTo(float (&sums)[kRows], const Piece (&rows)[kRows],
                                        float factor) const {
#pragma unroll
    for (int r = 0; r < kRows; ++r) {
      float weights[Piece::kSize];
      rows[r].Widen(weights);
      float sum = weights[0] * input_[0];
#pragma unroll
      for (int e = 1; e < Piece::kSize; ++e) sum = fmaf(weights[e], input_[e], sum);
      sums[r] = fmaf(sum, rows[r].scale() * factor, sums[r]);
    }
  }

 private:
  float input_[Piece::kSize];
};

// How a schedule multiplies, which a vendor may specialise.
template <class Schedule>
struct Dots {
  template <class Piece>
  using Dot = FloatDot<Piece>;

  // Whether it takes this matrix, after this norm.
  static bool Takes(DType /*dtype*/, const WeightMatrix& /*matrix*/,
                    const backend::NormSpec& /*norm*/) {
    return true;
  }
  // A run of this many pieces must have one factor.
  static constexpr int kPiecesOfFactor = 1;

  template <class Visit>
  static auto VisitEncodedType(DType dtype, const Visit& visit) {
    return VisitFloatType(dtype, visit);
  }
};

// Calls `visit` with a value of the type of the matrix's pieces.
template <class Schedule, bool kEncoded, class Visit>
auto VisitPiece(DType dtype, const WeightMatrix& matrix, const Visit& visit) {
  if constexpr (kEncoded) {
    return Dots<Schedule>::VisitEncodedType(dtype, [&](auto element) {
      return VisitEncodedPiece<decltype(element)>(matrix.format, visit);
    });
  } else {
    return VisitFloatType(dtype,
                          [&](auto element) { return visit(PlainPiece<decltype(element)>{}); });
  }
}

}  // namespace reprise::gpu

#endif  // REPRISE_GPU_KERNELS_PIECE_DOT_H_
