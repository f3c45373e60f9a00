// The products of a matrix-vector kernel, on tensor cores.
//
// Each lane gives the instruction its own pieces of two weight rows and of x. The diagonal of the
// result is then each four lanes' dot product, for a sixteenth of the instructions that fp32 takes.
#ifndef REPRISE_CUDA_KERNELS_TENSOR_DOT_H_
#define REPRISE_CUDA_KERNELS_TENSOR_DOT_H_

#include <type_traits>

#include "cuda/kernels/overlapped.h"
#include "cuda/kernels/piece_pairs.h"
#include "cuda/kernels/tensor_core.h"
#include "gpu/kernels/piece_dot.h"

namespace reprise::gpu {

// One lane of each four has the diagonal.
struct DiagonalLanes {
  static constexpr int kHighestBit = 16;
  static constexpr int kLowestBit = 4;
  __device__ static constexpr int Partner(int bit) { return bit | bit / 8; }
  __device__ static bool Counts() { return threadIdx.x % 4 == threadIdx.x % kGroupLanes / 8; }
};

// As FloatDot.
template <class Piece>
class TensorDot {
 public:
  using T = typename Piece::Element;
  using Lanes = DiagonalLanes;

  TensorDot() = default;
  __device__ __forceinline__ explicit TensorDot(const InputPiece<Piece>& x) : x_(x) {}

  __device__ __forceinline__ float ApplyGain(const InputPiece<Piece>& gain, float offset) {
    float squares[4] = {};
#pragma unroll
    for (const uint4& x : x_.vectors) MultiplyRows<T>(squares, x, {}, x);
    if constexpr (std::is_same_v<T, Half>) {
      ApplyGainWithinRange(gain, offset);
    } else {
#pragma unroll
      for (int i = 0; i < kInputVectors<Piece>; ++i) {
        uint4& x = x_.vectors[i];
        const uint4& g = gain.vectors[i];
        x = {TimesGain(x.x, g.x, offset != 0), TimesGain(x.y, g.y, offset != 0),
             TimesGain(x.z, g.z, offset != 0), TimesGain(x.w, g.w, offset != 0)};
      }
    }
    return Diagonal(squares);
  }

  template <int kRows>
  __device__ __forceinline__ void AddTo(float (&sums)[kRows], const Piece (&rows)[kRows],
                                        float factor) const {
#pragma unroll
    for (int r = 0; r < kRows; r += 2) {
      float products[4] = {};
#pragma unroll
      for (int i = 0; i < kInputVectors<Piece>; ++i) {
        MultiplyRows<T>(products, PairsOf(rows[r], i), PairsOf(rows[r + 1], i), x_.vectors[i]);
      }
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        sums[r + i] += Diagonal(products + 2 * i) * (rows[r + i].scale() * factor * growth_);
      }
    }
  }

 private:
  __device__ __forceinline__ static float Diagonal(const float* pair) {
    return (threadIdx.x & 4) == 0 ? pair[0] : pair[1];
  }

  // x meets the norm's weight before its scale, which f16 has no range for. So the warp's largest
  // is brought to about 2^14.
  __device__ __forceinline__ void ApplyGainWithinRange(const InputPiece<Piece>& gain,
                                                       float offset) {
    float values[Piece::kSize];
    float factors[Piece::kSize];
    x_.Widen(values);
    gain.Widen(factors);
    float largest = 0x1p-100F;
#pragma unroll
    for (int e = 0; e < Piece::kSize; ++e) {
      values[e] *= factors[e] + offset;
      largest = fmaxf(largest, fabsf(values[e]));
    }
    const unsigned power = WarpMax(__float_as_uint(largest)) & 0x7f800000U;
    growth_ = __uint_as_float(power - (14U << 23));
    const float shrink = __uint_as_float(((254U + 14) << 23) - power);
#pragma unroll
    for (float& value : values) value *= shrink;
#pragma unroll
    for (int i = 0; i < kInputVectors<Piece>; ++i) x_.vectors[i] = PackVector<T>(values + 8 * i);
  }

  InputPiece<Piece> x_;
  float growth_ = 1;  // What the sums must grow by.
};

template <>
struct Dots<Overlapped> {
  template <class Piece>
  using Dot = std::conditional_t<std::is_same_v<typename Piece::Element, float>, FloatDot<Piece>,
                                 TensorDot<Piece>>;

  static bool Takes(DType dtype, const WeightMatrix& matrix, const backend::NormSpec& norm) {
    if (dtype == DType::kF32) return !matrix.present();
    return FitsTensorCores(dtype, matrix) && FitsTimesGain(norm);
  }
  static constexpr int kPiecesOfFactor = 4;

  template <class Visit>
  static auto VisitEncodedType(DType dtype, const Visit& visit) {
    return VisitHalfType(dtype, visit);
  }
};

}  // namespace reprise::gpu

#endif  // REPRISE_CUDA_KERNELS_TENSOR_DOT_H_
