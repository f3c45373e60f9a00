// CUDA's device built-ins. There is no floating-point atomic, since no portable kernel may use one.
#ifndef REPRISE_TESTS_STANDIN_CUDA_INCLUDE_DEVICE_FUNCTIONS_H_
#define REPRISE_TESTS_STANDIN_CUDA_INCLUDE_DEVICE_FUNCTIONS_H_

#include <math.h>

#include <cstdint>

#include "standin/device.h"
#include "vector_types.h"

#define threadIdx (::reprise::standin::Here().thread)
#define blockIdx (::reprise::standin::Here().block)
#define blockDim (::reprise::standin::Here().block_size)
#define gridDim (::reprise::standin::Here().grid_size)
extern const int warpSize;

inline void __syncthreads(const char* file = __builtin_FILE(), int line = __builtin_LINE()) {
  reprise::standin::SyncBlock(file, line);
}
inline void __syncwarp(unsigned mask = 0xffffffff) {
  reprise::standin::MeetLanes(reprise::standin::WarpOp::kSync, mask, 0, 0, warpSize);
}
// In a wider warp, the votes of the caller's 32 lanes.
inline unsigned __ballot_sync(unsigned mask, int predicate) {
  return reprise::standin::MeetLanes(reprise::standin::WarpOp::kBallot, mask, predicate != 0, 0,
                                     32);
}

#define STANDIN_SHUFFLE(name, op)                                                                \
  template <class T>                                                                             \
  T name(unsigned mask, T value, int operand, int width = warpSize) {                            \
    return reprise::standin::Shuffle(reprise::standin::WarpOp::op, mask, value, operand, width); \
  }
STANDIN_SHUFFLE(__shfl_sync, kIndex)
STANDIN_SHUFFLE(__shfl_up_sync, kUp)
STANDIN_SHUFFLE(__shfl_down_sync, kDown)
STANDIN_SHUFFLE(__shfl_xor_sync, kXor)
#undef STANDIN_SHUFFLE

#define STANDIN_ATOMICS(T)                                                                      \
  inline T atomicAdd(T* address, T value) {                                                     \
    return __atomic_fetch_add(address, value, __ATOMIC_RELAXED);                                \
  }                                                                                             \
  inline T atomicAnd(T* address, T value) {                                                     \
    return __atomic_fetch_and(address, value, __ATOMIC_RELAXED);                                \
  }                                                                                             \
  inline T atomicOr(T* address, T value) {                                                      \
    return __atomic_fetch_or(address, value, __ATOMIC_RELAXED);                                 \
  }                                                                                             \
  inline T atomicXor(T* address, T value) {                                                     \
    return __atomic_fetch_xor(address, value, __ATOMIC_RELAXED);                                \
  }                                                                                             \
  inline T atomicExch(T* address, T value) {                                                    \
    return __atomic_exchange_n(address, value, __ATOMIC_RELAXED);                               \
  }                                                                                             \
  inline T atomicMax(T* address, T value) {                                                     \
    return reprise::standin::AtomicUpdate(address, [=](T old) { return max(old, value); });     \
  }                                                                                             \
  inline T atomicMin(T* address, T value) {                                                     \
    return reprise::standin::AtomicUpdate(address, [=](T old) { return min(old, value); });     \
  }                                                                                             \
  inline T atomicCAS(T* address, T compare, T value) {                                          \
    return reprise::standin::AtomicUpdate(address,                                              \
                                          [=](T old) { return old == compare ? value : old; }); \
  }

#define STANDIN_MIN_MAX(T)                         \
  inline T min(T a, T b) { return b < a ? b : a; } \
  inline T max(T a, T b) { return a < b ? b : a; }

STANDIN_MIN_MAX(int)
STANDIN_MIN_MAX(unsigned)
STANDIN_MIN_MAX(long)
STANDIN_MIN_MAX(unsigned long)
STANDIN_MIN_MAX(long long)
STANDIN_MIN_MAX(unsigned long long)
STANDIN_ATOMICS(int)
STANDIN_ATOMICS(unsigned)
STANDIN_ATOMICS(unsigned long long)
#undef STANDIN_MIN_MAX
#undef STANDIN_ATOMICS
inline float min(float a, float b) { return fminf(a, b); }
inline float max(float a, float b) { return fmaxf(a, b); }

// A grid runs on one host thread, so only the compiler could reorder its accesses.
inline void __threadfence() { __atomic_signal_fence(__ATOMIC_SEQ_CST); }
inline void __threadfence_block() { __threadfence(); }
[[noreturn]] inline void __trap() { reprise::standin::Trap(); }

template <class T>
T __ldg(const T* address) {
  return *address;
}

inline unsigned __float_as_uint(float x) { return reprise::standin::BitCast<unsigned>(x); }
inline int __float_as_int(float x) { return reprise::standin::BitCast<int>(x); }
inline float __uint_as_float(unsigned x) { return reprise::standin::BitCast<float>(x); }
inline float __int_as_float(int x) { return reprise::standin::BitCast<float>(x); }
inline int __popc(unsigned x) { return __builtin_popcount(x); }
inline int __clz(int x) { return x == 0 ? 32 : __builtin_clz(x); }
inline int __ffs(int x) { return __builtin_ffs(x); }
inline float __fdividef(float x, float y) { return x / y; }

// Macros, because glibc declares functions of these names.
#define rsqrtf(x) (1.0F / sqrtf(x))
#define __cosf(x) cosf(x)
#define __expf(x) expf(x)
#define __logf(x) logf(x)

#endif  // REPRISE_TESTS_STANDIN_CUDA_INCLUDE_DEVICE_FUNCTIONS_H_
