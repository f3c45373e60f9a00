// Reading and writing elements of each dtype.
#ifndef REPRISE_GPU_KERNELS_ELEMENTS_H_
#define REPRISE_GPU_KERNELS_ELEMENTS_H_

#include <algorithm>
#include <cstdint>
#include <initializer_list>
#include <type_traits>

#include "reprise/backend/kernels/common.h"
#include "reprise/backend/rounding.h"
#include "reprise/dtype.h"
#include "reprise/kernel.h"

namespace reprise::gpu {

inline constexpr int64_t kMaxGridSide = 65535;

inline dim3 GridOf(int64_t across, int64_t down) {
  return {static_cast<unsigned>(across), static_cast<unsigned>(std::min(down, kMaxGridSide))};
}

// The least power of two that is `value` or more, but at most `limit`, as its exponent.
inline int BitsFor(int64_t value, int64_t limit = INT64_MAX) {
  const int64_t reach = std::min(value, limit);
  return reach <= 1 ? 0 : 64 - __builtin_clzll(static_cast<uint64_t>(reach - 1));
}

inline bool IsVectorAligned(const void* data, int64_t stride_bytes = 0) {
  return (reinterpret_cast<uintptr_t>(data) | static_cast<uintptr_t>(stride_bytes)) %
             sizeof(uint4) ==
         0;
}

// Whether rows of `width` in each matrix, where it is present, are whole aligned vectors.
inline bool HasVectorRows(DType dtype, int64_t width, std::initializer_list<backend::Rows> all) {
  const auto element = static_cast<int64_t>(SizeOf(dtype));
  bool aligned = IsVectorAligned(nullptr, width * element);
  for (const backend::Rows& rows : all) {
    aligned &= IsVectorAligned(rows.data, rows.stride * element);
  }
  return aligned;
}

template <class T>
__device__ __forceinline__ T* RowOf(const backend::Rows& rows, int64_t row) {
  return static_cast<T*>(rows.data) + row * rows.stride;
}

// By the device's quick exponential.
__device__ __forceinline__ float TimesSigmoid(float x, float gate) {
  return __fdividef(x, 1.0F + __expf(-gate));
}
__device__ __forceinline__ float FastSilu(float x) { return TimesSigmoid(x, x); }

__device__ __forceinline__ float NotANumber() { return __uint_as_float(0x7fc00000U); }
__device__ __forceinline__ float MinusInfinity() { return __uint_as_float(0xff800000U); }

// Calls `visit` with a value of the floating-point dtype's own type.
template <class Visit>
auto VisitFloatType(DType dtype, const Visit& visit) {
  if (dtype == DType::kF32) return visit(float{});
  return dtype == DType::kF16 ? visit(Half{}) : visit(BFloat16{});
}

// Away from inner loops, a branch on the dtype costs less than a kernel for each.
__device__ __forceinline__ float LoadAs(DType dtype, const void* data, int64_t index) {
  if (dtype == DType::kF32) return static_cast<const float*>(data)[index];
  return dtype == DType::kF16 ? ToFloat(static_cast<const Half*>(data)[index])
                              : ToFloat(static_cast<const BFloat16*>(data)[index]);
}

__device__ __forceinline__ void StoreAs(DType dtype, void* data, int64_t index, float value) {
  if (dtype == DType::kF32) {
    static_cast<float*>(data)[index] = value;
  } else if (dtype == DType::kF16) {
    static_cast<Half*>(data)[index] = FromFloat<Half>(value);
  } else {
    static_cast<BFloat16*>(data)[index] = FromFloat<BFloat16>(value);
  }
}

// Elements in one 16-byte load.
template <class T>
inline constexpr int kVectorSize = sizeof(uint4) / sizeof(T);

// Widens a vector's elements into `out`.
template <class T>
__device__ __forceinline__ void Unpack(const uint4& vector, float* out) {
  const unsigned words[] = {vector.x, vector.y, vector.z, vector.w};
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    if constexpr (std::is_same_v<T, float>) {
      out[i] = __uint_as_float(words[i]);
    } else if constexpr (std::is_same_v<T, BFloat16>) {
      out[2 * i] = __uint_as_float(words[i] << 16);
      out[2 * i + 1] = __uint_as_float(words[i] & 0xffff0000U);
    } else {
      out[2 * i] = ToFloat(__ushort_as_half(static_cast<uint16_t>(words[i])));
      out[2 * i + 1] = ToFloat(__ushort_as_half(static_cast<uint16_t>(words[i] >> 16)));
    }
  }
}

}  // namespace reprise::gpu

#endif  // REPRISE_GPU_KERNELS_ELEMENTS_H_
