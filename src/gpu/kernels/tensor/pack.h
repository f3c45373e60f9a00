// The elements that a thread moves in one access. Kernels here are templates over an element's size
// and not its dtype, which halves their number: a branch that all threads take alike costs little.
#ifndef REPRISE_GPU_KERNELS_TENSOR_PACK_H_
#define REPRISE_GPU_KERNELS_TENSOR_PACK_H_

#include <cstdint>
#include <cstring>

#include "gpu/kernels/elements.h"

namespace reprise::gpu::tensor {

// Calls `visit` with an unsigned integer of the dtype's size.
template <class Visit>
auto VisitBits(DType dtype, const Visit& visit) {
  return SizeOf(dtype) == 2 ? visit(uint16_t{}) : visit(uint32_t{});
}

__device__ __forceinline__ bool IsNan(float value) { return value != value; }

template <class T>
__device__ __forceinline__ unsigned RoundedBits(float value) {
  const T rounded = FromFloat<T>(value);
  uint16_t bits = 0;
  memcpy(&bits, &rounded, sizeof(bits));
  return bits;
}

// kCount neighbouring elements, as bits. In memory they are aligned to their size, up to 16 bytes.
template <class Bits, int kCount>
struct Pack {
  static constexpr int kPerWord = sizeof(Bits) == 2 && kCount > 1 ? 2 : 1;
  static constexpr int kWords = kCount / kPerWord;

  __device__ __forceinline__ static Pack Load(const void* data, int64_t index) {
    const Bits* const source = static_cast<const Bits*>(data) + index;
    if constexpr (kCount == 1) {
      return {{*source}};
    } else if constexpr (kWords == 2) {
      const uint2 vector = *reinterpret_cast<const uint2*>(source);
      return {{vector.x, vector.y}};
    } else {
      Pack pack;
#pragma unroll
      for (int i = 0; i < kWords; i += 4) {
        const uint4 vector = reinterpret_cast<const uint4*>(source)[i / 4];
        pack.words[i] = vector.x;
        pack.words[i + 1] = vector.y;
        pack.words[i + 2] = vector.z;
        pack.words[i + 3] = vector.w;
      }
      return pack;
    }
  }

  __device__ __forceinline__ static Pack Repeat(Bits element) {
    Pack pack;
#pragma unroll
    for (unsigned& word : pack.words) word = kPerWord == 2 ? element * 0x10001U : element;
    return pack;
  }

  __device__ __forceinline__ void Store(void* data, int64_t index) const {
    Bits* const target = static_cast<Bits*>(data) + index;
    if constexpr (kCount == 1) {
      *target = static_cast<Bits>(words[0]);
    } else if constexpr (kWords == 2) {
      *reinterpret_cast<uint2*>(target) = make_uint2(words[0], words[1]);
    } else {
#pragma unroll
      for (int i = 0; i < kWords; i += 4) {
        reinterpret_cast<uint4*>(target)[i / 4] =
            make_uint4(words[i], words[i + 1], words[i + 2], words[i + 3]);
      }
    }
  }

  __device__ __forceinline__ Bits operator[](int e) const {
    return static_cast<Bits>(words[e / kPerWord] >> (e % kPerWord * 16));
  }

  // From element(0), element(1) and so on.
  template <class Element>
  __device__ __forceinline__ static Pack Of(const Element& element) {
    Pack pack;
#pragma unroll
    for (int i = 0; i < kWords; ++i) {
      pack.words[i] = element(i * kPerWord);
      if constexpr (kPerWord == 2) pack.words[i] += static_cast<unsigned>(element(2 * i + 1)) << 16;
    }
    return pack;
  }

  // For these two, `dtype` is a floating-point type of the elements' size.
  __device__ __forceinline__ void Widen(DType dtype, float* values) const {
    if (sizeof(Bits) == 2 && dtype == DType::kF16) {
#pragma unroll
      for (int e = 0; e < kCount; ++e) values[e] = ToFloat(__ushort_as_half((*this)[e]));
      return;
    }
#pragma unroll
    for (int e = 0; e < kCount; ++e) {
      const unsigned word = words[e / kPerWord];
      values[e] = __uint_as_float(sizeof(Bits) == 4 ? word
                                  : e % 2 == 0      ? word << 16
                                                    : word & 0xffff0000U);
    }
  }

  __device__ __forceinline__ static Pack Round(DType dtype, const float* values) {
    if constexpr (sizeof(Bits) == 4) {
      return Of([&](int e) { return __float_as_uint(values[e]); });
    } else {
      if (dtype == DType::kF16) return Of([&](int e) { return RoundedBits<Half>(values[e]); });
      return Of([&](int e) { return RoundedBits<BFloat16>(values[e]); });
    }
  }

  unsigned words[kWords];
};

template <class Bits, int kCount, int kLoads>
__device__ __forceinline__ void WidenPacks(DType dtype, const Pack<Bits, kCount> (&packs)[kLoads],
                                           float* values) {
#pragma unroll
  for (int i = 0; i < kLoads; ++i) packs[i].Widen(dtype, values + i * kCount);
}

}  // namespace reprise::gpu::tensor

#endif  // REPRISE_GPU_KERNELS_TENSOR_PACK_H_
