// Rotary position embedding. A thread takes two runs of elements from each of a few heads, which
// share their angles.
#ifndef REPRISE_GPU_KERNELS_ROPE_H_
#define REPRISE_GPU_KERNELS_ROPE_H_

#include <cstdint>
#include <type_traits>

#include "gpu/kernels/attention_head.h"
#include "gpu/kernels/schedule.h"
#include "reprise/backend/attention_math.h"

namespace reprise::gpu {

inline constexpr int kRopeHeadsPerThread = 4;
inline constexpr int kRopeThreads = 128;

struct RopeLaunch {
  backend::RopeParams params;
  int threads_per_head, head_groups;
};

// kCount floats, which are aligned to their whole size.
template <int kCount>
__device__ __forceinline__ void LoadAngles(const float* source, float* out) {
  using Vector =
      std::conditional_t<kCount == 4, float4, std::conditional_t<kCount == 2, float2, float>>;
  const Vector vector = *reinterpret_cast<const Vector*>(source);
  memcpy(out, &vector, sizeof(vector));
}

// Turns the pairs in two runs of kRun elements, which lie one after the other in `x`.
template <class T, int kRun>
__device__ __forceinline__ void RotateRuns(T (&x)[2 * kRun], const float (&cosines)[kRun],
                                           const float (&sines)[kRun], bool interleaved) {
  const auto rotate = [&](int angle, T& first, T& second) {
    float low = ToFloat(first);
    float high = ToFloat(second);
    RotatePair(low, high, cosines[angle], sines[angle]);
    first = FromFloat<T>(low);
    second = FromFloat<T>(high);
  };
  if (interleaved) {
#pragma unroll
    for (int i = 0; i < kRun; ++i) rotate(i, x[2 * i], x[2 * i + 1]);
  } else {
#pragma unroll
    for (int i = 0; i < kRun; ++i) rotate(i, x[i], x[kRun + i]);
  }
}

// A Run is one T, or a vector of them.
template <class Schedule, class T, class Run>
__global__ __launch_bounds__(kRopeThreads) void Rope(const RopeLaunch launch) {
  constexpr int kRun = std::is_same_v<Run, T> ? 1 : kVectorSize<T>;
  const backend::RopeParams& p = launch.params;
  Schedule::ReleaseNext();
  Schedule::WaitForPrevious();
  const int half = p.rotary_size / 2;
  const int threads_per_row = launch.threads_per_head * launch.head_groups;
  for (int64_t task = int64_t{blockIdx.x} * kRopeThreads + threadIdx.x;
       task < p.rows * threads_per_row; task += int64_t{gridDim.x} * kRopeThreads) {
    const int64_t row = task / threads_per_row;
    const auto in_row = static_cast<int>(task - row * threads_per_row);
    const int first_head = in_row / launch.threads_per_head;
    const int start = in_row % launch.threads_per_head * kRun;
    // The runs come from the two halves of what rotates, unless that would part a pair.
    const bool rotates = start < half;
    const bool halves = rotates && (kRun > 1 || !p.interleaved);
    const int low = halves ? start : 2 * start;
    const int high = low + (halves ? half : kRun);
    const bool has_high = high < p.head_size;

    const int position = p.positions[row];
    Run runs[kRopeHeadsPerThread][2] = {};
#pragma unroll
    for (int i = 0; i < kRopeHeadsPerThread; ++i) {
      const int head = first_head + i * launch.head_groups;
      if (head >= p.heads) continue;
      const T* const x = static_cast<const T*>(p.x.data) + backend::OffsetOfHead(p.x, row, head);
      runs[i][0] = *reinterpret_cast<const Run*>(x + low);
      if (has_high) runs[i][1] = *reinterpret_cast<const Run*>(x + high);
    }

    float cosines[kRun];
    float sines[kRun];
#pragma unroll
    for (int i = 0; i < kRun; ++i) cosines[i] = sines[i] = NotANumber();
    if (rotates && position >= 0 && position < p.table_rows) {
      constexpr int kPart = DivideUp(kRun, 2);
      const float* const angles = p.table + int64_t{position} * p.rotary_size;
#pragma unroll
      for (int i = 0; i < kRun; i += kPart) {
        const int angle = p.interleaved ? (i == 0 ? low : high) / 2 : start + i;
        LoadAngles<kPart>(angles + angle, cosines + i);
        LoadAngles<kPart>(angles + half + angle, sines + i);
      }
    }

#pragma unroll
    for (int i = 0; i < kRopeHeadsPerThread; ++i) {
      const int head = first_head + i * launch.head_groups;
      if (head >= p.heads) continue;
      if (rotates && position >= 0) {
        T elements[2 * kRun];
        memcpy(static_cast<void*>(elements), runs[i], sizeof(elements));
        RotateRuns(elements, cosines, sines, p.interleaved);
        memcpy(static_cast<void*>(runs[i]), elements, sizeof(elements));
      }
      T* const y = static_cast<T*>(p.y.data) + backend::OffsetOfHead(p.y, row, head);
      *reinterpret_cast<Run*>(y + low) = runs[i][0];
      if (has_high) *reinterpret_cast<Run*>(y + high) = runs[i][1];
    }
  }
}

template <class Schedule>
backend::Result LaunchRope(const backend::RopeParams& p, const backend::KernelContext& context) {
  const auto bytes = static_cast<int64_t>(SizeOf(p.dtype));
  const auto aligned = [&](const backend::HeadRows& rows) {
    return IsVectorAligned(rows.data, (rows.row_stride | rows.head_stride) * bytes);
  };
  const int width = p.x.data == p.y.data ? p.rotary_size : p.head_size;
  const auto vector = static_cast<int>(sizeof(uint4) / bytes);
  const bool vectors =
      aligned(p.x) && aligned(p.y) && width % vector == 0 && p.rotary_size % (2 * vector) == 0;
  const RopeLaunch launch = {p, (width - 1) / (vectors ? 2 * vector : 2) + 1,
                             static_cast<int>(DivideUp<int64_t>(p.heads, kRopeHeadsPerThread))};
  const auto kernel = VisitFloatType(p.dtype, [&](auto element) {
    using T = decltype(element);
    return vectors ? &Rope<Schedule, T, uint4> : &Rope<Schedule, T, T>;
  });
  const int64_t tasks = p.rows * launch.threads_per_head * launch.head_groups;
  return Schedule::Launch(kernel, {GridFor(DivideUp<int64_t>(tasks, kRopeThreads)), kRopeThreads},
                          context.stream, launch);
}

}  // namespace reprise::gpu

#endif  // REPRISE_GPU_KERNELS_ROPE_H_
