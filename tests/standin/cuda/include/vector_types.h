// CUDA's qualifiers and vector types, for the host compiler.
#ifndef REPRISE_TESTS_STANDIN_CUDA_INCLUDE_VECTOR_TYPES_H_
#define REPRISE_TESTS_STANDIN_CUDA_INCLUDE_VECTOR_TYPES_H_

#define __host__
#define __device__
#define __global__
#define __forceinline__ inline __attribute__((always_inline))
#define __launch_bounds__(...)
#define __align__(bytes) __attribute__((aligned(bytes)))
// A block runs from start to end on one host thread.
#define __shared__ thread_local

#define STANDIN_VECTORS(name, T)                                     \
  struct alignas(2 * sizeof(T)) name##2 {                            \
    T x, y;                                                          \
  };                                                                 \
  struct name##3 {                                                   \
    T x, y, z;                                                       \
  };                                                                 \
  struct alignas(4 * sizeof(T)) name##4 {                            \
    T x, y, z, w;                                                    \
  };                                                                 \
  inline name##2 make_##name##2(T x, T y) { return {x, y}; }         \
  inline name##3 make_##name##3(T x, T y, T z) { return {x, y, z}; } \
  inline name##4 make_##name##4(T x, T y, T z, T w) { return {x, y, z, w}; }
STANDIN_VECTORS(int, int)
STANDIN_VECTORS(uint, unsigned)
STANDIN_VECTORS(float, float)
#undef STANDIN_VECTORS

struct dim3 {
  constexpr dim3(unsigned vx = 1, unsigned vy = 1, unsigned vz = 1) : x(vx), y(vy), z(vz) {}
  unsigned x, y, z;
};

#endif  // REPRISE_TESTS_STANDIN_CUDA_INCLUDE_VECTOR_TYPES_H_
