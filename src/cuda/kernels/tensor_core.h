// Warp-wide matrix instructions, and asynchronous copies to feed them.
#ifndef REPRISE_CUDA_KERNELS_TENSOR_CORE_H_
#define REPRISE_CUDA_KERNELS_TENSOR_CORE_H_

#include <cstdint>
#include <type_traits>

#include "reprise/dtype.h"
#include "reprise/kernel.h"

namespace reprise::gpu {

// Four 8 x 8 matrices of 16-bit elements, spread over a warp. Of each, lane l holds the two
// elements from column 2 * (l % 4) of row l / 4.
struct Fragments {
  __device__ __forceinline__ uint4 vector() const {
    return {words[0], words[1], words[2], words[3]};
  }

  unsigned words[4];
};

__device__ __forceinline__ unsigned SharedAddress(const void* data) {
  return static_cast<unsigned>(__cvta_generic_to_shared(data));
}

// Lane l gives row l % 8 of matrix l / 8, in shared memory.
template <bool kTranspose>
__device__ __forceinline__ Fragments LoadFragments(const void* row) {
  Fragments loaded;
  unsigned* const w = loaded.words;
  if constexpr (kTranspose) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(w[0]), "=r"(w[1]), "=r"(w[2]), "=r"(w[3])
                 : "r"(SharedAddress(row))
                 : "memory");
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(w[0]), "=r"(w[1]), "=r"(w[2]), "=r"(w[3])
                 : "r"(SharedAddress(row))
                 : "memory");
  }
  return loaded;
}

// Four matrices laid out as Fragments. Lane l gives the place of column l % 8 of matrix l / 8.
__device__ __forceinline__ void StoreTransposed(void* shared, const uint4& words) {
  asm volatile("stmatrix.sync.aligned.m8n8.x4.trans.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(
                   SharedAddress(shared)),
               "r"(words.x), "r"(words.y), "r"(words.z), "r"(words.w)
               : "memory");
}

// Of one of the four matrices.
__device__ __forceinline__ unsigned TransposeFragment(unsigned word) {
  asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %0;" : "+r"(word));
  return word;
}

// sums (16 x 8) += a (16 x 16) * b (16 x 8). A lane's sums are two columns of row l / 4, then the
// same two of row l / 4 + 8.
template <class T>
__device__ __forceinline__ void MultiplyAdd(float (&sums)[4], const Fragments& a, unsigned b_low,
                                            unsigned b_high) {
#define REPRISE_MMA(type)                                                               \
  asm("mma.sync.aligned.m16n8k16.row.col.f32." type "." type                            \
      ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"            \
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])                      \
      : "r"(a.words[0]), "r"(a.words[1]), "r"(a.words[2]), "r"(a.words[3]), "r"(b_low), \
        "r"(b_high))
  if constexpr (std::is_same_v<T, Half>) {
    REPRISE_MMA("f16");
  } else {
    REPRISE_MMA("bf16");
  }
#undef REPRISE_MMA
}

// The same over 32 columns in any order. A lane gives eight of them for a's rows l / 4 and
// l / 4 + 8, and the same eight for b's column l / 4.
template <class T>
__device__ __forceinline__ void MultiplyRows(float (&sums)[4], const uint4& low, const uint4& high,
                                             const uint4& b) {
  MultiplyAdd<T>(sums, {{low.x, high.x, low.y, high.y}}, b.x, b.y);
  MultiplyAdd<T>(sums, {{low.z, high.z, low.w, high.w}}, b.z, b.w);
}

__device__ __forceinline__ unsigned WarpMax(unsigned value) {
  asm volatile("redux.sync.max.u32 %0, %0, 0xffffffff;" : "+r"(value));
  return value;
}

template <class T>
__device__ __forceinline__ unsigned PackPair(float low, float high) {
  unsigned pair = 0;
  if constexpr (std::is_same_v<T, Half>) {
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  } else {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  }
  return pair;
}

// Of eight values.
template <class T>
__device__ __forceinline__ uint4 PackVector(const float* v) {
  return {PackPair<T>(v[0], v[1]), PackPair<T>(v[2], v[3]), PackPair<T>(v[4], v[5]),
          PackPair<T>(v[6], v[7])};
}

// Calls `visit` with a value of the 16-bit dtype's own type.
template <class Visit>
auto VisitHalfType(DType dtype, const Visit& visit) {
  return dtype == DType::kF16 ? visit(Half{}) : visit(BFloat16{});
}

// Starts a copy of 16 bytes to shared memory, or of zeros if not `wanted`.
__device__ __forceinline__ void StartCopy(void* shared, const void* global, bool wanted) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(SharedAddress(shared)),
               "l"(global), "r"(wanted ? 16 : 0)
               : "memory");
}

// Waits for this thread's copies.
__device__ __forceinline__ void FinishCopies() { asm volatile("cp.async.wait_all;" ::: "memory"); }

}  // namespace reprise::gpu

#endif  // REPRISE_CUDA_KERNELS_TENSOR_CORE_H_
