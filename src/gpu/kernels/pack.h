// The elements that a thread moves in one access. Many kernels are templates over an element's size
// and not its dtype, which halves their number: a branch that all threads take alike costs little.
#ifndef REPRISE_GPU_KERNELS_PACK_H_
#define REPRISE_GPU_KERNELS_PACK_H_

#include <cstdint>
#include <cstring>
#include <type_traits>

#include "gpu/kernels/elements.h"

namespace reprise::gpu {

// Calls `visit` with an unsigned integer of the dtype's size.
template <class Visit>
auto VisitBits(DType dtype, const Visit& visit) {
  return SizeOf(dtype) == 2 ? visit(uint16_t{}) : visit(uint32_t{});
}

// Calls `body` with a floating-point dtype as a constant, which moves the branch out of its loops.
template <class Bits, class Body>
__device__ __forceinline__ void WithKnownDType(DType dtype, const Body& body) {
  if constexpr (sizeof(Bits) == 4) {
    body(DType::kF32);
  } else if (dtype == DType::kF16) {
    body(DType::kF16);
  } else {
    body(DType::kBf16);
  }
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

  __device__ __forceinline__ static Pack Load(const backend::Rows& rows, int64_t row,
                                              int64_t column) {
    return Load(RowOf<Bits>(rows, row), column);
  }

  __device__ __forceinline__ static Pack Repeat(Bits element) {
    Pack pack;
#pragma unroll
    for (unsigned& word : pack.words) word = kPerWord == 2 ? element * 0x10001U : element;
    return pack;
  }

  // To global memory.
  __device__ __forceinline__ void Store(void* data, int64_t index) const {
    Bits* const target = static_cast<Bits*>(data) + index;
    if constexpr (kCount == 1) {
      *target = static_cast<Bits>(words[0]);
    } else if constexpr (kWords == 2) {
      *reinterpret_cast<uint2*>(target) = make_uint2(words[0], words[1]);
    } else {
#pragma unroll
      for (int i = 0; i < kWords; i += 4) {
        StoreVector(reinterpret_cast<uint4*>(target) + i / 4,
                    make_uint4(words[i], words[i + 1], words[i + 2], words[i + 3]));
      }
    }
  }

  __device__ __forceinline__ void Store(const backend::Rows& rows, int64_t row,
                                        int64_t column) const {
    Store(RowOf<Bits>(rows, row), column);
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

// For kernels that are templates over a floating-point type.
template <class T>
inline constexpr DType kDTypeOf = std::is_same_v<T, float>  ? DType::kF32
                                  : std::is_same_v<T, Half> ? DType::kF16
                                                            : DType::kBf16;
template <class T, int kCount>
using PackOf = Pack<std::conditional_t<sizeof(T) == 2, uint16_t, uint32_t>, kCount>;

// Widen and Round for several packs, with one branch on the dtype.
template <class Bits, int kCount, int kLoads>
__device__ __forceinline__ void WidenPacks(DType dtype, const Pack<Bits, kCount> (&packs)[kLoads],
                                           float* values) {
  WithKnownDType<Bits>(dtype, [&](DType known) {
#pragma unroll
    for (int i = 0; i < kLoads; ++i) packs[i].Widen(known, values + i * kCount);
  });
}

template <class Bits, int kCount, int kLoads>
__device__ __forceinline__ void RoundPacks(DType dtype, const float* values,
                                           Pack<Bits, kCount> (&packs)[kLoads]) {
  WithKnownDType<Bits>(dtype, [&](DType known) {
#pragma unroll
    for (int i = 0; i < kLoads; ++i) {
      packs[i] = Pack<Bits, kCount>::Round(known, values + i * kCount);
    }
  });
}

// Moves the first `count` packs, which lie `step` elements apart. Loads leave the others zero.
template <class Bits, int kCount, int kLoads, class Step>
__device__ __forceinline__ void LoadSpaced(const Bits* source, Step step, int count,
                                           Pack<Bits, kCount> (&packs)[kLoads]) {
#pragma unroll
  for (int i = 0; i < kLoads; ++i, source += step) {
    packs[i] = {};
    if (i < count) packs[i] = Pack<Bits, kCount>::Load(source, 0);
  }
}

template <class Bits, int kCount, int kLoads, class Step>
__device__ __forceinline__ void StoreSpaced(Bits* target, Step step, int count,
                                            const Pack<Bits, kCount> (&packs)[kLoads]) {
#pragma unroll
  for (int i = 0; i < kLoads; ++i, target += step) {
    if (i < count) packs[i].Store(target, 0);
  }
}

}  // namespace reprise::gpu

#endif  // REPRISE_GPU_KERNELS_PACK_H_
